"""What a team's streams, subjects and keys are called."""

import hashlib
import re
from dataclasses import dataclass
from datetime import timedelta

KEPT = timedelta(days=30)
"""How long the server keeps claims, presence records and objects after their last change."""
POOL = "any_"
DIRECT = "direct"
"""The lane for mail that only its addressee can use. Tasks have a lane for each priority."""


@dataclass(frozen=True)
class Stream:
    """A stream, and the prefix of its subjects."""

    name: str
    prefix: str


class Names:
    def __init__(self, team: str) -> None:
        self.mail = Stream(f"mailcrew_{team}_mail", f"mailcrew.{team}.mail")
        self.claims = _bucket(f"mailcrew_{team}_claims")
        self.agents = _bucket(f"mailcrew_{team}_agents")
        self.objects = f"mailcrew_{team}_objects"
        self._wakeups = f"mailcrew.{team}.bell"
        self._ping = f"mailcrew.{team}.roll"

    def wakeup(self, address: str) -> str:
        return f"{self._wakeups}.{word(address)}"

    def ping(self, agent: str) -> str:
        return f"{self._ping}.{word(agent)}"


def word(address: str) -> str:
    """An address as one token of a subject or key: no dot, space or wildcard survives."""
    return re.sub(rb"[^\w-]", lambda byte: b"=%02X" % byte[0][0], address.encode(errors="replace")).decode()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _bucket(name: str) -> Stream:
    return Stream(f"KV_{name}", f"$KV.{name}")
