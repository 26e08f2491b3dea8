"""The daemon's side jobs: presence, notifications, metrics, retention and releasing memory."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from mailcrew.records.message import Message
from mailcrew.records.protocols import SideJob
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.store.runs import Store
from mailcrew.tasks.alerts import Alerts

if TYPE_CHECKING:
    from mailcrew.daemon.jobs.notify import Notifier


class Notifications(SideJob):
    """Loads the notifier once the config asks for it, which a reload can bring about."""

    def __init__(
        self, settings: Callable[[], Settings], store: Store, alerts: Alerts, wake: Callable[[], None]
    ) -> None:
        self._settings, self._store, self._alerts, self._wake = settings, store, alerts, wake
        self._loaded: Notifier | None = None

    def _notifier(self) -> "Notifier | None":
        notify = self._settings().config.notify
        if self._loaded is None and (notify.webhook or notify.command):
            from mailcrew.daemon.jobs.notify import Notifier

            self._loaded = Notifier(self._settings, self._store.internal, self._wake)
            for alert in self._alerts.unsent:
                self._loaded.alerted(alert)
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
