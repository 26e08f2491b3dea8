"""Which broadcasts this agent has read. It stores no dates, so clocks need not agree."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from mailcrew.system import durable


class ReadBroadcasts:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.begun = path.exists()
        self._marks = set(path.read_text(errors="replace").split()) if self.begun else set()

    def __contains__(self, key: str) -> bool:
        return _mark(key) in self._marks

    def begin(self, history: Iterable[str]) -> None:
        """Broadcasts from before the agent joined count as read."""
        self._marks = set(map(_mark, history))
        durable.write(self._path, "\n".join(sorted(self._marks)))
        self.begun = True

    def add(self, key: str) -> None:
        if key not in self:
            durable.append(self._path, f"\n{_mark(key)}")  # newline first: a crash may have left half a line
            self._marks.add(_mark(key))


def _mark(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]
