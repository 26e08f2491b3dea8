"""Takes a client's message: checks it, stores its files, and queues it."""

import hmac
import tempfile
from pathlib import Path

from mailcrew.records.config.root import Config
from mailcrew.records.errors import Refused
from mailcrew.records.message import Message, Order
from mailcrew.system import clock
from mailcrew.transports import mail_format
from mailcrew.transports.a2a import access, wire
from mailcrew.transports.a2a.inbox import task_id
from mailcrew.transports.a2a.receiver import Receiver
from mailcrew.transports.a2a.task_store import Subscription, Ticket
from mailcrew.transports.a2a.wire import ClientMessage
from mailcrew.transports.folder import FolderTransport
from mailcrew.workflow import mail

_PUBLIC_ORDERS = ("cancel", "tell")  # the protocol itself gives every client these two


class MessageIntake:
    def __init__(self, config: Config, receiver: Receiver, folder: FolderTransport) -> None:
        self._config = config
        self._receiver = receiver
        self._folder = folder

    def start(self, sent: ClientMessage, context: str, team_token: str, push: Subscription | None) -> Ticket:
        """Raises `Refused`, or `Unavailable` or `OSError` if a later try may work."""
        if known := self._receiver.task_store.find("id", task_id(sent.id)):
            return known
        message = wire.to_mail(sent, self._config.agent_id, self._receiver.team, clock.now())
        if message.kind == "control":
            self._check_order(message, team_token)
        self._receiver.check_room(message)
        stored = [self._attach(name, content) for name, content in sent.files]
        # A peer also names the attachments that it no longer has, so that they show as missing.
        renamed = {name: kept for (name, _), kept in zip(sent.files, stored, strict=True)}
        listed = [renamed.get(name, name) for name in message.attachments]
        message.attachments = listed + [name for name in stored if name not in listed]
        return self._receiver.receive(sent.id, context, message, push)

    def answer(self, sent: ClientMessage, ticket: Ticket) -> Ticket:
        mail_format.check_size(2 * len(sent.text.encode()))  # an order's text is escaped
        files = [] if ticket.ended else sent.files
        paths = [self._folder.attachment(self._attach(name, content)) for name, content in files]
        text = "\n".join([sent.text, *(f"Attached: {path}" for path in paths)]).strip()
        if not (text or ticket.ended):
            raise Refused("The message is empty. Put your answer in a text part.")
        return self._receiver.answer(ticket.id, sent.id, text)

    def _check_order(self, message: Message, presented: str) -> None:
        order = mail.payload(message)
        assert isinstance(order, Order)
        secret = access.team_token(access.block(self._config))
        proven = secret and hmac.compare_digest(secret.encode(), presented.encode())
        if order.action not in _PUBLIC_ORDERS and not proven:
            raise Refused(
                f"'{order.action}' over A2A needs the team's secret. "
                "Set communication.a2a.teamTokenEnv, with the same value, on both agents."
            )

    def _attach(self, name: str, content: bytes) -> str:
        last = name.replace("\\", "/").rpartition("/")[2].replace("\0", "_")
        plain = last.encode()[-200:].decode(errors="ignore")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, plain if plain.strip(". ") else "file")
            file.write_bytes(content)
            return self._folder.attach(file)
