"""Empties the spool in the background, one thread for each peer, so that a slow one holds up no other."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Message, Order
from mailcrew.records.settings import Settings
from mailcrew.system import clock, durable, secrets
from mailcrew.text import line
from mailcrew.transports.a2a.directory import Directory
from mailcrew.transports.a2a.spool import Spool
from mailcrew.transports.folder import FolderTransport
from mailcrew.workflow import mail

log = structlog.get_logger()

_GLANCE_S = 1.0  # how soon mail that a one-off command left is noticed
_LONGEST_PAUSE_S = 60
_ONCE_PATIENCE_S = 20
_LAST_TRY_S = 10


@dataclass(frozen=True)
class _Outage:
    reason: str
    needs_person: bool
    tries: int
    began: float
    retry_at: float
    oldest: float
    """When the mail that waits was sent, on the wall clock, which outlives a restart."""


class Sender:
    def __init__(
        self, settings: Callable[[], Settings], folder: FolderTransport, directory: Directory
    ) -> None:
        self.spool = Spool(settings().config)
        self._settings = settings
        self._folder = folder
        self._directory = directory
        self._wake: Callable[[], None] = lambda: None
        self._addresses: set[str] = set()
        """The peers that this process looks after: all for a daemon, else those that it wrote to."""
        self._rounds: dict[str, threading.Thread] = {}
        self._outages: dict[str, _Outage] = {}
        self._refusals: dict[str, str | None] = {}
        self._bell = threading.Event()
        self._lock = threading.Lock()
        self._closed = False

    def start(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self.spool.retry_refused()
        self._addresses.update(self.spool.addresses())
        threading.Thread(target=self._watch, name="a2a-courier", daemon=True).start()

    def send(self, message: Message) -> None:
        assert message.to
        self.spool.put(message)
        self._addresses.add(message.to)
        self._dispatch(message.to)

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_TRY_S
        self._closed = True
        for _ in range(2):  # mail may have come while the first round was ending
            for address in self._addresses.copy():
                self._dispatch(address, last=True)
            for thread in list(self._rounds.values()):
                thread.join(max(0.0, deadline - time.monotonic()))
        self._bell.set()

    def settling(self) -> bool:
        def hopeful(outage: _Outage | None) -> bool:
            return not outage or not (
                outage.needs_person or time.monotonic() - outage.began > _ONCE_PATIENCE_S
            )

        busy = any(
            thread.is_alive() and hopeful(self._outages.get(to)) for to, thread in self._rounds.copy().items()
        )
        return busy or any(
            hopeful(self._outages.get(address)) and self.spool.any_waiting(address)
            for address in self._addresses.copy()
        )

    def problem(self) -> str | None:
        limit = clock.now().timestamp() - self._settings().config.agent.stuck_timeout_ms / 1000
        lasting = [
            f"Mail for {address} waits. {outage.reason} It is kept, and tried again."
            for address, outage in self._outages.copy().items()
            if outage.needs_person or outage.oldest < limit
        ]
        return "\n".join([*filter(None, self._refusals.copy().values()), *lasting]) or None

    def unpushed(self) -> str | None:
        for address in sorted(self._addresses):
            if self.spool.any_waiting(address):
                outage = self._outages.get(address)
                why = outage.reason if outage else f"{address} has not answered yet."
                return f"{why} The mail is kept, and this agent's daemon will deliver it."
            if refusal := self.spool.refusal(address):
                return refusal
        return None

    def _watch(self) -> None:
        while not self._closed:
            with suppress(OSError):  # the daemon reports its disk, and the next glance tries again
                self._addresses.update(self.spool.addresses())
                for address in self._addresses.copy():
                    self._refusals[address] = self.spool.refusal(address)
                    self._dispatch(address)
            self._bell.wait(_GLANCE_S)

    def _dispatch(self, address: str, *, last: bool = False) -> None:
        with self._lock:
            running, outage = self._rounds.get(address), self._outages.get(address)
            if (running and running.is_alive()) or (self._closed and not last):
                return
            if not self.spool.any_waiting(address):
                self._outages.pop(address, None)
            elif not outage or time.monotonic() >= outage.retry_at:
                thread = threading.Thread(target=self._round, args=[address], name="a2a-send", daemon=True)
                thread.start()
                self._rounds[address] = thread

    def _round(self, address: str) -> None:
        sent_at = clock.now().timestamp()
        try:
            with self.spool.claimed(address):
                while waiting := self.spool.waiting(address):
                    for path, sent_at in waiting:  # noqa: B007
                        if path.exists():  # else a person has withdrawn it
                            self._deliver(address, path)
                        if self._outages.pop(address, None):
                            log.info("a2a_peer_back", text=f"{address} takes mail again.", to=address)
        except (Unavailable, OSError) as fault:
            self._postpone(
                address, fault, sent_at, isinstance(fault, Unavailable) and fault.cause == "credentials"
            )
        except Exception as fault:  # a peer's odd answer can raise anything in the SDK
            log.exception("a2a_send_crashed", to=address)
            self._postpone(address, fault, sent_at, True)
        self._wake()

    def _deliver(self, address: str, path: Path) -> None:
        from mailcrew.transports.a2a import client

        if (peer := self._directory.peers().get(address)) is None:
            raise Unavailable("outage", f"No A2A address is known for {address} any more.")
        subject = path.name
        try:
            message = self.spool.read(path)
            subject = line(message.subject)
            client.deliver(self._settings(), peer, message, self._files(message))
        except client.TakesNoOrders as refusal:
            if self._withdrawn(address, message):
                log.info(
                    "a2a_withdrawn", text=f"A task for {address} was cancelled before it left.", to=address
                )
            else:
                log.warning("a2a_order_dropped", text=f"'{subject}' was not sent. {refusal}", to=address)
        except Refused as refusal:
            reason = secrets.mask(f"'{subject}' was not delivered. {refusal}")
            self.spool.refuse(path, reason)
            self._refusals[address] = self.spool.refusal(address)
            log.warning("a2a_refused", text=reason, to=address)
            return
        durable.remove(path)

    def _withdrawn(self, address: str, message: Message) -> bool:
        """Orders leave first, so a cancel that the peer cannot take may still find its task here."""
        with suppress(Refused):
            if isinstance(order := mail.payload(message), Order) and order.action == "cancel":
                for task in self.spool.tasks(address, -1):
                    if order.task in (task.key, task.message.task_id or task.key):
                        self.spool.withdraw(address, task)
                        return True
        return False

    def _files(self, message: Message) -> dict[str, bytes]:
        files = {}
        for name in message.attachments:
            with suppress(Refused):  # its reader is told that it is missing, as with the folder
                files[name] = self._folder.attachment(name).read_bytes()
        return files

    def _postpone(self, address: str, fault: Exception, sent_at: float, needs_person: bool) -> None:
        last, now, reason = self._outages.get(address), time.monotonic(), secrets.mask(str(fault))
        tries = last.tries + 1 if last else 0
        retry_at = now + min(2 ** min(tries, 10), _LONGEST_PAUSE_S)
        self._outages[address] = _Outage(
            reason, needs_person, tries, last.began if last else now, retry_at, sent_at
        )
        if not last:
            log.warning("a2a_peer_away", text=f"Mail for {address} waits. {reason}", to=address)
