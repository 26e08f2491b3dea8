"""Fetches this agent's mail from NATS, and updates the claims on its tasks. Main thread only.

A task stays in its holder's queue until its run has ended, so that it can move if the holder dies.
A delivery's `name` is `<token>.<turn>`, and comes back as its run's origin.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from mailcrew.records.base import RANK
from mailcrew.records.errors import Superseded, Unavailable
from mailcrew.records.message import Delivery
from mailcrew.records.run import Run
from mailcrew.system import secrets
from mailcrew.transports.nats import envelopes, orders
from mailcrew.transports.nats.claims import Claim
from mailcrew.transports.nats.envelopes import Envelope
from mailcrew.transports.nats.link import StreamEntry
from mailcrew.transports.nats.names import DIRECT
from mailcrew.transports.nats.queues import Queues, lane_of, token_of
from mailcrew.workflow import mail

NAME = "nats"


@dataclass(frozen=True)
class Offer:
    entry: StreamEntry
    delivery: Delivery
    orders: list[Delivery] = field(default_factory=list)
    """Orders that were sent while the task waited, and are not acknowledged yet."""


def delivery_for(entry: StreamEntry, envelope: Envelope, claim: Claim) -> Delivery:
    """A task that comes back to us gets a new key: the run that we lost must not count as this one."""
    key = envelope.message.id or token_of(entry)
    return Delivery(
        transport=NAME,
        key=f"{key}~{claim.turn}" if claim.turn else key,
        name=f"{token_of(entry)}.{DIRECT if lane_of(entry) == DIRECT else claim.turn}",
        message=envelope.message,
        warnings=[f"It was taken over from {agent}, which went silent." for agent in claim.lost[-1:]],
        hold=envelope.damage or claim.hold(),
    )


class NatsInbox:
    def __init__(self, queues: Queues, agent: str, pool: str, takeover: float, wake: Callable[[], None]):
        self._queues, self._agent, self._pool = queues, agent, pool
        self._takeover, self._wake = takeover, wake
        self._news, self._pool_news = threading.Event(), threading.Event()
        self._free = False
        self._direct: dict[int, Offer] = {}
        self._read: set[str] = set()
        """The keys of direct mail that has been acknowledged, and is still on the server."""
        self._task: Offer | None = None
        self._borrowed: str | None = None
        """The token of a task from the pool that has no run yet."""
        self._taken: dict[str, float] = {}
        """By name, when a task was acknowledged, until its run is followed."""
        self._fenced: dict[str, tuple[object, float]] = {}
        """By name, for each live run: what was last written to its claim, and when."""
        self._news.set()
        queues.link.listen(agent, lambda: self._notify(self._news))

    def poll(self) -> None:
        """From any thread."""
        self._pool_news.set()
        self._notify(self._news)

    def behind(self) -> bool:
        return self._news.is_set() or (self._free and self._pool_news.is_set())

    def fetch(self, *, free: bool) -> list[Delivery]:
        if free != self._free:
            self._free = free
            self._pool_news.set()
            self._queues.link.listen(self._pool, (lambda: self._notify(self._pool_news)) if free else None)
        with suppress(Unavailable):  # `problem` reports an outage that lasts
            if not free:
                self._give_back()
            self._if_flagged(self._news, self._scan_own)
            if free and not self._borrowed:
                self._if_flagged(self._pool_news, self._pull)
        task = [self._task] if self._task and (free or not self._borrowed) else []
        return [each for offer in (*self._direct.values(), *task) for each in (*offer.orders, offer.delivery)]

    def ack(self, delivery: Delivery) -> None:
        """It needs no server, so an outage cannot stop the agent here."""
        for revision, offer in list(self._direct.items()):
            if offer.delivery.name == delivery.name:
                self._read.add(self._direct.pop(revision).entry.key)
        if self._task and delivery in self._task.orders:
            self._task.orders.remove(delivery)
        if not delivery.name.endswith(DIRECT):
            self._admitted(delivery.name)
            if delivery.name not in self._fenced:
                self._taken[delivery.name] = time.monotonic()
        self._news.set()

    def follow(self, run: Run) -> None:
        name, ended = run.origin.name, run.phase == "ended"
        if run.origin.transport != NAME or name.endswith(DIRECT):
            return
        self._admitted(name)
        self._taken.pop(name, None)
        effect = run.flight.at if run.flight and run.flight.side_effect else None
        # These cannot be undone, so they wait for the server. Other work goes on through an outage.
        irreversible = (ended, effect, [message.id for message in run.outbox], run.cancelled)
        told, at = self._fenced.setdefault(name, (None, 0.0))
        if irreversible == told and time.monotonic() - at < self._takeover / 2:
            return
        try:
            self._fence(run)
        except Unavailable:
            if any(irreversible[:3]) and irreversible != told:
                raise
            return
        except Superseded:
            self._forget(name)
            raise
        self._fenced[name] = irreversible, time.monotonic()
        if ended and not run.outbox:
            self._forget(name)

    def close(self) -> None:
        self._queues.link.listen(self._pool, None)
        with suppress(Unavailable):  # what is left is found at the next start, or by the others
            self._give_back()
            self._clear()

    def _notify(self, news: threading.Event) -> None:
        news.set()
        self._wake()

    @staticmethod
    def _if_flagged(news: threading.Event, look: Callable[[], None]) -> None:
        if news.is_set():
            news.clear()  # first, so that a wake-up during the scan is not missed
            try:
                look()
            except BaseException:
                news.set()
                raise

    def _admitted(self, name: str) -> None:
        if self._task and self._task.delivery.name == name:
            self._task = self._borrowed = None
            self._news.set()
            self._pool_news.set()

    def _forget(self, name: str) -> None:
        """The next scan removes its entry."""
        del self._fenced[name]
        self._news.set()

    def _fence(self, run: Run) -> None:
        ended, caution = run.phase == "ended", None
        if run.cancelled:
            caution = f"{run.cancelled.by} cancelled this task while {self._agent} had it."
        elif run.side_effect:
            caution = f"{self._agent} began a side effect of {run.state}, which may have happened."
        elif run.irreversible and not run.forward:
            caution = f"{run.state} has side effects. {self._agent} had begun none of them."
        elif run.delegations:
            caution = f"{self._agent} had handed parts of this task out, and they may still be under way."
        result = [self._queues.wrap(secrets.masked_message(each)) for each in run.outbox] if ended else []
        self._write(run.origin.name, ended=ended, result=result, caution=caution)

    def _write(self, name: str, *, ended: bool, result: list[Envelope], caution: str | None) -> None:
        token, _, turn = name.partition(".")

        def decide(claim: Claim) -> Claim:
            if (claim.holder, claim.turn) != (self._agent, int(turn)):
                raise Superseded(f"The task has moved to {claim.holder or self._pool}.")
            news = {"begun": True, "ended": ended, "result": result, "caution": caution or claim.caution}
            return claim.model_copy(update=news)

        self._queues.claims.change(token, decide, Claim(holder=self._agent, turn=int(turn)))

    def _clear(self) -> None:
        link = self._queues.link
        for key in list(self._read):
            if entry := link.last(link.names.mail, key):
                self._queues.delete(entry)
            self._read.remove(key)
        # No run has followed these: the daemon had taken the same message before, some other way.
        for name, at in list(self._taken.items()):
            if time.monotonic() - at > self._takeover:
                with suppress(Superseded):
                    self._write(name, ended=True, result=[], caution=None)
                del self._taken[name]

    def _scan_own(self) -> None:
        queues = self._queues
        self._clear()
        if next(queues.scan(self._agent), None) is None:
            self._task = self._borrowed = None
            return
        for entry in queues.scan(self._agent, DIRECT, max(self._direct, default=0)):
            self._direct[entry.revision] = self._offer(entry, Claim())
        if not self._borrowed:
            self._task = self._own_task()

    def _own_task(self) -> Offer | None:
        queues = self._queues
        for entry in queues.tasks(self._agent):
            claim = queues.claims.read(token_of(entry)) or Claim(holder=self._agent)
            name = f"{token_of(entry)}.{claim.turn}"
            if claim.holder == self._agent and (name in self._fenced or name in self._taken):
                continue
            if queues.settle(entry, claim, self._agent, self._pool):
                same = self._task and self._task.delivery.name == name
                return self._task if same else self._offer(entry, claim)
        return None

    def _pull(self) -> None:
        """Our own mail goes first, unless the pool has something more urgent."""
        queues = self._queues
        lanes = list(RANK)[: RANK[self._task.delivery.message.priority] if self._task else None]
        for entry in queues.tasks(self._pool, lanes) if lanes else ():
            claim = queues.claims.change(token_of(entry), self._claimed, Claim())
            name = f"{token_of(entry)}.{claim.turn}"
            ours = claim.holder == self._agent and not claim.begun and name not in self._fenced | self._taken
            queues.settle(entry, claim, self._pool, self._pool)
            if ours:
                self._task, self._borrowed = self._offer(entry, claim), token_of(entry)
                self._free = False
                queues.link.listen(self._pool, None)
                queues.link.wake(self._pool)  # we may have taken the wake-ups for the tasks behind it
                return

    def _claimed(self, claim: Claim) -> Claim:
        return claim if claim.holder else claim.model_copy(update={"holder": self._agent})

    def _give_back(self) -> None:
        if self._borrowed and self._task:
            self._queues.claims.release(self._borrowed, self._agent, died=False)
            self._task = self._borrowed = None
            self._news.set()
            self._own_task()  # finds the entry out of place, and moves it

    def _offer(self, entry: StreamEntry, claim: Claim) -> Offer:
        envelope = envelopes.read(self._queues.link, entry)
        delivery = delivery_for(entry, envelope, claim)
        delivery.warnings += self._queues.unwrap(envelope)
        return Offer(entry, delivery, [] if lane_of(entry) == DIRECT else self._orders(delivery, claim))

    def _orders(self, task: Delivery, claim: Claim) -> list[Delivery]:
        """The same order may also arrive as direct mail. A run obeys each order id once."""
        return [
            Delivery(
                transport=NAME,
                key=f"{order.id}-{task.key}",
                name=f"{order.id}.{DIRECT}",
                message=mail.control(order, self._agent),
            )
            for order in orders.awaiting(self._queues.link, task.message, moved=claim.turn > 0)
        ]
