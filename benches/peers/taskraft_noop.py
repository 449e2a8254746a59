"""Taskraft's Python library, with one tool that returns at once."""

import taskraft

worker = taskraft.Worker(slots=1024)


@worker.tool(mode="task")
async def noop() -> str:
    return "ok"


worker.run()
