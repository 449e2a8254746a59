"""A tool that resumes where it left off, with the usual MCP SDK (pip install mcp).

taskraft dev -- python examples/resumable.py
taskraft call count '{"to": 30}'
"""

import asyncio
from typing import Any

from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("counter")


# The hint tells Taskraft that it may run the tool again.
@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
async def count(to: int, ctx: Context[Any, Any]) -> str:
    """Counts slowly."""
    meta: dict[str, Any] = dict(ctx.request_context.meta or {})
    start = meta.get("taskraft/checkpoint", 0)
    for done in range(start + 1, to + 1):
        await asyncio.sleep(0.5)
        if (token := meta.get("progress_token")) is not None:
            # report_progress cannot carry _meta, where the checkpoint goes.
            params = types.ProgressNotificationParams.model_validate(
                {"progressToken": token, "progress": done, "total": to, "_meta": {"taskraft/checkpoint": done}}
            )
            await ctx.session.send_notification(types.ProgressNotification(params=params), ctx.request_id)
    return f"attempt {meta.get('taskraft/attempt')} counted from {start} to {to}"


if __name__ == "__main__":
    server.run()
