"""Finds the run that a person's order is for: live, ended, or yet to arrive."""

from contextlib import suppress
from datetime import timedelta

import structlog

from mailcrew.daemon.desk import Desk
from mailcrew.daemon.live_runs import LiveRun
from mailcrew.records.agent_state import Summary
from mailcrew.records.errors import Refused
from mailcrew.records.message import Order
from mailcrew.records.run import Run
from mailcrew.records.steps import Heard
from mailcrew.store.formats import Damaged
from mailcrew.system import clock
from mailcrew.text import slug
from mailcrew.workflow import folder_use, mail, orders

log = structlog.get_logger()

_PATIENCE = timedelta(days=7)
_MOST_WAITING = 500


def obey(desk: Desk, order: Order) -> None:
    if order.action in ("pause", "resume"):
        desk.agent_state.paused = order if order.action == "pause" else None
        log.info(f"{order.action}d", text=f"{order.action.capitalize()}d by {order.by}.")
        return
    if order.action == "retry":
        for side_job in desk.side_jobs:
            side_job.retrying()
    live_runs = [live_run for live_run in desk.live if orders.concerns(live_run.run, order.task)]
    unended = [live_run for live_run in live_runs if live_run.run.phase != "ended"]
    if order.action == "retry" and not live_runs and (reopened := _reopened(desk, order)):
        live_runs = [reopened]
    for live_run in unended or live_runs[-1:] * (order.action == "retry"):
        if order.action != "cancel":
            desk.live.restore_state(live_run)
        desk.live.apply(live_run, order)
    if order.action in ("cancel", "tell") and not unended:
        kept = [
            old
            for old in desk.agent_state.waiting_orders
            if old.id != order.id and clock.now() - old.at < _PATIENCE
        ]
        desk.agent_state.waiting_orders = [*kept, order][-_MOST_WAITING:]
        if order.action == "cancel":
            _pass_on(desk, order, live_runs)
    elif not live_runs:
        log.warning("order_refused", text=f"{order.by} said {order.action}, but {order.task} is not here.")


def catch_up(desk: Desk, live_run: LiveRun) -> None:
    """Apply the orders that were given while this task was queued or on its way."""
    for order in list(desk.agent_state.waiting_orders):
        if _awaited(live_run.run, order):
            desk.live.apply(live_run, order)
            desk.agent_state.waiting_orders.remove(order)


def _pass_on(desk: Desk, order: Order, live_runs: list[LiveRun]) -> None:
    """Whoever names a task by the message that asked for it does not know that it has gone on to others."""
    with suppress(Damaged):
        first = next((live_run.run for live_run in live_runs if live_run.run.origin.key == order.task), None)
        if first is None and (run_id := desk.store.history.made_from(order.task or "")):
            first = desk.store.run(run_id)
        if first is None or not first.handed_to:
            return
        flow = desk.store.flow(first)
        roles = {state.role for name, state in flow.states.items() if name not in flow.terminal_states}
        seated = (agent for seats in desk.router.seats(roles).values() for agent in seats.agents)
        for agent in sorted({first.handed_to, *seated} - {desk.policy.agent}):
            with suppress(Refused):  # an agent that takes no orders, such as a foreign A2A peer
                desk.router.send(mail.control(order, agent))


def _awaited(run: Run, order: Order) -> bool:
    if orders.asked_by(run, order.task):
        return True
    if run.origin.message_id is None and len(run.task.hops) < 2:
        return False  # a handwritten file's date does not say when it was dropped
    named = order.task in (run.task.task_id, slug(run.subject, "-", 48))
    # A task that was started after the order is another one, though it has the same name.
    started = orders.started_at(run)
    return named and started <= order.at


def _reopened(desk: Desk, order: Order) -> LiveRun | None:
    """Put an ended run back on the board. If the order is then refused, it simply retires again."""
    store, reference = desk.store, order.task or ""
    latest = store.history.runs(task=reference, limit=1)
    if not (latest or (reference.isascii() and reference.isdigit())):
        return None
    try:
        run = store.run(latest[0].id if latest else reference)
        flow = store.flow(run)
    except Damaged:
        return None
    later: list[Summary | Run] = [*store.history.runs(since=run.ended_at or run.updated_at), *desk.live.runs]
    run.policy = desk.policy
    store.mark_live(run)
    store.history.remove(run.id)
    live_run = desk.live.add(flow, run, new=False)
    if any(folder_use.disturbs(other, run) for other in later):
        desk.live.apply(live_run, "displaced")
    if delegated := {sent.message_id for sent in run.delegations if sent.standing != "done"}:
        # Reports that came after its end found no run to hear them.
        for notice in reversed(store.history.notices(since=run.ended_at or run.updated_at)):
            if notice.in_reply_to and notice.in_reply_to in delegated:
                desk.live.apply(live_run, Heard(notice.in_reply_to, notice))
    return live_run
