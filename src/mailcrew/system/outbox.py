"""Sends items in order until each is delivered or refused. The owner stores them.

An item is removed only after it was sent, so a kill in between sends it again: give it a stable id.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from mailcrew.records.backoff import backoff
from mailcrew.records.errors import Refused, Unavailable

Item = TypeVar("Item")


@dataclass(frozen=True)
class Outage:
    """Failures in a row. Times are on the monotonic clock."""

    error: Exception
    failures: int
    began: float
    retry_at: float


@dataclass
class Outbox:
    longest_pause_s: float
    outage: Outage | None = None

    def due(self) -> bool:
        return not self.outage or time.monotonic() >= self.outage.retry_at

    def flush(
        self,
        items: Iterable[Item],
        send: Callable[[Item], object],
        remove: Callable[[Item, Refused | None], object],
    ) -> bool:
        """Whether all of `items` are gone. Does nothing while it is backing off.

        `remove` is called after `send` has returned or raised `Refused`. `Unavailable` and `OSError`
        from `send` become `outage`. Any other error, and any from `remove`, is raised.
        """
        if not self.due():
            return False
        for item in list(items):
            refusal = None
            try:
                send(item)
            except Refused as error:
                refusal = error
            except (Unavailable, OSError) as error:
                self.postpone(error)
                return False
            self.outage = None
            remove(item, refusal)
        self.outage = None
        return True

    def postpone(self, error: Exception) -> None:
        """Back off. The owner calls this for a failure outside `send`."""
        now, last = time.monotonic(), self.outage
        failures = last.failures + 1 if last else 1
        retry_at = now + backoff(failures, longest=self.longest_pause_s)
        self.outage = Outage(error, failures, last.began if last else now, retry_at)
