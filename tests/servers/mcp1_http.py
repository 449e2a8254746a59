"""A 2025 server with sessions, over HTTP, on the port given."""

import asyncio
import sys

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("old", host="127.0.0.1", port=int(sys.argv[1]), log_level="WARNING")
arrived = set()


class Word(BaseModel):
    word: str


@server.tool()
async def meet(label: str, crowd: int, ctx: Context) -> str:
    """Waits until the whole crowd is here, then asks for a word."""
    arrived.add(label)
    await ctx.report_progress(1, message=f"{label} waits")
    while len(arrived) < crowd:
        await asyncio.sleep(0.2)
    return f"{label} {(await ctx.elicit(label, Word)).data.word}"


server.run(transport="streamable-http")
