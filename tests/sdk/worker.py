"""The Python worker of the scenarios. scenario.py describes its tools."""

import asyncio
import os
import sys
import time
from functools import partial
from pathlib import Path

import taskraft

FOLDER = Path(os.environ["SCENARIO_DIR"])
worker = taskraft.Worker(slots=8)


def mark(line: str) -> None:
    with (FOLDER / "marks").open("a") as marks:
        marks.write(f"{line}\n")


async def hold(name: str) -> None:
    while (FOLDER / name).exists():
        await asyncio.sleep(0.02)


async def stage(name: str, number: int) -> int:
    mark(f"{name} in{number}")
    await hold(f"{name}.in{number}")
    return number


@worker.tool(mode="task", retry_safe=True)
@worker.tool(mode="task", resumable=True, name="stages_once")
async def stages(task: taskraft.Task, name: str) -> str:
    total = 0
    for number in (1, 2, 3):
        total += await task.step(f"s{number}", partial(stage, name, number), int)
        mark(f"{name} after{number}")
        await hold(f"{name}.after{number}")
    return f"sum {total}"


@worker.tool(mode="task")
async def block(name: str, seconds: float) -> str:
    mark(f"{name} started")
    time.sleep(seconds)  # noqa: ASYNC251
    return "unblocked"


@worker.tool(mode="task")
async def until_cancelled(name: str) -> None:
    mark(f"{name} started")
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        mark(f"{name} cancelled")
        raise


@worker.tool(mode="task")
async def big(bytes: int) -> str:
    return "x" * bytes


@worker.tool(mode="task")
async def noisy() -> str:
    print('{"type": "drain"}', flush=True)
    print("noise", file=sys.stderr, flush=True)
    return "quiet"


@worker.tool(mode="task")
async def double(n: int) -> str:
    if n < 0:
        raise taskraft.ToolError("n is negative")
    return str(2 * n)


@worker.tool(mode="task")
async def noop() -> None:
    pass


@worker.tool(mode="task", retry_safe=True)
async def family(task: taskraft.Task, n: int) -> str:
    task.log("begin")
    children = await asyncio.gather(*(task.call(f"c{i}", "double", {"n": i}) for i in range(n)))
    total = sum(child.value(int) for child in children)
    task.log(f"sum {total}")
    go = await task.ask("go", "Go on?", bool)
    await task.sleep("nap", 0.2)
    task.log("end")
    return f"{total} {'true' if go else 'false'}"


if __name__ == "__main__":
    worker.run()
