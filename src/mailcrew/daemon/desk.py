"""What the parts of the daemon share, and the seam for its side jobs."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import structlog

from mailcrew.daemon.live_runs import LiveRuns
from mailcrew.llm.quota.spending import Quota
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Message
from mailcrew.records.run import Policy, Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Step
from mailcrew.store.runs import Store
from mailcrew.system import clock
from mailcrew.transports.router import Router

log = structlog.get_logger()

FAULT = "disk or mailbox"  # the alert under which the agent stands still


class SideJob:
    """A side job, called on the main thread. After a crash it is told the same things again."""

    def tick(self, now: datetime) -> float | None:
        """Called on each turn of the loop, at least every two seconds. Returns seconds until it is due."""
        return None

    def committed(self, run: Run) -> None:
        """A run has been saved. It is not retired before this returns."""

    def heard(self, notice: Message) -> None:
        """A notice has arrived. It is not acknowledged before this returns."""

    def alerted(self, alert: Message) -> None:
        """A lasting fault has been reported."""

    def retrying(self) -> None:
        """A person has said retry, perhaps a moment after mending the config."""

    def holds_back(self, run: Run, step: Step) -> str | None:
        """Why the step may not start yet."""
        return None

    def busy(self) -> bool:
        """Whether `--once` should stay a little longer."""
        return False

    def failed(self) -> bool:
        """Whether a task has failed here before it had a run, so that `--once` should exit 1."""
        return False

    def close(self) -> None:
        """The daemon is stopping."""


class Desk:
    def __init__(self, settings: Settings, store: Store, wake: Callable[[], None]) -> None:
        self.store = store
        self.wake = wake
        self.router = Router(settings)
        self.quota = Quota(settings.config)
        self.agent_state = store.agent_state()
        self.live = LiveRuns(store, self.router, self._committed)
        self.side_jobs: list[SideJob] = []
        self._written = self.agent_state.model_dump_json() if store.has_agent_state() else None

    @property
    def settings(self) -> Settings:
        return self.router.settings

    @property
    def policy(self) -> Policy:
        settings, config = self.settings, self.settings.config
        items = {"minWorkItems": config.agent.min_work_items, "maxWorkItems": config.agent.max_work_items}
        return Policy(
            agent=config.agent_id,
            role=config.agent.role,
            manager=config.manager_id,
            manager_role=config.manager.role,
            config=str(settings.path),
            delegates=config.is_manager,
            escalation_priority=config.manager.escalation_priority,
            item_retries=config.agent.task_retry_count,
            stuck_ms=config.agent.stuck_timeout_ms,
            values=settings.values | {name: str(number) for name, number in items.items()},
        )

    def held_back(self, run: Run, step: Step) -> str | None:
        return next(
            (reason for side_job in self.side_jobs if (reason := side_job.holds_back(run, step))), None
        )

    def save_agent_state(self) -> None:
        if (text := self.agent_state.model_dump_json()) != self._written:
            self.store.save_agent_state(self.agent_state)
            self._written = text

    def alert(self, about: str, subject: str, text: str, task_id: str | None = None) -> None:
        """Report a fault once, however long it lasts, until `clear(about)`. Works with a full disk."""
        if about in self.agent_state.alerts:
            return
        log.warning("alert", text=f"{subject}: {text}", about=about)
        policy = self.policy
        message = Message(
            id=uuid.uuid4().hex,
            date=clock.now(),
            sender=policy.agent,
            to=policy.manager,
            subject=f"Escalation: {subject}",
            priority=policy.escalation_priority,
            kind="status",
            body=text,
            task_id=task_id,
        )
        self.agent_state.alerts[about] = message
        self.agent_state.unsent_alerts.append(message)
        for side_job in self.side_jobs:
            side_job.alerted(message)

    def clear(self, about: str) -> None:
        if alert := self.agent_state.alerts.pop(about, None):
            log.info("alert_cleared", text=f"Over: {alert.subject.removeprefix('Escalation: ')}", about=about)

    def send_alerts(self) -> None:
        """Also when nothing can be saved: a repeat after a crash has the same id."""
        for message in list(self.agent_state.unsent_alerts):
            with suppress(OSError):
                self.save_agent_state()
            try:
                with suppress(Refused):  # it is in the log, and there is nobody else to tell
                    self.router.send(message)
            except (OSError, Unavailable):
                return
            self.agent_state.unsent_alerts.remove(message)
            self.wake()  # so that this is saved

    def _committed(self, run: Run) -> None:
        for side_job in self.side_jobs:
            side_job.committed(run)
