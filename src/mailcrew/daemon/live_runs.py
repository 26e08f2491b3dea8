"""The live runs. A result changes a run in memory; `commit` makes it true, and only then is it acted on."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import structlog

from mailcrew.records.errors import Refused, Superseded, Unavailable
from mailcrew.records.run import Run
from mailcrew.records.steps import Done, Result, Sent, Step, Wait
from mailcrew.records.workflow import Workflow
from mailcrew.store.runs import Store
from mailcrew.system import clock
from mailcrew.transports.router import Post
from mailcrew.workflow import machine
from mailcrew.workflow.reports import evidence

log = structlog.get_logger()

_RETRY_S = 2.0


@dataclass
class Card:
    flow: Workflow
    run: Run
    saved: bool = False
    followed: bool = False
    """The transports know of this commit, and none has objected."""
    trouble: str | None = None
    retry_at: float = 0.0

    def move(self) -> Step | Wait | Done:
        return machine.next_step(self.flow, self.run, clock.now())


class Board:
    def __init__(self, store: Store, post: Post, committed: Callable[[Run], None]) -> None:
        self.cards: dict[str, Card] = {}
        self._store = store
        self._post = post
        self._committed = committed

    def __iter__(self) -> Iterator[Card]:
        return iter(list(self.cards.values()))

    @property
    def runs(self) -> list[Run]:
        return [card.run for card in self]

    def add(self, flow: Workflow, run: Run, *, new: bool) -> Card:
        self.cards[run.id] = card = Card(flow, run)
        if new:
            _log(None, run)
        return card

    def apply(self, card: Card, result: Result) -> None:
        before, card.run = card.run, machine.apply(card.flow, card.run, result, clock.now())
        card.saved = card.followed = False
        _log(before, card.run)

    def commit(self) -> None:
        """Raises `OSError`; what is unsaved stays so, and the next call tries again."""
        for card in self:
            self._save(card)

    def deliver(self) -> list[Run]:
        """Send committed mail, and retire the runs that have nothing left. Returns those."""
        retired = []
        for card in self:
            if card.saved and time.monotonic() >= card.retry_at:
                try:
                    self._deliver(card)
                    card.trouble = None
                except Unavailable as outage:
                    card.trouble, card.retry_at = str(outage), time.monotonic() + _RETRY_S
            if card.saved and card.followed and card.run.phase == "ended" and not card.run.outbox:
                self._store.retire(card.run)
                retired.append(self.cards.pop(card.run.id).run)
        return retired

    def _save(self, card: Card) -> None:
        if not card.saved:
            self._store.save(card.run)
            self._committed(card.run)
            card.saved = True

    def _deliver(self, card: Card) -> None:
        while not card.followed or card.run.outbox:
            try:
                if not card.followed:
                    for transport in self._post.transports:
                        transport.follow(card.run)
                    card.followed = True
                self._send(card)
            except Superseded:
                self.apply(card, "superseded")
                card.followed = True
            finally:
                self._save(card)

    def _send(self, card: Card) -> None:
        """A kill between the send and the commit sends it again, under the same id."""
        for message in card.run.outbox:
            try:
                self._post.send(message)
            except Refused as refusal:
                self.apply(card, Sent(message.id, str(refusal)))
            else:
                self.apply(card, Sent(message.id))
                log.debug("mail_sent", to=message.to, subject=message.subject, **_ids(card.run))


def _ids(run: Run) -> dict[str, str]:
    return {"task": run.task.task_id, "run": run.id}


def _log(before: Run | None, run: Run) -> None:
    ran = len(run.commands) + run.commands_dropped
    fresh = ran - (len(before.commands) + before.commands_dropped) if before else 0
    for record in run.commands[len(run.commands) - fresh :]:
        fields = record.model_dump(include={"command", "exit_code", "output", "source"}, by_alias=False)
        log.info("command_ran", text=evidence.command_line(record), **fields, **_ids(run))
    for remark in run.remarks[len(before.remarks) if before else 0 :]:
        getattr(log, remark.level)(remark.event, text=remark.text, state=run.state, **_ids(run))
