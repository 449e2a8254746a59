"""One `taskraft pipe` process, and the lines of JSON to and from it. docs/pipe.md defines the messages."""

import asyncio
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias, cast

from pydantic_core import PydanticSerializationError, from_json, to_json

from ._errors import OVER_LIMIT, BinaryNotFoundError, RpcError

Message: TypeAlias = dict[str, Any]

_MAX_LINE_BYTES = 256 << 20
# Past this many unwritten bytes, progress and log lines are dropped. Other messages are bounded by the running tasks.
_MAX_BACKLOG_BYTES = 64 << 20
_EXIT_SECONDS = 5


def _encode(message: Message) -> bytes:
    try:
        return to_json(message)
    except PydanticSerializationError:
        # A lone surrogate, such as one from a file's name, would make the child refuse the line.
        return json.dumps(message, ensure_ascii=False).encode(errors="replace")


class Pipe(asyncio.SubprocessProtocol):
    """Any thread may send. All that is sent in one turn of the event loop goes out in one write."""

    _process: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self, receive: Callable[[Message], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.closed = asyncio.Event()
        self._exited = asyncio.Event()
        self._receive = receive
        self._loop_thread = threading.get_ident()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._outgoing_lock = threading.Lock()

    async def start(self, binary: str, environment: Mapping[str, str]) -> Self:
        try:
            await self.loop.subprocess_exec(lambda: self, binary, "pipe", stderr=None, env=environment)
        except OSError as error:
            raise BinaryNotFoundError(f"Cannot run {binary}: {error}") from error
        return self

    def send(self, message: Message) -> None:
        line = _encode(message)
        if len(line) >= _MAX_LINE_BYTES:
            raise RpcError(OVER_LIMIT, f"A message of {len(line)} bytes is over the limit of {_MAX_LINE_BYTES}")
        with self._outgoing_lock:
            is_first = not self._outgoing
            self._outgoing += line
            self._outgoing += b"\n"
        if not is_first:
            return
        if threading.get_ident() == self._loop_thread:
            self.loop.call_soon(self._flush)
        else:
            self.loop.call_soon_threadsafe(self._flush)

    def is_congested(self) -> bool:
        return len(self._outgoing) + self._stdin.get_write_buffer_size() > _MAX_BACKLOG_BYTES

    async def close(self) -> int | None:
        """Ends the process, by force if it does not leave, and returns its exit code."""
        self._stdin.close()
        try:
            await asyncio.wait_for(self._exited.wait(), _EXIT_SECONDS)
        except TimeoutError:
            self._process.kill()
            await self._exited.wait()
        finally:
            self._process.close()
        return self._process.get_returncode()

    def _flush(self) -> None:
        with self._outgoing_lock:
            lines = self._outgoing
            self._outgoing = bytearray()
        if not self._stdin.is_closing():
            self._stdin.write(lines)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self._incoming += data
        if b"\n" not in data:
            return
        lines = self._incoming.split(b"\n")
        self._incoming = lines.pop()
        for line in lines:
            self._receive(from_json(line))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set()

    def process_exited(self) -> None:
        self._exited.set()
