"""Takes mail in. Whatever a message causes is on disk before the message is acknowledged."""

import uuid
from contextlib import suppress

import structlog

from mailcrew.daemon import orders as obeying
from mailcrew.daemon.desk import Desk
from mailcrew.daemon.live_runs import LiveRun
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Delivery, Message, Order, OutOfBand
from mailcrew.records.run import Delegation
from mailcrew.records.steps import Heard
from mailcrew.system import clock
from mailcrew.transports import mail_format
from mailcrew.workflow import admission, mail, orders

log = structlog.get_logger()

_REMEMBERED_REJECTIONS = 1000


def collect(desk: Desk, *, free: bool) -> Delivery | None:
    """Take all notices, and return the most urgent task, which stays with its transport for now."""
    while True:
        offered = _fetch(desk, free)
        tasks = [
            delivery
            for delivery in sorted(offered, key=lambda d: d.message.date)
            if not _took(desk, delivery)
        ]
        if len(tasks) == len(offered):
            return min(tasks, key=lambda delivery: delivery.order, default=None)


def admit(desk: Desk, delivery: Delivery) -> None:
    live_run = open_run(desk, delivery)
    obeying.catch_up(desk, live_run)
    _acknowledge(desk, delivery)


def open_run(desk: Desk, delivery: Delivery, run_id: str | None = None) -> LiveRun:
    flow, run = admission.admit(
        arrival(desk, delivery, run_id or desk.store.next_id(desk.agent_state.last_inherited)),
        desk.settings.workflow,
    )
    try:
        text = mail_format.render(delivery.message)
    except Refused:
        text = delivery.message.body  # it came just under the limit, and our headers take it over
    desk.store.create(flow, run, text)
    return desk.live.add(flow, run, new=True)


def arrival(desk: Desk, delivery: Delivery, run_id: str) -> admission.Arrival:
    flow = desk.settings.workflow
    actions = [action for state in flow.states.values() for action in state.entry_actions] if flow else []
    return admission.Arrival(
        delivery=delivery,
        run_id=run_id,
        uid=uuid.uuid4().hex[:16],
        policy=desk.policy,
        now=clock.now(),
        taken=lambda task_id: _taken(desk, task_id),
        rejections=_count_rejection(desk, delivery),
        frozen_flows=desk.store.frozen_flows,
        most_hops=desk.settings.config.agent.max_hops,
        team=desk.router.seats(str(action.params["role"]) for action in actions if "role" in action.params),
    )


def _fetch(desk: Desk, free: bool) -> list[Delivery]:
    """Without its mailbox the agent pauses, so that error is raised. Without a network it goes on."""
    offered = desk.router.folder.fetch(free=free)
    problems = {transport.name: transport.problem() for transport in desk.router.transports}
    for transport in desk.router.transports[:-1]:
        try:
            offered += transport.fetch(free=free and not offered)
        except Unavailable as outage:
            problems[transport.name] = str(outage)
    for name, problem in problems.items():
        if problem:
            desk.alert(name, f"{desk.policy.agent} has trouble with its mail ({name})", problem)
        else:
            desk.clear(name)
    return offered


def _took(desk: Desk, delivery: Delivery) -> bool:
    """Deal with a message now, unless it is a task that needs a run."""
    message, history = delivery.message, desk.store.history
    if any(run.origin.key == delivery.key for run in desk.live.runs) or history.has_seen(delivery.key):
        log.info("mail_repeated", text=f"Archived '{message.subject}', which was taken before.")
        _acknowledge(desk, delivery)
        return True
    try:
        carried = mail.payload(message)
    except Refused as refusal:
        if message.kind != "control":
            return False  # it gets a run that fails, so that somebody is told
        desk.router.named(delivery).set_aside(delivery, str(refusal))
        return True
    if isinstance(carried, Order):
        obeying.obey(desk, carried)
    elif isinstance(carried, OutOfBand) and (live_run := _live(desk, carried.related_task_id)):
        text, by = f"{carried.reason}\n{carried.content}", message.sender or "The manager"
        desk.live.apply(live_run, Order(id=delivery.key, action="tell", text=text, by=by, at=message.date))
    elif mail.is_notice(message):
        _hear(desk, message)
    else:
        return False
    desk.live.commit()
    desk.save_agent_state()
    history.note(delivery.key, message, clock.now())
    _acknowledge(desk, delivery)
    return True


def _acknowledge(desk: Desk, delivery: Delivery) -> None:
    desk.live.commit()
    desk.save_agent_state()
    desk.router.named(delivery).ack(delivery)


def _hear(desk: Desk, notice: Message) -> None:
    log.info(
        "notice", text=f"From {notice.sender or 'a person'}: {notice.subject}", task=mail.task_of(notice)
    )
    if approved := mail.approved_task(notice):
        desk.agent_state.rejections.pop(approved, None)
    if mail.standing(notice) and (found := _delegation(desk, notice)):
        desk.live.apply(found[0], Heard(found[1].message_id, notice))
    for side_job in desk.side_jobs:
        side_job.heard(notice)
    for transport in desk.router.transports:
        with suppress(Unavailable):  # the history keeps it for the transport to find
            transport.heard(notice)


def _delegation(desk: Desk, notice: Message) -> tuple[LiveRun, Delegation] | None:
    """Ours name the message that they answer. The original's do not, and it works oldest first."""
    matching = [
        (live_run, sent)
        for live_run in desk.live
        for sent in live_run.run.delegations
        # One that has failed may be retried, and report again.
        if (sent.message_id == notice.in_reply_to and sent.standing != "done")
        or (notice.id is None and sent.to == notice.sender and not sent.ended)
    ]
    return min(matching, key=lambda pair: pair[1].sent_at, default=None)


def _live(desk: Desk, reference: str | None) -> LiveRun | None:
    return next(
        (
            live_run
            for live_run in desk.live
            if orders.concerns(live_run.run, reference) and live_run.run.phase != "ended"
        ),
        None,
    )


def _taken(desk: Desk, task_id: str) -> bool:
    live = any(run.task.task_id == task_id for run in desk.live.runs)
    return live or bool(desk.store.history.runs(task=task_id, limit=1))


def _count_rejection(desk: Desk, delivery: Delivery) -> int:
    """Keys are counted, not calls, so a message that is offered again after a crash counts once."""
    rejections = desk.agent_state.rejections
    if (task := mail.rejected_task(delivery.message)) is None:
        rejections.pop(delivery.message.subject, None)
        return 0
    keys = rejections.pop(task, [])
    if delivery.key not in keys:
        keys = [*keys, delivery.key] if len(keys) < admission.MOST_REJECTIONS else [delivery.key]
    rejections[task] = keys
    if len(rejections) > _REMEMBERED_REJECTIONS:
        del rejections[next(iter(rejections))]
    return len(keys)
