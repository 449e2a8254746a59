"""Starts the processes of a test, waits for conditions, and checks that no process is left behind."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

BINARY = Path(os.environ["TASKRAFT_BIN"])
# The limit on every wait. It is far longer than anything should take, since the machine may be small and busy.
TIMEOUT_SECONDS = 60


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Polls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


def is_gone(process: psutil.Process) -> bool:
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Process:
    """A process with its output in a file. It gets none of the `TASKRAFT_` variables of whoever runs the tests."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str], log: Path) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TASKRAFT_")}
        environment = {**inherited, "TASKRAFT_BIN": str(BINARY), **variables}
        self.log = log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, process_group=0
            )
        self._descendants: set[psutil.Process] = set()

    def children(self) -> list[psutil.Process]:
        """The live descendants, which `wait` then also waits for."""
        with suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                self._descendants.update(psutil.Process(self.popen.pid).children(recursive=True))
        return [process for process in self._descendants if not is_gone(process)]

    def signal(self, number: int) -> None:
        self.children()
        self.popen.send_signal(number)

    def wait(self) -> int:
        """Returns the exit code. It fails unless the process's children end too, by themselves."""
        code = self.popen.wait(TIMEOUT_SECONDS)
        eventually(f"the children of {self.popen.args} to end", lambda: not self.children())
        return code

    def kill(self) -> None:
        self.children()
        self.popen.kill()
        try:
            self.wait()
        finally:
            for child in self.children():
                child.kill()
