"""A real MCP server on the official SDK: on stdio, or with `--http` on a loopback port that it prints."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("kitchen", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> str:
    """Adds two numbers."""
    return f"sum={a + b}"


@server.tool(name="read.variable")
def variable(name: str) -> str:
    return f"{name}={os.environ.get(name)}"


@server.tool()
def header(name: str, context: Context) -> str:
    return f"{name}={context.request_context.request.headers.get(name)}"


@server.tool()
def refuse() -> str:
    raise ToolError("Out of tea.")


@server.tool()
def flood() -> str:
    return "x" * 1_000_000


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    if "--http" in sys.argv:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
    else:
        server.run()
