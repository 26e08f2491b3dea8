"""Decides when to prune, and keeps runs out of a clone while it is being removed."""

import threading
from datetime import datetime, timedelta

import structlog

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.records.errors import MailcrewError
from mailcrew.records.run import Run
from mailcrew.records.steps import Step
from mailcrew.system import durable

log = structlog.get_logger()

LEDGER = "retention.json"  # written by each sweep, so its time is that of the last one
_CLONE = "clone of "
_MOST_ALERTS = 5  # one cause, such as a full disk, can hold up every clone


class Retention(SideJob):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._last: float | None = None
        self._thread: threading.Thread | None = None
        self._claimed: str | None = None
        self._closing = False
        self._stuck: dict[str, str] | None = None

    def tick(self, now: datetime) -> float | None:
        if self._thread is None and self._stuck is not None:
            self._report(self._stuck)
            self._stuck = None
        if self._last is None:
            ledger = self._desk.store.internal / LEDGER
            if not ledger.exists():
                durable.write(ledger, "{}")
            self._last = ledger.stat().st_mtime
        retained = timedelta(days=min(self._desk.settings.config.workspace.retain_days, 10_000))
        gap = max(1, min(3600, retained.total_seconds() / 2))
        if abs(now.timestamp() - self._last) >= gap and not self.busy():
            self._last = now.timestamp()
            self._thread = threading.Thread(target=self._sweep, args=[now, retained], daemon=True)
            self._thread.start()
        return None

    def holds_back(self, run: Run, step: Step) -> str | None:
        return "its old clone is being looked at" if run.task.task_id == self._claimed else None

    def busy(self) -> bool:
        return self._thread is not None

    def close(self) -> None:
        self._closing = True
        if thread := self._thread:
            thread.join(5)

    def _report(self, stuck: dict[str, str]) -> None:
        """Here and not in the sweep, since only the main thread may change the notebook."""
        for about in list(self._desk.agent_state.alerts):
            if about.startswith(_CLONE) and about.removeprefix(_CLONE) not in stuck:
                self._desk.clear(about)
        for task, why in list(stuck.items())[:_MOST_ALERTS]:
            self._desk.alert(_CLONE + task, f"The clone of task {task} cannot be pruned", why)

    def _claim(self, task: str | None) -> bool:
        """The claim comes before the look: a run that is admitted after the look finds the claim."""
        self._claimed = task
        if self._closing or any(run.task.task_id == task for run in self._desk.live.runs):
            self._claimed = None
            return False
        return True

    def _sweep(self, now: datetime, retained: timedelta) -> None:
        from mailcrew.daemon.jobs.sweep import Sweep

        try:
            sweep = Sweep(self._desk, now, retained, self._claim)
            sweep.run()
            self._stuck = None if self._closing else sweep.stuck
        except (OSError, MailcrewError) as error:
            log.warning("pruning_failed", text=f"Old files could not be pruned, and stay for now: {error}")
        finally:
            self._claimed = self._thread = None
            self._desk.wake()
