"""What the agents on this machine have spent, day by day."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from operator import attrgetter
from pathlib import Path

from mailcrew.ops.survey import EVER, Site
from mailcrew.records.base import Record
from mailcrew.records.settings import Settings
from mailcrew.records.usage import Usage
from mailcrew.system import clock

DAYS = 14
_OVERLAP = timedelta(minutes=1)
"""A run enters the history a little after it has ended."""
_numbers = attrgetter(*Usage.model_fields)
_Numbers = tuple[float, ...]


class Day(Record):
    day: date
    """In UTC, as quotas count."""
    by_agent: dict[str, Usage]


@dataclass
class _EndedRuns:
    runs: dict[str, tuple[date, _Numbers]] = field(default_factory=dict)
    until: datetime = EVER
    last_number: int = 0


class DailySpend:
    """A run counts on the day that it ends, and until then today. Each ended run is read once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read: dict[Path, _EndedRuns] = {}

    def days(self, agents: list[Settings]) -> list[Day]:
        now = clock.now()
        first = (now - timedelta(days=DAYS - 1)).replace(hour=0, minute=0, second=0, microsecond=0)
        days = {day: Day(day=day, by_agent={}) for day in (first.date() + timedelta(n) for n in range(DAYS))}
        with self._lock:
            for site in map(Site, agents):
                try:
                    runs = self._ended(site, first, now)
                finally:
                    site.store.close()
                rows: dict[date, list[_Numbers]] = defaultdict(list)
                live = {run.id: (now.date(), _numbers(run.usage)) for run in site.live}
                for day, numbers in (runs | live).values():
                    rows[day].append(numbers)
                for day in rows.keys() & days.keys():
                    totals = zip(Usage.model_fields, map(sum, zip(*rows[day], strict=True)), strict=True)
                    days[day].by_agent[site.id] = Usage.model_validate(dict(totals))
        return list(days.values())

    def _ended(self, site: Site, first: datetime, now: datetime) -> dict[str, tuple[date, _Numbers]]:
        read, last_number = self._read.get(site.store.root, _EndedRuns()), site.store.history.last_number()
        if last_number < read.last_number or read.until.date() != now.date():
            read = _EndedRuns()  # the workspace was reset, or a day has left the chart
        for summary in site.store.history.runs(since=max(first, read.until - _OVERLAP)):
            read.runs[summary.id] = summary.ended_at.date(), _numbers(summary.usage)
        self._read[site.store.root] = _EndedRuns(read.runs, now, last_number)
        return read.runs
