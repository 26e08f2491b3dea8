"""A2A as a transport. Without a `communication.a2a` block it only sends."""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from mailcrew.records.config.root import Config
from mailcrew.records.errors import MailcrewError, Refused, Unavailable
from mailcrew.records.message import Delivery, Message
from mailcrew.records.protocols import Transport
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.team import Member
from mailcrew.system import clock, durable, secrets
from mailcrew.system.extras import needing
from mailcrew.transports import mail_format
from mailcrew.transports.a2a import access, inbox, peers
from mailcrew.transports.a2a.directory import Directory
from mailcrew.transports.a2a.reception import Reception
from mailcrew.transports.a2a.sender import Sender
from mailcrew.transports.a2a.spool import Spool
from mailcrew.transports.a2a.task_store import TaskStore
from mailcrew.transports.folder import FolderTransport

if TYPE_CHECKING:
    from mailcrew.transports.a2a.server import Server

log = structlog.get_logger()

_FRESH_S = 30


class A2aTransport(Transport):
    name = "a2a"

    def __init__(self, settings: Callable[[], Settings], folder: FolderTransport) -> None:
        with needing("a2a"):
            import_module("a2a")  # an empty package, so this costs nothing
        self._settings = settings
        self._folder = folder
        self._directory = Directory(settings, folder.addresses)
        self._sender = Sender(settings, folder, self._directory)
        self._nats = _nats(settings, folder)
        self._reception: Reception | None = None
        self._server: Server | None = None
        self._started = ExitStack()

    def start(self, wake: Callable[[], None]) -> None:
        config = self._settings().config
        self._reception = Reception(config, wake, self._route, self._team)
        self._started.callback(self._reception.ledger.close)
        if not self.serving:
            return
        if access.block(config).listen:
            self._serve(config, self._reception)
        if access.block(config).mdns:
            self._announce(config)
        self._directory.start()
        self._sender.start(wake)

    def close(self) -> None:
        try:
            self._started.close()
        finally:
            self._directory.close()
            self._sender.close()
            if self._nats:
                self._nats.close()

    def fetch(self, *, free: bool) -> list[Delivery]:
        return self._receiving().fetch()

    def ack(self, delivery: Delivery) -> None:
        self._receiving().ack(delivery)

    def set_aside(self, delivery: Delivery, reason: str) -> None:
        self._receiving().ack(delivery, reason)

    def follow(self, run: Run) -> None:
        self._receiving().follow(run)

    def heard(self, notice: Message) -> None:
        self._receiving().heard(notice)

    def send(self, message: Message) -> None:
        if not self.reaches(message.to or ""):
            raise Refused(f"{message.to} has no A2A address. Give it a uri in teamMembers.")
        mail_format.render(message)
        self._sender.send(message if message.id else message.model_copy(update={"id": uuid.uuid4().hex}))

    def reaches(self, address: str) -> bool:
        return address in self._directory.peers()

    def members(self) -> Sequence[Member]:
        return [peer.member for peer in self._directory.peers().values() if peer.member]

    def backlog(self, address: str) -> int:
        if self._reception and address == self._settings().config.agent_id:
            return self._reception.inbox.depth
        return self._sender.spool.backlog(address)

    def waiting(self, address: str, limit: int) -> list[Delivery]:
        """A look at this agent's own queue, or at the tasks that have yet to leave for a peer."""
        config = self._settings().config
        if address == config.agent_id:
            return inbox.latest(inbox.A2aInbox(config.workspace.path).folder, limit)
        return self._sender.spool.tasks(address, limit)

    def settling(self) -> bool:
        return self._sender.settling()

    def problem(self) -> str | None:
        return (self._server.problem() if self._server else None) or self._sender.problem()

    def unpushed(self) -> str | None:
        return self._sender.unpushed()

    def _serve(self, config: Config, reception: Reception) -> None:
        with needing("a2a"):
            from mailcrew.transports.a2a.server import Server

        self._server = server = Server(self._settings, self._folder, reception, self._team)
        self._started.callback(server.close)
        durable.write(
            _notice(config), json.dumps({"url": server.url, "port": server.port, "pid": os.getpid()})
        )
        self._started.callback(_notice(config).unlink, missing_ok=True)
        log.info("a2a_listening", text=f"A2A: {server.url}", url=server.url, port=server.port)

    def _announce(self, config: Config) -> None:
        with needing("a2a"):
            from mailcrew.transports.a2a.mdns import Beacon

        try:
            beacon = Beacon(config, self._server.url if self._server else None, self._directory.sighted)
        except (OSError, RuntimeError) as fault:
            raise MailcrewError(f"mDNS cannot start ({fault}). Turn communication.a2a.mdns off.") from fault
        self._started.callback(beacon.close)

    def _team(self) -> set[str]:
        written = {member.address for member in peers.declared(self._settings())}
        with suppress(Unavailable):
            written |= {member.address for member in (self._nats.members() if self._nats else ())}
        return written | set(self._directory.peers()) | {seen.agent for seen in self._folder.presences()}

    def _route(self, message: Message) -> None:
        ways = (way for way in (self, self._nats) if way and way.reaches(message.to or ""))
        next(ways, self._folder).send(secrets.masked_message(message))

    def _receiving(self) -> Reception:
        if self._reception is None:
            raise RuntimeError("The A2A transport receives only after start().")
        return self._reception


def served_url(config: Config) -> str | None:
    """Where this agent's daemon last said that it listens. A clean stop takes that back."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(_notice(config).read_bytes())["url"])
    return None


def in_transit(config: Config) -> tuple[bool, bool]:
    """From outside the daemon: whether mail waits in its inbox, and whether fresh mail is still leaving."""
    spool, fresh = Spool(config), clock.now().timestamp() - _FRESH_S
    leaving = any(sent > fresh for address in spool.addresses() for _, sent in spool.waiting(address))
    return bool(inbox.latest(inbox.A2aInbox(config.workspace.path).folder, 1)), leaving


def prune(config: Config, before: datetime) -> int:
    """Drop the texts of tasks that ended before then, and say how many archived messages went."""
    archive, removed = inbox.A2aInbox(config.workspace.path).archive, 0
    with closing(TaskStore(access.tasks_file(config))) as ledger:
        ledger.prune(before)
        for delivery in inbox.older(archive, before):
            ticket = ledger.find("key", delivery.key)
            if ticket is None or (ticket.ended and ticket.updated_at < before):
                (archive / delivery.name).unlink(missing_ok=True)
                removed += 1
    return removed


def _nats(settings: Callable[[], Settings], folder: FolderTransport) -> Transport | None:
    """Only to send: a client's answer or cancel must reach a task that was handed on that way."""
    if not settings().config.communication.nats:
        return None
    with needing("nats"):
        from mailcrew.transports.nats import NatsTransport
    return NatsTransport(settings, folder)


def _notice(config: Config) -> Path:
    return access.home(config) / "server.json"
