"""Frees the slot of a task that nobody is seen to have, as when one of the original's agents has it.

The task counts as held from then on: it takes no slot, and a late report still ends it.
"""

import time
from datetime import datetime, timedelta

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.team import silence
from mailcrew.daemon.team.backlog import Backlog
from mailcrew.daemon.team.wip import NEEDS_A_PERSON, awaits_namesake
from mailcrew.records.message import Message
from mailcrew.records.steps import Heard
from mailcrew.records.team import Presence
from mailcrew.text import slug
from mailcrew.workflow.reports import task_report

_ABOUT = "unheard "


class Expiry(SideJob):
    def __init__(self, desk: Desk, backlog: Backlog) -> None:
        self._desk = desk
        self._backlog = backlog
        self._due = 0.0
        self._traced: dict[str, datetime] = {}
        """When each workflow task was last known to be in somebody's hands."""

    def tick(self, now: datetime) -> float | None:
        desk = self._desk
        if time.monotonic() < self._due or any(transport.settling() for transport in desk.router.transports):
            return None
        self._due = time.monotonic() + silence.look_gap(desk.policy.stuck_ms / 1000)
        if any(transport.problem() for transport in desk.router.transports):
            self._traced = dict.fromkeys(self._traced, now)  # a report could not have reached us
            return None
        presences, cutoff = desk.router.presences(), now - timedelta(milliseconds=desk.policy.stuck_ms)
        unended = self._tasks(presences, now, cutoff) | self._delegations(presences, now, cutoff)
        for key in [key for key in desk.agent_state.alerts if key.startswith(_ABOUT)]:
            if key.removeprefix(_ABOUT) not in unended:
                desk.clear(key)
        return self._due - time.monotonic()

    def _tasks(self, presences: dict[str, Presence], now: datetime, cutoff: datetime) -> set[str]:
        desk, outstanding = self._desk, self._desk.agent_state.outstanding
        resting = self._backlog.out() | {
            name: out.standing in NEEDS_A_PERSON for name, out in outstanding.items()
        }
        held = {name for seen in presences.values() if seen.agent != desk.policy.agent for name in seen.tasks}
        held |= {run.task.task_id for run in desk.live.runs if not awaits_namesake(desk, run)}
        unseen = {name: out.sent_at for name, out in outstanding.items() if out.to not in presences}
        self._traced = {
            name: now if name in held else self._traced.get(name, unseen.get(name, now))
            for name in resting
            if not resting[name]
        }
        late = [name for name, moment in self._traced.items() if moment < cutoff]
        places = [*presences, *desk.router.pools()] if late else []
        queued = {name for place in places for name in silence.queued_tasks(desk.router, place)}
        for name in late:
            self._traced[name] = now
            if name not in queued:
                to = outstanding[name].to if name in outstanding else None
                notice = self._escalate(name, name, to, now, name)
                for side_job in desk.side_jobs:
                    side_job.heard(notice)
        return set(resting)

    def _delegations(self, presences: dict[str, Presence], now: datetime, cutoff: datetime) -> set[str]:
        live, transports = self._desk.live, self._desk.router.transports
        pools = {transport.pool(seen.role) for transport in transports for seen in presences.values()}
        unended = [
            (live_run, sent) for live_run in live for sent in live_run.run.delegations if not sent.ended
        ]
        for live_run, sent in unended:
            seen = sent.to in presences or sent.to in pools
            if (
                not seen
                and sent.standing not in NEEDS_A_PERSON
                and sent.sent_at < cutoff
                and live_run.run.phase != "ended"
            ):
                notice = self._escalate(
                    sent.message_id, sent.subject, sent.to, now, live_run.run.task.task_id
                )
                live.apply(live_run, Heard(sent.message_id, notice))
        return {sent.message_id for _, sent in unended}

    def _escalate(self, key: str, subject: str, to: str | None, now: datetime, task_id: str) -> Message:
        desk = self._desk
        whither, span = f"to {to}" if to else "out", task_report.duration(desk.policy.stuck_ms)
        text = (
            f"'{subject}' was handed {whither}, and for {span} "
            "nobody has reported on it or been seen to have it. It no longer counts as work in progress, "
            "and a late report still ends it. See whether that agent is running."
        )
        unread = to and any(
            silence.about(to, name) in desk.agent_state.alerts for name in (key, slug(subject, "-", 48))
        )
        if not unread:  # else it has been escalated already
            desk.alert(_ABOUT + key, f"No word on {subject}", text, task_id)
        desk.wake()
        return Message(date=now, subject=subject, kind="status", body=text, task_id=task_id, standing="held")
