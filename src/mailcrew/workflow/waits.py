"""Saved waits: an outage, a rate limit or a spent quota costs time, and never an attempt."""

from datetime import datetime, timedelta

from mailcrew.records.backoff import backoff
from mailcrew.records.run import Delay, Run
from mailcrew.records.steps import Deferred, Wait
from mailcrew.workflow import outbox
from mailcrew.workflow.draft import Draft
from mailcrew.workflow.reports import task_report

_LONGEST_BACKOFF_S = 300
_NEEDS_A_PERSON = ("credentials", "credit", "config")


def defer(draft: Draft, deferred: Deferred) -> None:
    run, now = draft.run, draft.now
    last = run.delay
    needs_person = deferred.cause in _NEEDS_A_PERSON
    tries = last.tries + 1 if last else 1
    pause = backoff(tries, first=30 if needs_person else 1, longest=_LONGEST_BACKOFF_S)
    changed = not last or last.cause != deferred.cause
    run.delay = Delay(
        cause=deferred.cause,
        reason=deferred.reason,
        since=last.since if last else now,
        tried_at=now,
        until=deferred.until if deferred.until and deferred.until > now else now + timedelta(seconds=pause),
        tries=tries,
        escalated=bool(last and last.escalated and not (changed and needs_person)),
    )
    if not last or (changed and needs_person):
        draft.warn("run_waiting", f"Waiting: {deferred.reason}")
    tick(draft)


def hasten(draft: Draft) -> None:
    """A restart or a reload is how a new key or a higher cap arrives. A stated reset time still stands."""
    if (delay := draft.run.delay) and delay.cause in (*_NEEDS_A_PERSON, "quota"):
        delay.until = draft.now


def remaining(run: Run, now: datetime) -> Wait | None:
    delay = run.delay
    # A clock that has jumped back past the last try would otherwise stretch the wait by the jump.
    if delay is None or not delay.tried_at <= now < delay.until:
        return None
    return Wait(
        delay.reason, delay.until if delay.escalated else min(delay.until, _patience_ends(run, delay))
    )


def tick(draft: Draft) -> None:
    run, now = draft.run, draft.now
    if (delay := run.delay) and not delay.escalated and now >= _patience_ends(run, delay):
        delay.escalated = True
        outbox.tell(draft, "waiting", task_report.waiting(run))
    if run.phase == "approval" and run.decision and (approval := draft.state.approval):
        limit = approval.timeout_ms
        if limit and now >= run.decision.asked_at + timedelta(milliseconds=limit):
            draft.fail(f"Nobody approved within {task_report.duration(limit)}.", code="approval_timeout")


def _patience_ends(run: Run, delay: Delay) -> datetime:
    return delay.since + timedelta(milliseconds=0 if delay.cause in _NEEDS_A_PERSON else run.policy.stuck_ms)
