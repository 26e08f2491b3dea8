"""Releases memory after work. A collection takes some milliseconds, so not after each step, nor when idle."""

from datetime import datetime, timedelta

from mailcrew.records.message import Notice
from mailcrew.records.protocols import SideJob
from mailcrew.records.run import Run
from mailcrew.system import memory

GAP = timedelta(seconds=15)


class MemoryRelease(SideJob):
    def __init__(self) -> None:
        self._worked = False
        self._since: datetime | None = None

    def committed(self, run: Run) -> None:
        self._worked = True

    def heard(self, notice: Notice) -> None:
        self._worked = True

    def tick(self, now: datetime) -> float | None:
        if self._worked:
            self._since = self._since or now
            if abs(now - self._since) >= GAP:
                memory.release()
                self._worked, self._since = False, None
        return None
