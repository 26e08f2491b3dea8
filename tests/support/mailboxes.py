"""Folder transports for tests, and the messages to put through them."""

import itertools
import threading
from datetime import UTC, datetime, timedelta

from mailcrew.records.config.root import Config
from mailcrew.records.message import Message
from mailcrew.records.team import Presence
from mailcrew.transports.folder import FolderTransport
from tests.support.helpers import until

NOON = datetime(2031, 4, 2, 12, tzinfo=UTC)
_numbers = itertools.count()


def letter(to="elm_dev", subject="Do it", **fields):
    number = next(_numbers)
    defaults = {
        "id": f"m{number}",
        "date": NOON + timedelta(seconds=number),
        "sender": "oak_manager",
        "body": "Go.",
    }
    return Message(to=to, subject=subject, **defaults | fields)


def presence(agent="elm_dev", **fields):
    defaults = {"role": "dev", "activity": "idle", "seen_at": NOON, "renew_ms": 1000}
    return Presence(agent=agent, **defaults | fields)


class Agent(FolderTransport):
    """By default it polls once an hour, so whatever it finds, events found."""

    def __init__(self, repo, workspaces, address="elm_dev", interval=3_600_000, **mailbox):
        hostname, _, role = address.partition("_")
        config = {
            "agent": {"hostname": hostname, "role": role, "checkIntervalMs": interval},
            "mailbox": {"repoPath": repo, **mailbox},
            "workspace": {"path": workspaces / address},
        }
        super().__init__(Config.model_validate(config))
        self.home = repo / "mailbox" / f"to_{address}"
        self.woken = threading.Event()

    def started(self):
        self.start(self.woken.set)
        return self

    def offered(self):
        return self.fetch(free=True)

    def next(self):
        """As the daemon does it: fetch, and fetch again only when woken."""
        while True:
            self.woken.clear()
            if found := self.offered():
                return found[0]
            assert self.woken.wait(60), "never woken"

    def take(self):
        delivery = self.next()
        self.ack(delivery)
        return delivery.message

    def settled(self):
        """What is offered once nothing more is on its way."""
        until(lambda: self.offered() is not None and not self.settling(), "the mailbox to settle")
        return self.offered()

    def drop(self, name, content):
        """By rename, from outside the mailbox."""
        outside = self.home.parents[2] / "outside"
        outside.write_bytes(content.encode() if isinstance(content, str) else content)
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        return outside.replace(self.home / name)
