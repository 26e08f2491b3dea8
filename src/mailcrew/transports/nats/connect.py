"""Logs in to one server, and makes the team's streams if they are missing."""

import asyncio
import base64
import os
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nats.aio.client import Client
from nats.errors import Error, NoServersError
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from mailcrew.records.config.nats import NatsConfig, NatsTls
from mailcrew.records.errors import MailcrewError
from mailcrew.system.extras import needing
from mailcrew.transports.nats.names import KEPT, Names

TIMEOUT_S = 2
MAX_BYTES_REQUIRED = 10113
MAX_BYTES_ADVICE = "The account requires a size limit for each stream. Set communication.nats.maxBytes."


def options(config: NatsConfig) -> dict[str, Any]:
    """Raises `MailcrewError` for a file that cannot be used, since waiting would not mend that."""
    found: dict[str, Any] = {"tls": _context(config.tls)} if config.tls else {}
    if config.credentials:
        return found | _credentials(config.credentials)
    return found | {key: os.environ.get(f"NATS_{key.upper()}") for key in ("token", "user", "password")}


def shown(server: str) -> str:
    """The server's URL without its user name and password."""
    url = urlsplit(server if "://" in server else f"nats://{server}")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{'' if url.port else ':4222'}"


async def log_in(
    server: str, name: str, given: dict[str, Any], on_error: Callable[[Exception], Awaitable[None]]
) -> Client:
    """The client does not reconnect by itself: it would send what it had buffered, however old."""
    url = urlsplit(server if "://" in server else f"nats://{server}")
    if url.password:
        given = given | {"user": unquote(url.username or ""), "password": unquote(url.password)}
    elif url.username:
        given = given | {"token": unquote(url.username)}
    client = Client()
    try:
        await client.connect(
            shown(server),
            name=name,
            allow_reconnect=False,
            max_reconnect_attempts=1,  # these two hold for the first connection as well
            reconnect_time_wait=0,
            connect_timeout=TIMEOUT_S,
            error_cb=on_error,
            **given,
        )
    except NoServersError:
        raise ConnectionError("it does not take connections") from None
    except BaseException:
        if client._transport:  # a failed login leaves its socket open
            client._transport.close()  # type: ignore[no-untyped-call]
        raise
    return client


async def create_streams(jetstream: JetStreamContext, names: Names, config: NatsConfig) -> None:
    """What exists is left as it is, so that an operator may tune it."""
    replicas, ttl = config.replicas or (3 if len(config.servers) >= 3 else 1), KEPT.total_seconds()

    if await _lacks(jetstream, names.mail.name):
        await jetstream.add_stream(
            name=names.mail.name,
            subjects=[f"{names.mail.prefix}.>"],
            num_replicas=replicas,
            max_bytes=config.max_bytes,
            discard=api.DiscardPolicy.NEW,
        )
    for stream in (names.claims, names.agents):
        if await _lacks(jetstream, stream.name):
            bucket = stream.name.removeprefix("KV_")
            await jetstream.create_key_value(
                bucket=bucket, replicas=replicas, ttl=ttl, max_bytes=config.max_bytes
            )
    if await _lacks(jetstream, f"OBJ_{names.objects}"):
        await jetstream.create_object_store(
            names.objects, replicas=replicas, ttl=ttl, max_bytes=config.max_bytes or -1
        )


def check(config: NatsConfig, name: str) -> str:
    """The first server on which the agent could work. It makes no stream. Raises `MailcrewError`."""
    given, problems = options(config), []

    async def unheeded(error: Exception) -> None:
        """What matters is raised too."""

    async def lacks_max_bytes(server: str) -> bool:
        client = await log_in(server, name, given, unheeded)
        try:
            jetstream = client.jetstream(timeout=TIMEOUT_S)
            account = await jetstream.account_info()
            limits = [account.limits, *(tier.limits for tier in (account.tiers or {}).values())]
            required = any(limit.max_bytes_required for limit in limits) and not config.max_bytes
            return required and await _lacks(jetstream, Names(config.team).mail.name)
        finally:
            await client.close()

    for server in config.servers:
        try:
            if asyncio.run(asyncio.wait_for(lacks_max_bytes(server), 4 * TIMEOUT_S)):
                raise MailcrewError(MAX_BYTES_ADVICE)
            return shown(server)
        except (Error, OSError, EOFError) as error:
            problems.append(f"{shown(server)}: {str(error) or type(error).__name__}")
    raise MailcrewError(f"No server with JetStream (-js) takes the login. {'; '.join(problems)}")


async def _lacks(jetstream: JetStreamContext, stream: str) -> bool:
    try:
        await jetstream.stream_info(stream)
    except NotFoundError:
        return True
    return False


def _credentials(path: Path) -> dict[str, Any]:
    """Read here, because the client's own reader fails on CRLF, and only in the middle of a login."""
    with needing("nats"):
        import nkeys  # type: ignore[import-untyped]
    try:
        words = path.read_bytes().replace(b"\x00", b"").split()  # the NULs of UTF-16
    except OSError as error:
        problem = f"{path} cannot be read ({error.strerror})."
        raise MailcrewError(f"{problem} Check communication.nats.credentials.") from None
    token = next((word for word in words if word.startswith(b"eyJ")), None)
    seed = next((word for word in words if re.fullmatch(rb"SU[A-Z2-7]{56}", word)), None)
    if not (token and seed):
        raise MailcrewError(f"{path} is no NATS .creds file: it must hold a user's JWT and seed.")
    key = nkeys.from_seed(seed)
    return {
        "user_jwt_cb": lambda: token,
        "signature_cb": lambda nonce: base64.b64encode(key.sign(nonce.encode())),
    }


def _context(tls: NatsTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_path)
        if tls.cert_path:
            context.load_cert_chain(tls.cert_path, tls.key_path, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.ca_path, tls.cert_path, tls.key_path) if path)
        problem = f"communication.nats.tls cannot be used ({error})."
        raise MailcrewError(f"{problem} These must be PEM files with no passphrase: {files}") from None
    return context
