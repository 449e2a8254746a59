"""A real cluster of three nodes, on free ports."""

import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx2
from processes import BINARY, TIMEOUT_SECONDS, Process, eventually, free_addresses

# Another process may take a free port before a node binds it.
START_ATTEMPTS = 3


@dataclass
class Node:
    mcp: str
    grpc: str
    peer: str
    ops: str
    process: Process


class Cluster:
    """Whatever is started through it ends with it, and all their logs are shown if the test fails."""

    def __init__(self, folder: Path, flags: Sequence[str] = (), *, secured: bool = False) -> None:
        self.folder = folder
        self.nodes: list[Node] = []
        self._flags = flags
        self._admin_token = secrets.token_hex(32)
        self._secrets = {"TASKRAFT_ADMIN_TOKEN": self._admin_token} if secured else {}
        headers = {"Authorization": f"Bearer {self._admin_token}"}
        self._stack = ExitStack()
        self._http = httpx2.Client(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
        self._started = 0

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.push(self)
            assert any(self._start_nodes() for _ in range(START_ATTEMPTS)), "the nodes did not start"
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()
        self._stack.close()

    def _start_nodes(self) -> bool:
        self._stack.close()
        addresses = free_addresses(12)
        peers = ",".join(addresses[2::4])
        self.nodes = [self._start_node(addresses[first : first + 4], peers) for first in (0, 4, 8)]
        eventually("the nodes", lambda: len(self._live_nodes()) < 3 or all(map(self._is_ready, self.nodes)))
        return len(self._live_nodes()) == 3

    def _start_node(self, addresses: Sequence[str], peers: str) -> Node:
        command = [str(BINARY), "serve", f"--data-dir={self.folder}/data{self._started}", f"--peers={peers}"]
        command += [f"--{name}-listen={at}" for name, at in zip(("mcp", "grpc", "peer", "ops"), addresses, strict=True)]
        mcp, grpc, peer, ops = addresses
        return Node(mcp, grpc, peer, ops, self.spawn("node", [*command, *self._flags], self._secrets))

    def _live_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.process.popen.poll() is None]

    def _is_ready(self, node: Node) -> bool:
        with suppress(httpx2.TransportError):
            return self._http.get(f"http://{node.ops}/readyz").is_success
        return False

    def spawn(self, name: str, command: Sequence[str | Path], variables: Mapping[str, str]) -> Process:
        self._started += 1
        process = Process(command, variables, self.folder / f"{name}{self._started}.log")
        # pytest shows what was printed only for a test that fails.
        self._stack.callback(lambda: print(f"== {process.log}\n{process.log.read_text(errors='replace')[-4000:]}"))
        self._stack.callback(process.kill)
        return process

    @property
    def urls(self) -> list[str]:
        return [f"http://{node.mcp}/mcp" for node in self.nodes]

    @property
    def variables(self) -> dict[str, str]:
        """What a worker and a gateway need to find the cluster."""
        return {"TASKRAFT_CLUSTER": ",".join(node.grpc for node in self.nodes), "TASKRAFT_URL": ",".join(self.urls)}

    def admin(self, method: str, path: str, body: object = None) -> Any:
        response = self._http.request(method, f"http://{self._live_nodes()[0].ops}/v1{path}", json=body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    def command(self, *arguments: str) -> str:
        """Runs a `taskraft` command as the administrator, and returns what it prints."""
        variables = self.variables | {"TASKRAFT_TOKEN": self._admin_token}
        return subprocess.check_output([BINARY, *arguments], env=variables, text=True, timeout=TIMEOUT_SECONDS)

    def workers(self) -> dict[str, Any]:
        """The workers that the cluster knows, by id."""
        return {worker["id"]: worker for worker in self.admin("GET", "/status")["workers"]}

    def start_worker(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> Process:
        """Returns once the cluster has the new worker's tools."""
        known = self.workers()
        process = self.spawn("worker", command, self.variables | dict(variables))

        def has_attached() -> bool:
            assert process.popen.poll() is None, process.log.read_text()
            return any(worker["tools"] for key, worker in self.workers().items() if key not in known)

        eventually("the worker to attach", has_attached)
        return process

    def leader(self) -> Node:
        def find() -> Node | None:
            leaders = [one["address"] for one in self.admin("GET", "/status")["members"] if one["role"] == "leader"]
            return next((node for node in self.nodes if node.peer in leaders), None)

        return eventually("a leader", find)
