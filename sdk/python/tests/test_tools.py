"""Schemas, arguments, results and errors."""

import asyncio
import threading
from datetime import date
from decimal import Decimal
from typing import Annotated, Any

import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel, Field

from taskraft import BlockingTask, GiveBack, Result, RetryableError, RpcError, Task, ToolError
from taskraft.testing import serve


class Booking(BaseModel):
    day: date
    guests: int = 1


async def test_type_hints_give_the_schemas_and_the_values(worker, node, rpc):
    @worker.tool(title="Book", annotations={"readOnlyHint": False})
    async def book(task: Task, day: date, guests: Annotated[int, Field(gt=0, description="How many")] = 2) -> Booking:
        """Books a table."""
        return Booking(day=day, guests=guests)

    async with serve(worker, node) as client:
        listed = next(tool for tool in (await rpc("tools/list"))["tools"] if tool["name"] == "book")
        result = await client.call("book", {"day": date(2030, 1, 2)})
    assert (listed["title"], listed["description"]) == ("Book", "Books a table.")
    assert listed["annotations"] == {"readOnlyHint": False}
    assert listed["inputSchema"]["required"] == ["day"]
    assert listed["inputSchema"]["properties"] == {
        "day": {"type": "string", "format": "date"},
        "guests": {"type": "integer", "default": 2, "exclusiveMinimum": 0, "description": "How many"},
    }
    assert listed["outputSchema"]["properties"].keys() == {"day", "guests"}
    assert result.structured == {"day": "2030-01-02", "guests": 2}
    assert result.value(Booking) == Booking(day=date(2030, 1, 2), guests=2)


async def test_each_kind_of_value_becomes_a_result(worker):
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    values = {"none": None, "text": "a\u2028é", "list": [1, None], "blocks": Result([image])}

    @worker.tool
    async def give(kind: str):
        return values[kind]

    async with serve(worker) as client:
        results = {kind: await client.call("give", {"kind": kind}) for kind in values}
    assert list(results["none"].content) == []
    assert (results["text"].text, results["text"].structured) == ("a\u2028é", None)
    assert (results["list"].text, results["list"].structured) == ("[1,null]", [1, None])
    assert results["blocks"].content == [image]


@pytest.mark.parametrize("fraction", ["", ".0"])
async def test_numbers_keep_every_digit(worker, node, fraction):
    @worker.tool(resumable=True)
    async def exact(task: Task, whole: int, amount: Decimal) -> dict[str, int | Decimal]:
        saved = await task.step("s", lambda: (whole, amount), tuple[int, Decimal])
        await task.sleep("replay", 0.01)
        return {"whole": saved[0], "amount": saved[1]}

    whole, amount = 10**30 + 1, "0.100000000000000000000000010"
    params = f'{{"name": "exact", "arguments": {{"whole": {whole}{fraction}, "amount": {amount}}}}}'
    async with serve(worker, node), httpx2.AsyncClient(trust_env=False, timeout=30) as http:
        body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "MCP-Protocol-Version": "2025-11-25",
        }
        reply = await http.post(node.url, content=body, headers=headers)
    assert reply.json()["result"]["structuredContent"] == {"whole": whole, "amount": amount}


async def test_wrong_arguments_are_a_tool_error(worker):
    @worker.tool(validate_arguments=False)
    async def count(n: int) -> int:
        return n

    async with serve(worker) as client:
        result = await client.call("count", {"n": "many"})
    assert result.is_error
    assert result.text.startswith("Invalid arguments: n:")


async def test_a_given_schema_is_listed_and_its_arguments_are_mirrored_in_headers(worker):
    @worker.tool(
        input_schema={"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    )
    async def echo(**arguments: Any) -> dict[str, Any]:
        return arguments

    async with serve(worker) as client:
        assert (await client.call("echo", {"region": "Zürich", "n": 1})).value() == {"region": "Zürich", "n": 1}


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("k"), "KeyError: 'k'"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "CancelledError"),
        (ValueError("bad \udcff name"), "ValueError: bad ? name"),
        (ExceptionGroup("group", [OSError("disk")]), "OSError: disk"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_exception_is_a_tool_error_with_a_traceback_in_the_log(worker, caplog, error, text):
    @worker.tool
    async def fail() -> None:
        raise error

    async with serve(worker) as client:
        result = await client.call("fail")
    assert (result.is_error, result.error_code, result.text) == (True, None, text)
    assert "Traceback" in caplog.text


@pytest.mark.parametrize("mode", ["task", "auto", "direct"])
async def test_the_librarys_errors_choose_how_a_task_ends(worker, caplog, mode):
    calls = []

    @worker.tool(mode="task")
    async def refuse() -> None:
        raise ToolError("No such city")

    @worker.tool(mode=mode)
    async def fail() -> None:
        raise RpcError(4242, "Broken", {"part": 1})

    @worker.tool(mode="task")
    async def hesitate(task: Task) -> int:
        calls.append(task.attempt)
        if len(calls) < 3:
            raise GiveBack("Not connected", delay=0.01)
        return task.attempt

    async with serve(worker) as client:
        refused, failed = await client.call("refuse"), await client.call("fail")
        assert (await client.call("hesitate")).value() == 1
    assert calls == [1, 1, 1]
    assert (refused.is_error, refused.text) == (True, "No such city")
    assert (failed.error_code, failed.text, failed.error_data) == (4242, "Broken", {"part": 1})
    assert "Traceback" not in caplog.text
    with pytest.raises(ToolError, match="Broken"):
        failed.value()


async def test_a_retry_starts_from_the_checkpoint(worker):
    @worker.tool
    async def follow(task: Task) -> str:
        if (booking := task.checkpoint(Booking)) is None:
            await task.save_checkpoint(Booking(day=date(2030, 1, 2)), retry_safe=True)
            raise RetryableError("Busy", retry_after=0.01)
        return f"{booking.day.year} in attempt {task.attempt}"

    async with serve(worker) as client:
        assert (await client.call("follow")).text == "2030 in attempt 2"


async def test_a_result_that_is_not_json_is_named(worker):
    @worker.tool
    async def odd(kind: str):
        return {"object": object(), "nan": [float("nan")]}[kind]

    @worker.tool
    async def mistyped() -> Booking:
        return {"guests": 1}

    async with serve(worker) as client:
        for kind in ("object", "nan"):
            assert "NotJsonError: The result of odd is not JSON" in (await client.call("odd", {"kind": kind})).text
        assert "does not have its declared type: day" in (await client.call("mistyped")).text


async def test_plain_functions_run_at_once_in_threads(worker):
    together = threading.Barrier(4, timeout=30)

    @worker.tool
    def meet(task: BlockingTask) -> int:
        task.progress(1, 2, "waiting")
        return together.wait()

    async with serve(worker) as client:
        results = await asyncio.gather(*(client.call("meet") for _ in range(4)))
    assert sorted(result.value() for result in results) == [0, 1, 2, 3]


async def test_a_handler_learns_of_its_call_and_continues_its_trace(worker):
    @worker.tool(mode="task")
    async def look(task: Task) -> dict[str, Any]:
        trace_id = trace.get_current_span().get_span_context().trace_id
        return {"id": task.id, "can": list(task.caller.capabilities), "meta": task.meta, "trace": trace_id}

    async with serve(worker) as client:
        with TracerProvider().get_tracer("test").start_as_current_span("call") as span:
            task = await client.start("look", priority=3)
        seen = (await task.result()).value()
    assert seen["id"] == task.id
    assert "elicitation" in seen["can"]
    assert seen["meta"]["taskraft/priority"] == 3
    assert seen["trace"] == span.get_span_context().trace_id


def test_mistakes_in_a_definition_are_refused_where_they_are_made(worker):
    async def blocking_in_async(task: BlockingTask) -> None: ...
    async def positional(*values: int) -> None: ...
    async def fine(n: int) -> None: ...
    async def prepare(other: int) -> None: ...

    with pytest.raises(TypeError, match="must be a taskraft.Task"):
        worker.tool(blocking_in_async)
    with pytest.raises(TypeError, match="cannot be given by name"):
        worker.tool(positional)
    with pytest.raises(TypeError, match="retrysafe"):
        worker.tool(fine, retrysafe=True)
    with pytest.raises(TypeError, match="mode"):
        worker.tool(fine, mode="fast")
    with pytest.raises(TypeError, match="'other'"):
        worker.tool(fine, prepare=prepare)
    with pytest.raises(TypeError, match="not a variable"):
        worker.resource("notes://{name}")(fine)
