"""Runs the dashboard: the socket, the token, and the link to open."""

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_urlsafe
from urllib.parse import quote

import uvicorn

from mailcrew.records.errors import MailcrewError
from mailcrew.system import secrets
from mailcrew.web.app import create_app
from mailcrew.web.guard import RequestGuard
from mailcrew.web.team import Team

_GRACE_S = 5


def serve(config: Path, host: str, port: int, say: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. Agents that were started from the dashboard go on."""
    team = Team(config)
    given = os.environ.get("API_KEY", "").strip()
    if not (given.isascii() and given.isprintable()):
        raise MailcrewError("API_KEY travels in an HTTP header, so it must be printable ASCII.")
    token = given or token_urlsafe(32)
    secrets.remember(token)
    app = create_app(team, stopping=lambda: server.should_exit)
    options = uvicorn.Config(
        RequestGuard(app, token, host),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    server: uvicorn.Server = uvicorn.Server(options)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        # API_KEY outlives this process, so it is not printed: the output often goes to a journal.
        entry = " (sign in with API_KEY)" if given else f"#token={quote(token)}"
        say(f"Dashboard: http://{name}:{port}/{entry}")
        if not address.is_loopback:
            say("Other machines can reach it, and its traffic is not encrypted. Prefer an SSH tunnel.")
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        raise MailcrewError(
            f"The dashboard cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
