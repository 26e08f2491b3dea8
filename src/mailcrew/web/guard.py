"""Middleware that checks each request's Host, Origin, token and size, and adds the security headers."""

import hmac
import ipaddress
import re
import socket

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 12 * 2**20
MOST_MAIL_BYTES = 64 * 2**20
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class RequestGuard:
    """Only the static files and the health check need no token. They hold nothing about the team."""

    def __init__(self, app: ASGIApp, token: str, host: str) -> None:
        self._app = app
        self._token = token.encode()
        self._everywhere = host in ("0.0.0.0", "::", "")
        self._names = {"localhost", "127.0.0.1", "::1", host.lower()}
        if self._everywhere:
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        page = path == "/" or path.startswith("/static/")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"Cache-Control": "no-cache" if page else "no-store"})
            await send(message)

        if refusal := self._refusal(
            Headers(scope=scope), path, needs_token=not page and path != "/api/health"
        ):
            status, problem = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"error": problem}, status, challenge)(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send_guarded)

    def _refusal(self, headers: Headers, path: str, *, needs_token: bool) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return 403, "The dashboard does not answer to this name. Use its link, or name it with --host."
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "Pages of other sites cannot use the dashboard."
        if needs_token and not self._has_token(headers):
            return 401, "The token is missing or wrong. Open the link that `agent ui` printed."
        if "transfer-encoding" in headers:
            return 411, "Send the body with a Content-Length."
        most = MOST_MAIL_BYTES if path == "/api/mail" else MOST_BYTES
        if int(headers.get("content-length", 0)) > most:
            return 413, f"The request is larger than {most // 2**20} MB."
        return None

    def _is_ours(self, host: str) -> bool:
        """Any port is accepted, for tunnels. DNS rebinding needs a name, so an IP address is safe."""
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        return name in self._names or (self._everywhere and _is_address(name))

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        return hmac.compare_digest(given.strip().encode(), self._token)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
