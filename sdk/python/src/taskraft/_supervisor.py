"""Keeps a `taskraft pipe` child running for a worker, and passes its messages to the runs."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from ._binary import find_binary
from ._errors import AuthenticationError, BinaryNotFoundError, ClusterUnreachableError, TaskraftError
from ._items import DEFAULT_STOP_GRACE_MS, Item
from ._outcome import logger
from ._pipe import Message, Pipe
from ._run import Run

_PROTOCOL_VERSION = 1
_FIRST_RESTART_SECONDS = 0.1
_LAST_RESTART_SECONDS = 5.0
# How long after its deadline a draining child may take to leave the cluster, before it is ended.
_LEAVE_SECONDS = 30


@dataclass(frozen=True)
class Settings:
    hello: Message
    """The members of `hello` that describe the worker."""
    environment: Mapping[str, str]
    connect_timeout: float | None


class Supervisor:
    def __init__(self, settings: Settings, items: Mapping[tuple[str, str], Item]) -> None:
        self.loop = asyncio.get_running_loop()
        self.attached = asyncio.Event()
        self._settings = settings
        self._items = items
        self._are_items_stale = False
        self._leaving = asyncio.Event()
        self._pipe: Pipe | None = None
        self._runs: dict[int, Run] = {}
        self._exit: Message | None = None
        self._restart_delay = _FIRST_RESTART_SECONDS

    async def run(self) -> None:
        """Returns once the worker has left the cluster, and raises if it cannot go on."""
        binary = find_binary()
        while not self._leaving.is_set():
            code = await self._run_child(binary)
            if self._exit is not None and self._exit.get("error"):
                raise self._fatal_error(self._exit["error"])
            if self._leaving.is_set():
                return
            if not self.attached.is_set() and code is not None and code >= 0:
                raise BinaryNotFoundError(
                    f"`{binary} pipe` exited with {code}, and its standard error says why. "
                    "The binary may be older than this library"
                )
            logger.warning("The taskraft child ended with %s. Its handlers were stopped, and another starts", code)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._leaving.wait(), self._restart_delay)
            self._restart_delay = min(self._restart_delay * 2, _LAST_RESTART_SECONDS)

    def leave(self) -> None:
        """The first call drains the worker, and a second one stops its handlers at once."""
        is_draining = self._leaving.is_set()
        self._leaving.set()
        if self._pipe is not None:
            self._pipe.send({"type": "abandon" if is_draining else "drain"})
            time_to_drain = 0 if is_draining else self._settings.hello["drain_timeout_ms"] / 1000
            self.loop.call_later(time_to_drain + _LEAVE_SECONDS, self._pipe.closed.set)

    def offer_items_soon(self) -> None:
        """Any thread may call this. Many changes in a row make one offer."""
        self._are_items_stale = True
        self.loop.call_soon_threadsafe(self._offer_items)

    def _offer_items(self) -> None:
        if self._are_items_stale and self._pipe is not None:
            self._pipe.send({"type": "items", "items": self._describe_items()})

    def _describe_items(self) -> list[Message]:
        self._are_items_stale = False
        return [item.to_message() for item in list(self._items.values())]

    async def _run_child(self, binary: str) -> int | None:
        self._exit = None
        self._runs = {}
        pipe = await Pipe(self._receive).start(binary, self._settings.environment)
        try:
            if not self._leaving.is_set():
                self._pipe = pipe
                hello = {"type": "hello", "version": _PROTOCOL_VERSION, "items": self._describe_items()}
                pipe.send(hello | self._settings.hello)
                await self._wait_until_closed(pipe)
        finally:
            self._pipe = None
            try:
                await self._stop_runs()
            finally:
                code = await pipe.close()
        return code

    async def _wait_until_closed(self, pipe: Pipe) -> None:
        timeout = self._settings.connect_timeout
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(pipe.closed.wait(), timeout)
        if not pipe.closed.is_set() and not self.attached.is_set():
            address = self._settings.environment.get("TASKRAFT_CLUSTER", "127.0.0.1:7701")
            raise ClusterUnreachableError(
                f"No cluster accepted the worker at {address} within {timeout:g} s. Set TASKRAFT_CLUSTER to the gRPC "
                "addresses of its nodes, or start one with `taskraft dev`"
            )
        await pipe.closed.wait()

    async def _stop_runs(self) -> None:
        runs = list(self._runs.values())
        for run in runs:
            run.stop(task_ended=False)
        if runs:
            await asyncio.wait([run.handler for run in runs], timeout=max(run.stop_grace for run in runs))

    def _fatal_error(self, error: Message) -> TaskraftError:
        message = error["message"].rstrip(".")
        match error["code"]:
            case "key":
                hint = "Set TASKRAFT_TOKEN to a key from `taskraft key create --worker`"
                return AuthenticationError(f"The cluster refused the worker's key: {message}. {hint}")
            case "address":
                return ClusterUnreachableError(f"The worker cannot connect: {message}")
            case "version":
                return BinaryNotFoundError(f"The taskraft binary does not fit this library: {message}")
            case _:
                return TaskraftError(f"The worker had to stop: {message}")

    def _receive(self, message: Message) -> None:
        if self._pipe is None:
            return
        match message["type"]:
            case "start":
                self._start(self._pipe, message)
            case "reply" if run := self._runs.get(message["run"]):
                run.receive(message)
            case "stop" if run := self._runs.get(message["run"]):
                run.stop(task_ended=bool(message.get("task_ended")))
            case "ping":
                self._pipe.send({"type": "pong"})
            case "attached":
                self._restart_delay = _FIRST_RESTART_SECONDS
                self.attached.set()
            case "exit":
                self._exit = message

    def _start(self, pipe: Pipe, start: Message) -> None:
        number = start["run"]
        item = self._items.get((start["kind"], start["name"]))
        if item is None or start["entry"] not in item.handlers:
            reason = f"The worker has just withdrawn this {start['kind']}"
            pipe.send({"type": "end", "run": number, "give_back": {"delay_ms": 100, "reason": reason}})
            return
        stop_grace = item.options.get("stop_grace_ms", DEFAULT_STOP_GRACE_MS) / 1000
        run = Run(pipe, start, retry_safe=item.options.get("retry_safe", False), stop_grace=stop_grace)
        # A handler may outlive its child, and the next child uses the same numbers.
        runs = self._runs
        runs[number] = run
        run.begin(item.handlers[start["entry"]])
        run.handler.add_done_callback(lambda _: runs.pop(number))
