"""Takes over a workspace that the original left: each message with pending items becomes a run.

`notebook.json` is written last. Until it exists, each start does again whatever is left to do.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import PurePath

from mailcrew.daemon.intake import Intake
from mailcrew.records.errors import Refused
from mailcrew.records.message import Assignment, Delivery, Message
from mailcrew.records.run import Item, Run
from mailcrew.records.steps import Inherited
from mailcrew.records.workflow import Workflow
from mailcrew.store import legacy
from mailcrew.store.items import ItemFiles
from mailcrew.system import clock, durable
from mailcrew.text import line
from mailcrew.transports import mail_format
from mailcrew.transports.folder import mail_files
from mailcrew.workflow import admission, machine, mail


def take_over(intake: Intake) -> None:
    store = intake.store
    if store.has_agent_state() or store.history.count():
        return
    context = legacy.context(store.root, intake.router.settings.policy.role)
    files = legacy.item_files(store.items)
    for number, group in groupby(files, lambda file: file.message):
        run_id = f"{number:03}"
        # Items with the older names belong to no message, so the finished ones are nobody's siblings.
        own = [file for file in group if number or file.folder == "pending"]
        if run_id not in intake.live.by_id and any(file.folder == "pending" for file in own):
            _open_run(intake, run_id, _delivery(intake, run_id, context), own)
    intake.file.state.last_inherited = max(
        [context.next_message_sequence - 1, *(file.message for file in files)]
    )
    for key, times in context.rework_tracking.items():
        counted = range(min(times, admission.MOST_REJECTIONS - 1))
        intake.file.state.rejections[key.removeprefix("rework:")] = [f"inherited-{n}" for n in counted]
    intake.file.save()


def _delivery(intake: Intake, run_id: str, context: legacy.Context) -> Delivery:
    """The original archives a message before it does the work."""
    config, task = intake.router.settings.config, context.current_task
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


def _open_run(intake: Intake, run_id: str, delivery: Delivery, files: list[legacy.ItemFile]) -> None:
    flow, run = _admitted(intake, run_id, delivery)
    items = _adopt(intake.store.items, run, files)
    run = machine.apply(
        flow, run, Inherited(intake.router.settings.config.workspace.working_folder, items), clock.now()
    )
    # Saved before it is marked live, or a kill would have it made again from the message, without items.
    intake.store.save(run)
    intake.store.create(flow, run, mail_format.render(delivery.message))
    intake.live.add(flow, run, new=True)


def _admitted(intake: Intake, run_id: str, delivery: Delivery) -> tuple[Workflow, Run]:
    """A hand-off goes on in its state. Anything else is a plain task, as it was for the original."""

    def admit(offered: Delivery, flow: Workflow | None) -> tuple[Workflow, Run]:
        return admission.admit(replace(intake.arrival(offered, run_id), rejections=0), flow)

    message = delivery.message
    carried = None
    with suppress(Refused):
        carried = mail.payload(message)
    flow, run = admit(delivery, intake.router.settings.workflow if isinstance(carried, Assignment) else None)
    if run.failure or run.forward or run.decision:
        body = carried.task_prompt if isinstance(carried, Assignment) else message.body
        plain = Message(date=message.date, sender=message.sender, subject=message.subject, body=body)
        flow, run = admit(delivery.model_copy(update={"message": plain}), None)
    return flow, run


def _adopt(store: ItemFiles, run: Run, files: list[legacy.ItemFile]) -> list[Item]:
    """Each file is renamed to what we would have called it, which reads back as the same item."""
    items: list[Item] = []
    spare = max(file.number for file in files)
    for file in files:
        item = file.item(file.number)
        path = store.path(run, item)
        if any(other.number == item.number for other in items) or (path != file.path and path.exists()):
            item.number = spare = spare + 1
            path = store.path(run, item)
        if path != file.path:
            durable.move(file.path, path)
        items.append(item)
    return items
