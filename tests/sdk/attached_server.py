"""A user's own server with durable tools. Usage: attached_server.py fastmcp|mcp HOST:PORT

The token `token-NAME` belongs to the user NAME, and only `ada` has the scope `admin`.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import taskraft
import uvicorn
from worker import mark, stages

KIND, ADDRESS = sys.argv[1:]
DURABLE: dict[str, Any] = {
    "resume": {"retry_safe": True},
    "whoami": {},
    "approve": {"retry_safe": True},
    "parent": {"retry_safe": True},
    "crash": {},
    "flaky": {"retry_safe": True},
    "forbidden": {},
    "report": {},
    "numbers": {},
}


async def resume(name: str) -> str:
    return await stages(taskraft.Task.current(), name)


def whoami() -> str:
    caller = taskraft.BlockingTask.current().caller
    return f"{caller.tenant}/{caller.subject}"


async def approve() -> str:
    return f"approved: {await taskraft.Task.current().ask('ok', 'Approve?', bool)}"


async def parent() -> str:
    return (await taskraft.Task.current().call("child", "whoami")).text


async def crash() -> str:
    raise KeyError("a secret")


async def flaky() -> str:
    if (attempt := taskraft.Task.current().attempt) == 1:
        raise taskraft.RetryableError("not yet", retry_after=0.01)
    return f"attempt {attempt}"


async def forbidden() -> str:
    mark("forbidden ran")
    return "ran"


async def numbers() -> list[int]:
    return [1, 2]


async def plain() -> str:
    await asyncio.sleep(0)
    return str(os.getpid())


TOOLS = [resume, whoami, approve, parent, crash, flaky, numbers, plain]


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[dict[str, str]]:
    yield {"database": "open"}


def token_fields(token: str) -> dict[str, Any] | None:
    if not token.startswith("token-"):
        return None
    user = token.removeprefix("token-")
    return {"token": token, "client_id": "app", "subject": user, "scopes": ["admin"] if user == "ada" else []}


def fastmcp_app() -> Any:
    from fastmcp import Context, FastMCP
    from fastmcp.server.auth import AccessToken, TokenVerifier, require_scopes
    from fastmcp.server.middleware import Middleware
    from taskraft.fastmcp import TaskraftExtension

    class Verifier(TokenVerifier):
        async def verify_token(self, token: str) -> AccessToken | None:
            return AccessToken(**fields) if (fields := token_fields(token)) else None

    class Observer(Middleware):
        async def on_call_tool(self, context: Any, call_next: Any) -> Any:
            mark(f"middleware {context.message.name}")
            return await call_next(context)

    server = FastMCP("reports", auth=Verifier(), middleware=[Observer()], lifespan=lifespan, mask_error_details=True)
    for tool in TOOLS:
        server.tool(tool)
    server.tool(forbidden, auth=require_scopes("admin"))

    @server.tool
    async def report(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        await ctx.info("reported")
        return ctx.lifespan_context["database"]

    tasks = TaskraftExtension()
    server.add_extension(tasks)
    for name, options in DURABLE.items():
        tasks.durable(name, **options)
    return server.http_app()


def mcp_app() -> Any:
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.auth.provider import AccessToken
    from mcp.server.auth.settings import AuthSettings
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.shared.exceptions import MCPError
    from taskraft.mcp import TaskraftExtension

    class Verifier:
        async def verify_token(self, token: str) -> AccessToken | None:
            return AccessToken(**fields) if (fields := token_fields(token)) else None

    async def guard(request: Any, call_next: Any) -> Any:
        if request.method == "tools/call":
            mark(f"middleware {request.params['name']}")
            if request.params["name"] == "forbidden" and "admin" not in get_access_token().scopes:
                raise MCPError(code=-32602, message="Unknown tool")
        return await call_next(request)

    tasks = TaskraftExtension()
    auth = AuthSettings(issuer_url=f"http://{ADDRESS}", resource_server_url=None)
    server = MCPServer(
        "reports", extensions=[tasks], token_verifier=Verifier(), auth=auth, middleware=[guard], lifespan=lifespan
    )
    for tool in [*TOOLS, forbidden]:
        server.add_tool(tool)

    @server.tool()
    async def report(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        await ctx.info("reported")
        return ctx.request_context.lifespan_context["database"]

    for name, options in DURABLE.items():
        tasks.durable(server, name, **options)
    return server.streamable_http_app()


if __name__ == "__main__":
    host, port = ADDRESS.split(":")
    uvicorn.run(fastmcp_app() if KIND == "fastmcp" else mcp_app(), host=host, port=int(port), log_level="warning")
