"""The MCP requests about tasks, made for one caller. Both `Client` and the gateway use them."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from ._errors import RpcError
from ._headers import PROTOCOL_VERSION, argument_headers
from ._pipe import Message
from ._tracing import current_trace
from ._transport import Transport

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
IDEMPOTENCY_KEY = "taskraft/idempotencyKey"
HEADER_MISMATCH = -32020
_DEFAULT_POLL_MS = 250


def has_ended(task: Mapping[str, Any]) -> bool:
    return task["status"] in ("completed", "failed", "cancelled")


def poll_seconds(task: Mapping[str, Any]) -> float:
    return float(task.get("pollIntervalMs") or _DEFAULT_POLL_MS) / 1000


@dataclass(frozen=True)
class Connection:
    transport: Transport
    capabilities: Mapping[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)

    def _with_envelope(self, params: Message) -> Message:
        extensions = {**(self.capabilities.get("extensions") or {}), TASKS_EXTENSION: {}}
        envelope = {
            "io.modelcontextprotocol/protocolVersion": PROTOCOL_VERSION,
            CAPABILITIES_KEY: {**self.capabilities, "extensions": extensions},
        }
        return params | {"_meta": params.get("_meta", {}) | current_trace() | envelope}

    async def request(self, method: str, params: Message, headers: Mapping[str, str] | None = None) -> Message:
        return await self.transport.request(method, self._with_envelope(params), {**self.headers, **(headers or {})})

    async def call_tool(self, params: Message) -> Message:
        """The call always has an idempotency key, so that sending it to a second node makes no second task."""
        params = params | {"_meta": {IDEMPOTENCY_KEY: uuid.uuid4().hex} | params.get("_meta", {})}
        try:
            return await self.request("tools/call", params)
        except RpcError as error:
            if error.code != HEADER_MISMATCH:
                raise
        # Few tools want arguments in headers, so the schema is read only for those that say so.
        schema = await self._input_schema(params["name"])
        return await self.request("tools/call", params, argument_headers(schema, params["arguments"]))

    async def _input_schema(self, name: str) -> Any:
        params: Message = {}
        while True:
            page = await self.request("tools/list", params)
            schema = next((tool["inputSchema"] for tool in page["tools"] if tool["name"] == name), None)
            if schema is not None or not page.get("nextCursor"):
                return schema
            params = {"cursor": page["nextCursor"]}

    async def get(self, task_id: str) -> Message:
        return await self.request("tasks/get", {"taskId": task_id})

    async def respond(self, task_id: str, responses: Mapping[str, Any]) -> None:
        await self.request("tasks/update", {"taskId": task_id, "inputResponses": responses})

    async def cancel(self, task_id: str) -> None:
        await self.request("tasks/cancel", {"taskId": task_id})

    async def watch(self, task_id: str) -> AsyncGenerator[Message]:
        """Yields the task's states, perhaps with repeats, up to its last. It polls if it cannot subscribe."""
        while True:
            task = await self.get(task_id)
            yield task
            if has_ended(task):
                return
            was_subscribed = False
            async with aclosing(self._subscribe(task_id)) as changes:
                async for change in changes:
                    was_subscribed = True
                    yield change
                    if has_ended(change):
                        return
            await asyncio.sleep(_DEFAULT_POLL_MS / 1000 if was_subscribed else poll_seconds(task))

    async def _subscribe(self, task_id: str) -> AsyncGenerator[Message]:
        params = self._with_envelope({"notifications": {"taskIds": [task_id]}})
        async with aclosing(self.transport.stream("subscriptions/listen", params, self.headers)) as messages:
            async for message in messages:
                if message["method"] == "notifications/tasks":
                    yield message["params"]
                elif not message.get("params", {}).get("notifications", {}).get("taskIds"):
                    # The acknowledgement leaves the task out, so no change of it will come.
                    return
