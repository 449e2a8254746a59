"""Every test has a new worker, and a real node of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import httpx2
import pytest

import taskraft
from taskraft.testing import Node


@pytest.fixture
def node() -> Iterator[Node]:
    with Node() as node:
        yield node


@pytest.fixture
def worker() -> taskraft.Worker:
    return taskraft.Worker(slots=4)


@pytest.fixture
def rpc(node: Node) -> Callable[..., Awaitable[Any]]:
    """Makes an MCP request that `Client` has no method for, and returns its result or its error."""

    async def request(method: str, **params: Any) -> Any:
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
        if name := params.get("name") or params.get("uri"):
            headers["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
            reply = (await http.post(node.url, json=body, headers=headers)).json()
        return reply.get("result") or reply["error"]

    return request


@pytest.fixture
def eventually() -> Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]:
    """Polls until the probe returns something true. pytest's timeout is the limit."""

    async def poll(probe: Callable[[], Awaitable[Any]]) -> Any:
        while not (found := await probe()):
            await asyncio.sleep(0.02)
        return found

    return poll
