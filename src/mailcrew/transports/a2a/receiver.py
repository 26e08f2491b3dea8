"""The A2A inbox and task store, under one lock, since the server's threads and the daemon share them.

A message's file is written before its task is, so a crash between the two loses nothing: the
task is made when the client asks again, or when the daemon takes the message.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from mailcrew.records.config.root import Config
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Delivery, Message, Notice, Order
from mailcrew.records.run import Run
from mailcrew.system import clock
from mailcrew.text import line
from mailcrew.transports.a2a import access, progress
from mailcrew.transports.a2a.inbox import A2aInbox, task_id
from mailcrew.transports.a2a.task_store import Subscription, TaskStore, Ticket, TicketMessage
from mailcrew.workflow import mail, notices

_CLIENT = "An A2A client"


class Receiver:
    def __init__(
        self,
        config: Config,
        wake: Callable[[], None],
        send: Callable[[Message], None],
        team: Callable[[], set[str]],
    ) -> None:
        self.inbox = A2aInbox(config.workspace.path)
        self.inbox.scan()
        self.task_store = TaskStore(access.tasks_file(config))
        self._agent = config.agent_id
        self._most = access.block(config).max_queued
        self._wake = wake
        self._send = send
        self.team = team
        self._lock = threading.RLock()

    def check_room(self, message: Message) -> None:
        """Only tasks count against the limit: reports and orders are read at once."""
        if self.inbox.depth >= self._most and not notices.is_notice(message):
            raise Unavailable(
                "backoff", f"The queue of {self._agent} is full ({self._most} tasks). Send it again later."
            )

    def receive(self, wire_id: str, context: str, message: Message, push: Subscription | None) -> Ticket:
        with self._lock:
            if known := self.task_store.find("id", task_id(wire_id)):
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
            key = self._enqueue(Order(id=name, action="tell", task=reference, text=text, by=_CLIENT, at=now))
            ticket = progress.said(ticket, TicketMessage(id=wire_id, role="user", text=text))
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
            self._enqueue(order)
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
                    self._after_order(order)
            elif not self.task_store.find("key", delivery.key) and delivery.key in self.inbox:
                wire_id = self.inbox.wire_id(delivery)
                self._open(wire_id, delivery.key, "", message, None)
            self.inbox.finish(delivery.key, rejection)

    def follow(self, run: Run) -> None:
        with self._lock:
            # A task that comes back from other agents still names the message that asked for it.
            for key in dict.fromkeys([run.origin.key, mail.requester(run)[1]]):
                if (ticket := self.task_store.find("key", key)) and not ticket.ended:
                    self._follow(ticket, progress.followed(ticket, run, clock.now()))
                    return
            if not run.plain and (ticket := self.task_store.find("away", run.task.task_id)):
                self._follow(ticket, progress.followed(ticket, run, clock.now()))

    def heard(self, notice: Notice) -> None:
        with self._lock:
            # The original's notices name only the task.
            if notice.in_reply_to:
                ticket = self.task_store.find("key", notice.in_reply_to)
            else:
                ticket = self.task_store.find("away", notice.task_id)
            # Skip our own reports: `follow` has already recorded what they say.
            if ticket and not ticket.ended and notice.sender != self._agent:
                self._save(progress.heard(ticket, notice, clock.now()))

    def _follow(self, before: Ticket, after: Ticket) -> None:
        if after.state == "input_required" and before.answer in self.inbox:
            return  # the run has yet to read the answer
        if after.cancel and after.holder and not before.holder:
            self._relay(after, after.cancel)
        if after != before:
            self._save(after)

    def _after_order(self, order: Order) -> None:
        """Pass an order on to the agent that has the task, or cancel a task that is still queued."""
        ticket = self.task_store.find("key", order.task) or self.task_store.find("away", order.task)
        if ticket is None:
            return
        if ticket.holder and not ticket.ended and order.by == _CLIENT:
            self._relay(ticket, order)
        elif order.action == "cancel" and ticket.state in ("submitted", "canceled"):
            self._withdraw(ticket, order)

    def _withdraw(self, ticket: Ticket, order: Order) -> None:
        """End a queued task at once."""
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
            with suppress(Refused):  # not a valid address; the client still sees the A2A task end
                self._send(report)
        self.inbox.finish(ticket.key)

    def _relay(self, ticket: Ticket, order: Order) -> None:
        """A cancel goes to every agent, since the task may move. Each keeps it in case the task arrives."""
        assert ticket.holder
        others = self.team() if order.action == "cancel" else set()
        for agent in sorted((others | {ticket.holder}) - {self._agent}):
            with suppress(Refused):  # not an address, so the task cannot be there
                self._send(mail.control(order.model_copy(update={"task": ticket.work}), agent))

    def _open(
        self, wire_id: str, key: str, context: str, message: Message, push: Subscription | None
    ) -> Ticket:
        now, name = clock.now(), task_id(wire_id)
        ticket = Ticket(id=name, key=key, context=context or task_id(name), updated_at=now, push=push)
        ticket = progress.said(ticket, TicketMessage(id=wire_id, role="user", text=message.body))
        if completes_on_receipt(message):
            ticket = progress.passed_on(ticket, f"Stored for {self._agent}.", now)
        return self._save(ticket)

    def _enqueue(self, order: Order) -> str:
        message = mail.control(order, self._agent)
        self.inbox.put(order.id, message)
        self._wake()
        return message.id or ""

    def _ticket(self, task: str) -> Ticket:
        ticket = self.task_store.find("id", task)
        assert ticket, "the server has looked it up, and tasks are never removed"
        return ticket

    def _save(self, ticket: Ticket) -> Ticket:
        self.task_store.save(ticket)
        return ticket


def completes_on_receipt(message: Message) -> bool:
    """Whether its A2A task completes once it is stored, as for a hand-off or a notice."""
    try:
        return notices.is_notice(message) or mail.payload(message) is not None
    except Refused:
        return False  # it gets a run that fails, and its sender should see that
