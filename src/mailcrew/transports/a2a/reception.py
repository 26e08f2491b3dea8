"""Where the server's threads and the daemon's meet: the inbox and the tasks, under one lock.

A message's file is written before its task is, so a crash between the two loses nothing: the
task is made when the client asks again, or when the daemon takes the message.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from mailcrew.records.config.root import Config
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Delivery, Message, Order
from mailcrew.records.run import Run
from mailcrew.system import clock
from mailcrew.text import line
from mailcrew.transports.a2a import access, progress
from mailcrew.transports.a2a.inbox import A2aInbox, task_id
from mailcrew.transports.a2a.task_store import Subscription, TaskStore, Ticket, Turn
from mailcrew.workflow import mail, outbox

_CLIENT = "An A2A client"


class Reception:
    def __init__(
        self,
        config: Config,
        wake: Callable[[], None],
        send: Callable[[Message], None],
        team: Callable[[], set[str]],
    ) -> None:
        self.inbox = A2aInbox(config.workspace.path)
        self.inbox.scan()
        self.ledger = TaskStore(access.tasks_file(config))
        self._agent = config.agent_id
        self._most = access.block(config).max_queued
        self._wake = wake
        self._send = send
        self._team = team
        self._lock = threading.RLock()

    def check_room(self, message: Message) -> None:
        """Reports and orders always fit: they are taken at once."""
        if self.inbox.depth >= self._most and not mail.is_notice(message):
            raise Unavailable(
                "backoff", f"The queue of {self._agent} is full ({self._most} tasks). Send it again later."
            )

    def receive(self, wire_id: str, context: str, message: Message, push: Subscription | None) -> Ticket:
        with self._lock:
            if known := self.ledger.find("id", task_id(wire_id)):
                return known
            if (key := message.id or task_id(wire_id)) not in self.inbox:
                self.check_room(message)
                self.inbox.put(wire_id, message)
            self._wake()
            return self._open(wire_id, key, context, message, push)

    def answer(self, task: str, wire_id: str, text: str) -> Ticket:
        """Raises `Refused` if the task has ended."""
        with self._lock:
            ticket = self._ticket(task)
            if any(turn.id == wire_id for turn in ticket.history):
                return ticket
            if ticket.ended:
                raise Refused(f"The task is {ticket.state}. Send a new message without a task id.")
            now, reference = clock.now(), ticket.work or ticket.key
            name = task_id(f"{task}/{wire_id}")
            key = self._give(Order(id=name, action="tell", task=reference, text=text, by=_CLIENT, at=now))
            ticket = progress.said(ticket, Turn(id=wire_id, role="user", text=text))
            if ticket.state == "input_required":
                ticket = progress.moved(ticket, "working", "Going on with your answer.", now)
            return self._save(ticket.model_copy(update={"answer": key}))

    def cancel(self, task: str) -> Ticket:
        """Raises `Refused` if the task has ended."""
        with self._lock:
            ticket = self._ticket(task)
            if ticket.ended:
                raise Refused(f"The task is already {ticket.state}.")
            reference = ticket.work or ticket.key
            order = Order(id=f"{task}-cancel", action="cancel", task=reference, by=_CLIENT, at=clock.now())
            self._give(order)
            return self._save(ticket.model_copy(update={"cancel": order}))

    def subscribe(self, task: str, push: Subscription | None) -> None:
        with self._lock:
            self._save(self._ticket(task).model_copy(update={"push": push}))

    def fetch(self) -> list[Delivery]:
        with self._lock:
            return self.inbox.offered()

    def ack(self, delivery: Delivery, rejection: str | None = None) -> None:
        message = delivery.message
        with self._lock:
            if message.kind == "control":
                if not rejection and isinstance(order := mail.payload(message), Order):
                    self._obeyed(order)
            elif not self.ledger.find("key", delivery.key) and delivery.key in self.inbox:
                wire_id = self.inbox.wire_id(delivery)
                self._open(wire_id, delivery.key, "", message, None)
            self.inbox.finish(delivery.key, rejection)

    def follow(self, run: Run) -> None:
        with self._lock:
            # A task that comes back from other agents still names the message that asked for it.
            for key in dict.fromkeys([run.origin.key, outbox.requester(run)[1]]):
                if (ticket := self.ledger.find("key", key)) and not ticket.ended:
                    self._follow(ticket, progress.followed(ticket, run, clock.now()))
                    return
            if not run.plain and (ticket := self.ledger.find("away", run.task.task_id)):
                self._follow(ticket, progress.followed(ticket, run, clock.now()))

    def heard(self, notice: Message) -> None:
        with self._lock:
            # The original's notices name only the task.
            if notice.in_reply_to:
                ticket = self.ledger.find("key", notice.in_reply_to)
            else:
                ticket = self.ledger.find("away", mail.task_of(notice))
            # Our own reports come late, and `follow` has told their news.
            if ticket and not ticket.ended and notice.sender != self._agent:
                self._save(progress.heard(ticket, notice, clock.now()))

    def _follow(self, before: Ticket, after: Ticket) -> None:
        if after.state == "input_required" and before.answer in self.inbox:
            return  # the run has yet to read the answer
        if after.cancel and after.holder and not before.holder:
            self._relay(after, after.cancel)
        if after != before:
            self._save(after)

    def _obeyed(self, order: Order) -> None:
        """The daemon has the order, and is admitting nothing just now. This does what it cannot."""
        ticket = self.ledger.find("key", order.task) or self.ledger.find("away", order.task)
        if ticket is None:
            return
        if ticket.holder and not ticket.ended and order.by == _CLIENT:
            self._relay(ticket, order)
        elif order.action == "cancel" and ticket.state in ("submitted", "canceled"):
            self._withdraw(ticket, order)

    def _withdraw(self, ticket: Ticket, order: Order) -> None:
        """A queued task ends now, not when its turn comes."""
        if (queued := self.inbox.get(ticket.key)) is None:
            return
        asked, text = queued.message, f"Cancelled by {order.by} before work began."
        self._save(progress.ended(ticket, "cancelled", text, text, clock.now()))
        if asked.sender not in (None, self._agent):
            report = Message(
                id=f"{ticket.id}-withdrawn",
                date=order.at,
                sender=self._agent,
                to=asked.sender,
                subject=f"Escalation: {line(asked.subject)}",
                kind="status",
                body=text,
                task_id=asked.task_id,
                in_reply_to=asked.id,
                standing="cancelled",
            )
            with suppress(Refused):  # a sender that is no address; the A2A task says it all the same
                self._send(report)
        self.inbox.finish(ticket.key)

    def _relay(self, ticket: Ticket, order: Order) -> None:
        """A cancel goes to everyone, as the task may move at any moment. Each keeps it until it comes."""
        assert ticket.holder
        others = self._team() if order.action == "cancel" else set()
        for agent in sorted((others | {ticket.holder}) - {self._agent}):
            with suppress(Refused):  # not an address, so the task cannot be there
                self._send(mail.control(order.model_copy(update={"task": ticket.work}), agent))

    def _open(
        self, wire_id: str, key: str, context: str, message: Message, push: Subscription | None
    ) -> Ticket:
        now, name = clock.now(), task_id(wire_id)
        ticket = Ticket(id=name, key=key, context=context or task_id(name), updated_at=now, push=push)
        ticket = progress.said(ticket, Turn(id=wire_id, role="user", text=message.body))
        if is_passing(message):
            ticket = progress.passed_on(ticket, f"Stored for {self._agent}.", now)
        return self._save(ticket)

    def _give(self, order: Order) -> str:
        message = mail.control(order, self._agent)
        self.inbox.put(order.id, message)
        self._wake()
        return message.id or ""

    def _ticket(self, task: str) -> Ticket:
        ticket = self.ledger.find("id", task)
        assert ticket, "the server has looked it up, and tasks are never removed"
        return ticket

    def _save(self, ticket: Ticket) -> Ticket:
        self.ledger.save(ticket)
        return ticket


def is_passing(message: Message) -> bool:
    """A hand-off or a notice: its sender wants it stored, and hears of the rest by mail."""
    try:
        return mail.is_notice(message) or mail.payload(message) is not None
    except Refused:
        return False  # it gets a run that fails, and its sender should see that
