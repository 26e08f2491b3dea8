"""Offers our tools to an ACP agent, through an MCP server on loopback with a token for each conversation."""

import asyncio
import secrets
import socket
from collections.abc import Sequence
from typing import Any, Protocol

import uvicorn
from acp.schema import HttpHeader, HttpMcpServer
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from mailcrew.coders.external.session import Result
from mailcrew.records.chat import ToolSpec

SERVER = "mailcrew"


class Borrower(Protocol):
    has_listed_tools: bool

    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    async def call(self, name: str, arguments: dict[str, Any]) -> Result: ...


class Lending:
    """The MCP server. It must be created inside the running event loop."""

    def __init__(self) -> None:
        self._borrowers: dict[str, Borrower] = {}
        server = Server(SERVER, on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app(stateless_http=True)
        listener = socket.create_server(("127.0.0.1", 0))
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        config = uvicorn.Config(
            self._serve, interface="asgi3", log_config=None, log_level="critical", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server.serve([listener]))

    def lend(self, borrower: Borrower) -> HttpMcpServer:
        """Offer the tools to this conversation. Only one conversation has them at a time."""
        token = f"Bearer {secrets.token_urlsafe(32)}"
        self._borrowers = {token: borrower}
        return HttpMcpServer(
            name=SERVER, url=self._url, headers=[HttpHeader(name="Authorization", value=token)]
        )

    async def close(self) -> None:
        self._server.should_exit = True
        await self._serving

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or Request(scope).headers.get("authorization") in self._borrowers:
            await self._app(scope, receive, send)
        else:
            await PlainTextResponse("Forbidden", 403)(scope, receive, send)

    def _borrower(self, context: ServerRequestContext[Any]) -> Borrower:
        assert context.request
        return self._borrowers[context.request.headers["authorization"]]

    async def _list(self, context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        borrower = self._borrower(context)
        borrower.has_listed_tools = True
        tools = [
            types.Tool(name=spec.name, description=spec.description, input_schema=spec.parameters)
            for spec in borrower.tools
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = await self._borrower(context).call(call.name, call.arguments or {})
        images = (types.ImageContent(data=data, mime_type=kind) for kind, data in result.images)
        content: list[types.ContentBlock] = [types.TextContent(text=result.text), *images]
        return types.CallToolResult(content=content, is_error=result.failed)
