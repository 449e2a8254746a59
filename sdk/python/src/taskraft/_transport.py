"""Sends MCP requests over HTTP, and moves to the next node when one fails.

The official client has no tasks, and gives up at the first failure, so this speaks the 2026 protocol itself.
"""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, Mapping, Sequence

import httpx2

from . import _json
from ._errors import NO_QUORUM, AuthenticationError, ClusterUnreachableError, RpcError, TaskraftError
from ._headers import request_headers
from ._pipe import Message

_DEFAULT_URL = "http://127.0.0.1:7700/mcp"
_CONNECT_SECONDS = 3
# A node may hold a request for 20 s when the tenant is over its share.
_READ_SECONDS = 30
_MAX_CONNECTIONS = 128
# Streams get only half of the connections, so that other requests never wait behind them.
_MAX_STREAMS = _MAX_CONNECTIONS // 2
_FIRST_PAUSE_SECONDS = 0.05
_LAST_PAUSE_SECONDS = 1.0


class _TryAgain(Exception):
    """The node could not serve the request now. The cause is what to raise if no other node can."""

    def __init__(self, *, may_have_run: bool, pause: float = 0) -> None:
        self.may_have_run = may_have_run
        self.pause = pause


def parse_urls(url: str | Sequence[str] | None) -> list[str]:
    given = (os.environ.get("TASKRAFT_URL") or _DEFAULT_URL) if url is None else url
    urls = [one.strip() for one in (given.split(",") if isinstance(given, str) else given)]
    if not urls or not all(one.startswith(("http://", "https://")) for one in urls):
        raise ValueError(f"A cluster's URL looks like {_DEFAULT_URL}, and {given!r} does not")
    return urls


class Transport:
    def __init__(
        self, urls: Sequence[str], token: str | None, ca_file: str | os.PathLike[str] | None, patience: float
    ) -> None:
        self._urls = urls
        self._current = 0
        self._patience = patience
        self._streams = 0
        ca_file = ca_file or os.environ.get("TASKRAFT_CA_FILE")
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token.strip()}"} if token else None,
            verify=ssl.create_default_context(cafile=ca_file) if ca_file else True,
            timeout=httpx2.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def request(self, method: str, params: Message, headers: Mapping[str, str]) -> Message:
        """Returns the result, or raises `RpcError`. The request may be sent more than once."""
        body = _body(method, params)
        headers = request_headers(method, params) | dict(headers)
        began = time.monotonic()
        backoff = _FIRST_PAUSE_SECONDS
        may_have_run = False
        while True:
            index = self._current
            if may_have_run:
                # With this header, a node refuses to repeat a direct call that is not retry-safe.
                headers["Taskraft-Repeat"] = str(int((time.monotonic() - began) * 1000))
            try:
                return await self._exchange(self._urls[index], body, headers)
            except _TryAgain as failure:
                may_have_run |= failure.may_have_run
                self._current = (index + 1) % len(self._urls)
                pause = max(backoff, failure.pause)
                if time.monotonic() + pause - began > self._patience:
                    raise self._give_up(failure.__cause__) from failure.__cause__
            await asyncio.sleep(pause)
            backoff = min(backoff * 2, _LAST_PAUSE_SECONDS)

    async def stream(self, method: str, params: Message, headers: Mapping[str, str]) -> AsyncGenerator[Message]:
        """Yields a request's notifications. It just ends on any failure, so the caller must be able to poll."""
        if self._streams >= _MAX_STREAMS:
            return
        self._streams += 1
        try:
            all_headers = _as_bytes(request_headers(method, params) | dict(headers))
            url = self._urls[self._current]
            async with self._http.stream("POST", url, content=_body(method, params), headers=all_headers) as response:
                async for message in _messages(response):
                    if "method" in message:
                        yield message
        except httpx2.TransportError:
            return
        finally:
            self._streams -= 1

    async def _exchange(self, url: str, body: bytes, headers: Mapping[str, str]) -> Message:
        try:
            async with self._http.stream("POST", url, content=body, headers=_as_bytes(headers)) as response:
                replies = [message async for message in _messages(response) if "method" not in message]
        except httpx2.TransportError as error:
            was_unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
            raise _TryAgain(may_have_run=not was_unsent) from error
        return _result_of(url, response.status_code, replies[0] if replies else {})

    def _give_up(self, cause: BaseException | None) -> TaskraftError:
        if isinstance(cause, RpcError) and cause.code != NO_QUORUM:
            return RpcError(cause.code, str(cause), cause.data)
        return ClusterUnreachableError(
            f"No node could answer at {', '.join(self._urls)} for {self._patience:g} s ({cause!r}). "
            "Set TASKRAFT_URL to the MCP URLs of the nodes, or start a cluster with `taskraft dev`"
        )


def _body(method: str, params: Message) -> bytes:
    return _json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, "The request").encode()


def _as_bytes(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    """A subject is sent as plain UTF-8, which the HTTP library allows only as bytes."""
    return {name.encode(): value.encode() for name, value in headers.items()}


def _result_of(url: str, status: int, reply: Message) -> Message:
    if "result" in reply:
        return dict(reply["result"])
    error = reply.get("error")
    cause: TaskraftError = TaskraftError(f"{url} gave HTTP {status} and no MCP reply. Is it a node's MCP URL?")
    if isinstance(error, dict):
        cause = RpcError(error["code"], error["message"], error.get("data"))
    if status in (401, 403):
        reason = cause if isinstance(cause, RpcError) else f"HTTP {status}"
        raise AuthenticationError(f"{url} refused the key: {reason}")
    if status == 429:
        data = cause.data if isinstance(cause, RpcError) and isinstance(cause.data, dict) else {}
        raise _TryAgain(may_have_run=False, pause=data.get("retryAfterMs", 0) / 1000) from cause
    if status in (502, 503, 504):
        raise _TryAgain(may_have_run=True) from cause
    raise cause


async def _messages(response: httpx2.Response) -> AsyncGenerator[Message]:
    """The JSON-RPC messages in a response, which is either JSON or an event stream."""
    content_type = response.headers.get("content-type", "")
    if content_type.startswith("application/json"):
        if body := await response.aread():
            yield _json.loads(body.decode())
    elif content_type.startswith("text/event-stream"):
        # The library's `aiter_lines` also splits at characters such as U+2028, which JSON may contain.
        rest = bytearray()
        async for chunk in response.aiter_bytes():
            rest += chunk
            if b"\n" not in chunk:
                continue
            *lines, rest = rest.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip():
                    yield _json.loads(line[5:].decode())
