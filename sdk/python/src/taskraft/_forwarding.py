"""Serves an attached server's requests about tasks, by passing them to the cluster for their principal."""

import contextlib
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import anyio
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import decode_header_value
from mcp_types import CallToolRequestParams, RequestParams
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field

from . import _json
from ._connection import HEADER_MISMATCH, IDEMPOTENCY_KEY, TASKS_EXTENSION, Connection, has_ended
from ._errors import RpcError, TaskraftError
from ._gateway import Gateway, RequestContext, as_mcp_errors
from ._handle import result_of
from ._pipe import Message

TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
TASK_VERSIONS = frozenset(MODERN_PROTOCOL_VERSIONS)
_MISSING_CAPABILITY = -32021
_CANCEL_SECONDS = 5
# The rest of a request's `_meta` stays behind, since the cluster would store it.
_FORWARDED_META = (IDEMPOTENCY_KEY, "taskraft/priority", "taskraft/delayMs", "taskraft/outputAfter", "traceparent")


class TaskParams(RequestParams):
    task_id: str = Field(alias="taskId")
    input_responses: dict[str, Any] | None = Field(default=None, alias="inputResponses")


def _supports_tasks(request: RequestContext) -> bool:
    declared = request.session.client_capabilities
    extensions = (declared.extensions if declared else None) or {}
    return request.protocol_version in TASK_VERSIONS and TASKS_EXTENSION in extensions


def _require_tasks(request: RequestContext) -> None:
    if not _supports_tasks(request):
        data: Message = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        raise RpcError(_MISSING_CAPABILITY, f"The client must declare the extension {TASKS_EXTENSION}", data)


def _forwarded_meta(request: RequestContext) -> Message:
    meta = (request.params or {}).get("_meta") or {}
    return {key: meta[key] for key in _FORWARDED_META if key in meta}


def _as_own(reply: Message) -> Message:
    """The server puts its own name on the reply, if the cluster's is not there."""
    reply.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
    return reply


async def forward_task_method(gateway: Gateway, request: RequestContext, params: TaskParams) -> Message:
    with as_mcp_errors():
        _require_tasks(request)
        named = request.request.headers.get("mcp-name") if request.request is not None else None
        if named is not None and decode_header_value(named) != params.task_id:
            raise RpcError(HEADER_MISMATCH, "The header Mcp-Name differs from the taskId in the body")
        forwarded = _json.without_none(
            taskId=params.task_id, inputResponses=params.input_responses, _meta=_forwarded_meta(request)
        )
        return _as_own(await gateway.connect(request).request(request.method, forwarded))


async def forward_call(
    gateway: Gateway, request: RequestContext, params: CallToolRequestParams, *, may_give_task: bool = True
) -> Message:
    """Returns a task, a tool's result, or a 2026 client's next round of questions."""
    with as_mcp_errors():
        if gateway.tools[params.name].get("require_tasks"):
            _require_tasks(request)
        connection = gateway.connect(request)
        gives_task = may_give_task and _supports_tasks(request)
        meta = _forwarded_meta(request) if may_give_task else {}
        held = _HeldCall(
            connection, request, asks_in_rounds=may_give_task and request.protocol_version in TASK_VERSIONS
        )
        if params.request_state is not None and held.asks_in_rounds:
            # The state is the task's id. The cluster refuses it unless the caller owns the task.
            await connection.respond(params.request_state, (request.params or {}).get("inputResponses") or {})
            return await held.wait(params.request_state, cancels=IDEMPOTENCY_KEY not in meta)
        reply = await connection.call_tool({"name": params.name, "arguments": params.arguments or {}, "_meta": meta})
        if gives_task or reply.get("resultType") != "task":
            return _as_own(reply)
        return await held.wait(reply["taskId"], cancels=IDEMPOTENCY_KEY not in meta)


class _HeldCall:
    """Keeps a call open until its task ends, for a client that does not support tasks."""

    def __init__(self, connection: Connection, request: RequestContext, *, asks_in_rounds: bool) -> None:
        self.asks_in_rounds = asks_in_rounds
        self._connection = connection
        self._request = request
        self._answered: set[str] = set()
        self._progress: Mapping[str, float] | None = None

    async def wait(self, task_id: str, *, cancels: bool) -> Message:
        """With `cancels`, a caller that leaves cancels the task, since it has no way to find the task again."""
        try:
            return await self._follow(task_id)
        except BaseException:
            if cancels:
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), contextlib.suppress(TaskraftError):
                    await self._connection.cancel(task_id)
            raise

    async def _follow(self, task_id: str) -> Message:
        async with aclosing(self._connection.watch(task_id)) as states:
            while not has_ended(task := await anext(states)):
                await self._report_progress(task)
                if "taskraft/inputRequests" in task.get("_meta", {}):
                    raise RpcError(_MISSING_CAPABILITY, task["statusMessage"])
                if (questions := task.get("inputRequests")) and self.asks_in_rounds:
                    return {"resultType": "input_required", "inputRequests": questions, "requestState": task_id}
                for key, question in (questions or {}).items():
                    await self._ask(task_id, key, question)
        result = result_of(task)
        if result.error_code is not None:
            raise RpcError(result.error_code, result.text, result.error_data)
        return _as_own(task["result"])

    async def _report_progress(self, task: Message) -> None:
        progress = task.get("_meta", {}).get("taskraft/progress")
        if progress is not None and progress != self._progress:
            self._progress = progress
            session = self._request.session
            await session.report_progress(progress["progress"], progress.get("total"), task.get("statusMessage"))

    async def _ask(self, task_id: str, key: str, question: Message) -> None:
        if key in self._answered:
            return
        if question["method"] != "elicitation/create":
            raise MCPError(code=_MISSING_CAPABILITY, message=f"{question['method']} needs a client that supports tasks")
        params = question["params"]
        session = self._request.session
        call_id = self._request.request_id
        if params.get("mode") == "url":
            answer = await session.elicit_url(params["message"], params["url"], f"{task_id}/{key}", call_id)
        else:
            answer = await session.elicit_form(params["message"], params["requestedSchema"], call_id)
        self._answered.add(key)
        await self._connection.respond(task_id, {key: answer.model_dump(mode="json", by_alias=True, exclude_none=True)})
