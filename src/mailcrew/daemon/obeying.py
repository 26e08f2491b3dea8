"""Finds the run that a person's order is for: live, ended, or yet to arrive."""

from datetime import timedelta

import structlog

from mailcrew.daemon.board import Card
from mailcrew.daemon.desk import Desk
from mailcrew.records.message import Order
from mailcrew.records.notebook import Summary
from mailcrew.records.run import Run
from mailcrew.store.formats import Damaged
from mailcrew.system import clock
from mailcrew.workflow import orders
from mailcrew.workflow.text import slug

log = structlog.get_logger()

_PATIENCE = timedelta(days=7)
_MOST_WAITING = 500


def obey(desk: Desk, order: Order) -> None:
    if order.action in ("pause", "resume"):
        desk.notebook.paused = order if order.action == "pause" else None
        log.info(f"{order.action}d", text=f"{order.action.capitalize()}d by {order.by}.")
        return
    if order.action == "retry":
        for duty in desk.duties:
            duty.retrying()
    cards = [card for card in desk.board if orders.concerns(card.run, order.task)]
    unended = [card for card in cards if card.run.phase != "ended"]
    if order.action == "retry" and not cards and (reopened := _reopened(desk, order)):
        cards = [reopened]
    for card in unended or cards[-1:] * (order.action == "retry"):
        desk.board.apply(card, order)
    if order.action in ("cancel", "tell") and not unended:
        kept = [
            old
            for old in desk.notebook.waiting_orders
            if old.id != order.id and clock.now() - old.at < _PATIENCE
        ]
        desk.notebook.waiting_orders = [*kept, order][-_MOST_WAITING:]
    elif not cards:
        log.warning("order_refused", text=f"{order.by} said {order.action}, but {order.task} is not here.")


def catch_up(desk: Desk, card: Card) -> None:
    """Apply the orders that were given while this task was queued or on its way."""
    for order in list(desk.notebook.waiting_orders):
        if _awaited(card.run, order):
            desk.board.apply(card, order)
            desk.notebook.waiting_orders.remove(order)


def _awaited(run: Run, order: Order) -> bool:
    if order.task and order.task in (run.origin.message_id, run.origin.key):
        return True
    if run.origin.message_id is None and len(run.task.hops) < 2:
        return False  # a handwritten file's date does not say when it was dropped
    named = order.task in (run.task.task_id, slug(run.subject, "-", 48))
    # A task that was started after the order is another one, though it has the same name.
    started = orders.started_at(run)
    return named and started <= order.at


def _reopened(desk: Desk, order: Order) -> Card | None:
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
    later: list[Summary | Run] = [*store.history.runs(since=run.ended_at or run.updated_at), *desk.board.runs]
    used = [other for other in later if other.id != run.id and other.folder == run.folder]
    run.displaced |= any(not other.plain for other in used)
    run.policy = desk.policy
    store.mark_live(run)
    store.history.remove(run.id)
    return desk.board.add(flow, run, new=False)
