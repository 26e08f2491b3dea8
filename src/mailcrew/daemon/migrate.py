"""Takes over a workspace that the original left: each message with pending items becomes a run.

The notebook is written last. Until it exists, each start does again whatever is left to do.
"""

import uuid
from contextlib import suppress
from itertools import groupby
from pathlib import PurePath

from mailcrew.daemon.desk import Desk
from mailcrew.records.errors import Refused
from mailcrew.records.message import Assignment, Delivery, Message
from mailcrew.records.run import Run
from mailcrew.records.workflow import Workflow
from mailcrew.store import legacy
from mailcrew.store.items import ItemFiles
from mailcrew.system import clock, durable
from mailcrew.text import count, line
from mailcrew.transports import mail_format
from mailcrew.transports.folder import mail_files
from mailcrew.workflow import admission, folder_use, mail
from mailcrew.workflow.draft import Draft


def take_over(desk: Desk) -> None:
    store = desk.store
    if store.has_agent_state() or store.history.count():
        return
    context = legacy.context(store.root, desk.policy.role)
    files = legacy.item_files(store.items)
    for number, group in groupby(files, lambda file: file.message):
        run_id = f"{number:03}"
        # Items with the older names belong to no message, so the finished ones are nobody's siblings.
        own = [file for file in group if number or file.folder == "pending"]
        if run_id not in desk.live.by_id and any(file.folder == "pending" for file in own):
            _open_run(desk, run_id, _delivery(desk, run_id, context), own)
    desk.agent_state.last_inherited = max(
        [context.next_message_sequence - 1, *(file.message for file in files)]
    )
    for key, times in context.rework_tracking.items():
        counted = range(min(times, admission.MOST_REJECTIONS - 1))
        desk.agent_state.rejections[key.removeprefix("rework:")] = [f"inherited-{n}" for n in counted]
    desk.save_agent_state()


def _delivery(desk: Desk, run_id: str, context: legacy.Context) -> Delivery:
    """The original archives a message before it does the work."""
    config, task = desk.settings.config, context.current_task
    name = PurePath(context.message_tracking.get(run_id, legacy.Tracked()).mailbox_file).name
    subject, body = f"Work items left from message {run_id}", "The message is lost; only its items are known."
    if task and task.subject and task.message_id == name:
        subject, body = task.subject, task.description
    message = Message(date=clock.now(), subject=line(subject), body=body)
    with suppress(Refused, OSError):
        archived = f"to_{config.agent_id}/archive/{name}"
        mailbox, priorities = config.mailbox.repo_path / "mailbox", config.mailbox.support_priority
        message = mail_files.read(mailbox, archived, priorities=priorities)[0].message
    return Delivery(transport="folder", key=f"inherited-{run_id}", name=name, message=message)


def _open_run(desk: Desk, run_id: str, delivery: Delivery, files: list[legacy.ItemFile]) -> None:
    flow, run = _admitted(desk, run_id, delivery)
    draft = Draft(flow, run, clock.now())
    # Entry commands and planning are behind it. It waits for the folder as any parked run does.
    run.phase, run.given_items = "work", None
    run.folder = desk.settings.config.workspace.working_folder
    folder_use.park(run)
    _adopt(desk.store.items, run, files)
    draft.note("inherited", f"Found {count(len(run.pending), 'pending work item')} in the workspace.")
    if failed := [f"{item.number} ({item.title})" for item in run.items if item.status == "failed"]:
        run.failure = draft.setback(f"Work item {', '.join(failed)} had failed before mailcrew took over.")
    # Saved before it is marked live, or a kill would have it made again from the message, without items.
    desk.store.save(run)
    desk.store.create(flow, run, mail_format.render(delivery.message))
    desk.live.add(flow, run, new=True)


def _admitted(desk: Desk, run_id: str, delivery: Delivery) -> tuple[Workflow, Run]:
    """A hand-off goes on in its state. Anything else is a plain task, as it was for the original."""

    def admit(offered: Delivery, flow: Workflow | None) -> tuple[Workflow, Run]:
        arrival = admission.Arrival(
            delivery=offered,
            run_id=run_id,
            uid=uuid.uuid4().hex[:16],
            policy=desk.policy,
            now=clock.now(),
            taken=lambda task_id: any(run.task.task_id == task_id for run in desk.live.runs),
        )
        return admission.admit(arrival, flow)

    message = delivery.message
    carried = None
    with suppress(Refused):
        carried = mail.payload(message)
    flow, run = admit(delivery, desk.settings.workflow if isinstance(carried, Assignment) else None)
    if run.failure or run.forward or run.decision:
        body = carried.task_prompt if isinstance(carried, Assignment) else message.body
        plain = Message(date=message.date, sender=message.sender, subject=message.subject, body=body)
        flow, run = admit(delivery.model_copy(update={"message": plain}), None)
    return flow, run


def _adopt(store: ItemFiles, run: Run, files: list[legacy.ItemFile]) -> None:
    """Each file is renamed to what we would have called it, which reads back as the same item."""
    spare = max(file.number for file in files)
    for file in files:
        item = file.item(file.number)
        path = store.path(run, item)
        if any(other.number == item.number for other in run.items) or (path != file.path and path.exists()):
            item.number = spare = spare + 1
            path = store.path(run, item)
        if path != file.path:
            durable.move(file.path, path)
        run.items.append(item)
    run.planned = len(run.items)
