"""One SDK's worker on a cluster of its own.

Every SDK has a worker with 8 slots and these tools, all in the mode `task`. To *mark* is to append a line to the file
`$SCENARIO_DIR/marks`, and to *hold* is to wait while a file of that name is in the folder.

| Tool | Does |
|---|---|
| `stages {name}` | Retry-safe. For i in 1 to 3, the step `s{i}` marks `{name} in{i}`, holds `{name}.in{i}` and |
| | returns i. After each step it marks `{name} after{i}` and holds `{name}.after{i}`. It returns `sum 6` |
| `stages_once {name}` | The same, but resumable and not retry-safe |
| `block {name, seconds}` | Marks `{name} started`, blocks the event loop, and returns `unblocked` |
| `until_cancelled {name}` | Marks `{name} started`, and `{name} cancelled` when it is cancelled |
| `big {bytes}` | Returns that many `x` |
| `noisy` | Prints to stdout and stderr, and returns `quiet` |
| `double {n}` | Returns 2n as text, or a tool error if n is negative |
| `noop` | Returns nothing |
| `family {n}` | Retry-safe. Logs `begin`, calls `double` for 0 to n-1 together, logs `sum {S}`, asks `go` for a |
| | boolean `value`, sleeps 200 ms, logs `end`, and returns `{S} {true or false}` |
"""

import sys
from pathlib import Path

from cluster import Cluster
from processes import BINARY, Process, eventually

HERE = Path(__file__).parent
COMMANDS: dict[str, list[str | Path]] = {
    "python": [sys.executable, HERE / "worker.py"],
    "typescript": ["node", HERE / "worker.mjs"],
    "rust": [BINARY.with_name("scenario-worker")],
}
# These two have a `taskraft pipe` child.
PIPED_SDKS = ["python", "typescript"]


class Marks:
    """The folder in which tools leave marks, and in which a test holds them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "marks").touch()

    def of(self, name: str) -> list[str]:
        lines = (self._folder / "marks").read_text().splitlines()
        return [line.removeprefix(f"{name} ") for line in lines if line.startswith(f"{name} ")]

    def wait_for(self, name: str, mark: str, times: int = 1) -> None:
        eventually(f"the mark {name} {mark}", lambda: self.of(name).count(mark) >= times)

    def hold(self, name: str, place: str) -> None:
        (self._folder / f"{name}.{place}").touch()

    def release(self, name: str, place: str) -> None:
        (self._folder / f"{name}.{place}").unlink()


class Scenario:
    def __init__(self, sdk: str, cluster: Cluster) -> None:
        self.cluster = cluster
        self.marks = Marks(cluster.folder)
        self._sdk = sdk
        self.worker = self.start_worker()

    def start_worker(self) -> Process:
        return self.cluster.start_worker(COMMANDS[self._sdk], {"SCENARIO_DIR": str(self.cluster.folder)})
