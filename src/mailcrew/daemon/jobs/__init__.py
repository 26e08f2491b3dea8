"""The duties of a daemon that runs for months: notifications, metrics, retention and tidying."""

from datetime import datetime
from typing import TYPE_CHECKING

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.jobs.retention import Retention
from mailcrew.daemon.jobs.tidying import Tidying
from mailcrew.records.message import Message
from mailcrew.records.run import Run
from mailcrew.system.extras import needing

if TYPE_CHECKING:
    from mailcrew.daemon.jobs.notify import Notifier


def side_jobs(desk: Desk, *, working: bool) -> list[SideJob]:
    found: list[SideJob] = [_Notifications(desk)]
    if working:
        found += [Retention(desk), Tidying()]
    if working and (metrics := desk.settings.config.metrics):
        with needing("metrics"):
            from mailcrew.daemon.jobs.metrics import Metrics
        found.append(Metrics(desk, metrics.port))
    return found


class _Notifications(SideJob):
    """Loads the notifier once the config asks for it, which a reload can bring about."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._loaded: Notifier | None = None

    def _notifier(self) -> "Notifier | None":
        notify = self._desk.settings.config.notify
        if self._loaded is None and (notify.webhook or notify.command):
            from mailcrew.daemon.jobs.notify import Notifier

            self._loaded = Notifier(self._desk)
        return self._loaded

    def tick(self, now: datetime) -> float | None:
        if notifier := self._notifier():
            notifier.tick()
        return None

    def committed(self, run: Run) -> None:
        if run.outbox and (notifier := self._notifier()):
            notifier.committed(run)

    def alerted(self, alert: Message) -> None:
        if notifier := self._notifier():
            notifier.alerted(alert)

    def busy(self) -> bool:
        return self._loaded is not None and self._loaded.busy()

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()
