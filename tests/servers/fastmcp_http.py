"""A FastMCP server over HTTP, on the port given."""

import asyncio
import sys

from fastmcp import Context, FastMCP
from mcp import types

server = FastMCP("fast")
arrived = set()


@server.tool
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool
def fail() -> str:
    """Raises."""
    raise ValueError("on purpose")


@server.tool
async def meet(label: str, crowd: int, ctx: Context) -> str | types.InputRequiredResult:
    """Waits until the whole crowd is here, then asks for a word."""
    if ctx.input_responses:
        return f"{label} {ctx.input_responses['q'].content['word']}"
    arrived.add(label)
    await ctx.report_progress(1, message=f"{label} waits")
    while len(arrived) < crowd:
        await asyncio.sleep(0.2)
    form = {"message": label, "requestedSchema": {"type": "object", "properties": {"word": {"type": "string"}}}}
    return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=form)})


@server.resource("note://fixed")
def fixed() -> str:
    return "a note"


@server.resource("note://by/{author}")
def by(author: str) -> str:
    return f"a note by {author}"


@server.prompt
def greet(who: str) -> str:
    return f"Greet {who}"


server.run(transport="http", host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
