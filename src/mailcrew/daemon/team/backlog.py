"""Works through a task manifest. Each task goes to this agent's own inbox, and from there as any other."""

import time
from datetime import datetime
from pathlib import Path

import structlog

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.team.wip import NEEDS_A_PERSON
from mailcrew.records.errors import Invalid, Refused, Unavailable
from mailcrew.records.manifest import Manifest, ManifestTask
from mailcrew.records.message import MAX_MESSAGE_BYTES, Assignment, Message, Standing
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Step
from mailcrew.records.workflow import Workflow
from mailcrew.system import clock
from mailcrew.tasks import dependencies as rules
from mailcrew.tasks.status_file import StatusFile
from mailcrew.text import line
from mailcrew.transports import mail_format
from mailcrew.transports.router import Router
from mailcrew.workflow import admission, mail, outbox

log = structlog.get_logger()

_ALERT = "manifest status file"
_SAVING_S = 2.0
"""A status file may be unreadable for this long, since an editor may be half-way through saving."""


class Backlog(SideJob):
    """Raises `Invalid` for a status file that cannot be used."""

    def __init__(self, desk: Desk, *, working: bool) -> None:
        self._desk = desk
        self._working = working
        self._settings: Settings | None = None
        self._file: StatusFile | None = None
        self._tasks: dict[str, ManifestTask] = {}
        self._stale = True
        self._bad_spec = False
        self._unreadable_since: float | None = None
        if (file := self._current()) and working:
            file.take_edits()

    def out(self) -> dict[str, bool]:
        """The dispatched tasks, and whether each is known to wait for a person."""
        if not self._file:
            return {}
        ledger = self._file.ledger
        return {
            name: name in ledger.resting for name in self._tasks if ledger.statuses.get(name) == "dispatched"
        }

    def tick(self, now: datetime) -> float | None:
        if (file := self._current()) and (self._stale or file.changed()):
            self._advance(file)
        return None

    def holds_back(self, run: Run, step: Step) -> str | None:
        """A task that was sent by hand waits for its dependencies too."""
        task = self._tasks.get(run.task.task_id)
        if not (self._file and task) or run.plain or run.folder or run.hold or run.cancelled or run.failure:
            return None
        statuses = self._file.ledger.statuses
        if statuses.get(task.task_id) == "dispatched":
            return None
        others = rules.awaited(task, statuses)
        return f"it depends on {line(', '.join(others))}" if others else None

    def committed(self, run: Run) -> None:
        name = run.task.task_id
        if not (self._file and name in self._tasks):
            return
        ledger = self._file.ledger
        if run.outcome:
            self._record(self._file, name, run.outcome, outbox.requester(run)[1])
        elif not run.plain and run.phase != "ended":
            if ledger.statuses.get(name) != "dispatched" and not rules.awaited(
                self._tasks[name], ledger.statuses
            ):
                ledger.statuses[name] = "dispatched"  # sent by hand, or retried
                self._advance(self._file)
            elif name in ledger.resting and run.flight and not run.hold:
                ledger.resting.remove(name)
                self._file.save()

    def heard(self, notice: Message) -> None:
        name, standing = mail.task_of(notice), mail.standing(notice)
        if self._file and name and standing and name in self._tasks:
            self._record(self._file, name, standing, notice.in_reply_to)

    def failed(self) -> bool:
        return self._bad_spec

    def _current(self) -> StatusFile | None:
        """Follows a reload."""
        settings = self._desk.settings
        if settings is not self._settings:
            path, manifest = settings.manifest_path, settings.manifest
            if not (path and manifest and _dispatches(self._desk.router)):
                self._file = None
            elif not (self._file and self._settings and self._settings.manifest_path == path):
                self._file = StatusFile(path, self._desk.store.root)
            self._tasks = {task.task_id: task for task in manifest.tasks} if manifest and self._file else {}
            self._settings, self._stale = settings, True
        return self._file

    def _record(self, file: StatusFile, name: str, standing: Standing, request: str | None) -> None:
        self._take_edits(file)
        ledger = file.ledger
        earlier = request and request.startswith(ledger.uid) and request != ledger.dispatches.get(name)
        if standing == "waiting" or (earlier and standing != "done"):
            return
        ledger.resting = [other for other in ledger.resting if other != name]
        if standing in NEEDS_A_PERSON:
            ledger.resting.append(name)
        elif standing == "done" or ledger.statuses.get(name) != "done":
            ledger.summary_due |= ledger.statuses.get(name) != rules.AFTER[standing]
            ledger.statuses[name] = rules.AFTER[standing]
            ledger.knocked_on = [other for other in ledger.knocked_on if other != name]
        self._advance(file)

    def _take_edits(self, file: StatusFile) -> bool:
        try:
            file.take_edits()
        except Invalid as fault:
            self._unreadable_since = self._unreadable_since or time.monotonic()
            if time.monotonic() - self._unreadable_since > _SAVING_S:
                text = f"{fault}\nNo task is dispatched until it is mended. Results are kept meanwhile."
                self._desk.alert(_ALERT, "The manifest's status file cannot be read", text)
            return False
        self._unreadable_since = None
        self._desk.clear(_ALERT)
        return True

    def _advance(self, file: StatusFile) -> None:
        """Raises `OSError` if the ledger cannot be saved, and the next tick then tries again."""
        assert self._settings
        manifest, flow, ledger = self._settings.manifest, self._settings.workflow, file.ledger
        assert manifest and flow
        self._stale = True
        readable = self._take_edits(file)
        ledger.statuses, ledger.knocked_on = rules.settle(manifest, ledger.statuses, ledger.knocked_on)
        finished = readable and self._working and self._dispatch(file, manifest, flow)
        if readable and ledger.summary_due and rules.has_ended(manifest, ledger.statuses):
            self._summarize(file, manifest)
        file.save()
        self._stale = not (self._send(file) and finished)

    def _dispatch(self, file: StatusFile, manifest: Manifest, flow: Workflow) -> bool:
        """False if a ready task was passed over because a copy of it is here, which may yet go away."""
        ledger, config = file.ledger, self._desk.settings.config
        limit = config.agent.wip_limit if config.is_manager else manifest.wip_limit or 1
        ready = [task for task in manifest.tasks if ledger.statuses[task.task_id] == "ready"]
        room = rules.room(manifest, ledger.statuses, ledger.resting, limit)
        here = self._here() if ready and room else set()
        for task in ready:
            name = task.task_id
            if not room:
                break
            if name in here:
                room -= 1
                continue
            ledger.summary_due = True
            self._desk.clear(f"spec {name}")  # a person asked for this try, and must hear if it fails too
            try:
                message = self._assignment(file, manifest, flow, task)
            except (OSError, Refused) as fault:
                ledger.statuses[name], self._bad_spec = "blocked", True
                advice = f'Mend its spec, {task.spec}, and set the task to "ready" in {file.path}.'
                self._desk.alert(f"spec {name}", f"{name} cannot be dispatched", f"{fault}\n{advice}", name)
                continue
            ledger.statuses[name], ledger.dispatches[name], room = "dispatched", message.id or "", room - 1
            ledger.unsent.append(message)
            log.info("task_dispatched", text=f"Dispatched {name} from the manifest.", task=name)
        ledger.statuses, ledger.knocked_on = rules.settle(manifest, ledger.statuses, ledger.knocked_on)
        return here.isdisjoint(task.task_id for task in ready)

    def _here(self) -> set[str]:
        """The tasks in this agent's hands or in its queue."""
        desk = self._desk
        me = desk.policy.agent
        queued = (
            delivery.message for delivery in (*desk.router.folder.listing(me), *desk.router.waiting(me, -1))
        )
        return {task_named(message) for message in queued if not mail.is_notice(message)} | {
            run.task.task_id for run in desk.live.runs if run.phase != "ended"
        }

    def _assignment(
        self, file: StatusFile, manifest: Manifest, flow: Workflow, task: ManifestTask
    ) -> Message:
        if not admission.is_task_id(task.task_id):
            raise Refused("Its taskId must be letters, digits, '.', '_' and '-' only.")
        spec, me = _read_spec(file.path.parent / task.spec), self._desk.policy.agent
        asked = Message(
            id=file.ledger.next_id(),
            date=clock.now(),
            sender=me,
            to=me,
            subject=line(task.description) or spec.subject,
            priority=spec.priority,
            body=spec.body if spec.subject in spec.body else f"# {spec.subject}\n\n{spec.body}".strip(),
            attachments=spec.attachments,
        )
        targets = {"targetBranch": manifest.target_branch, "targetDir": manifest.target_dir}
        context = {name: value for name, value in targets.items() if value}
        message = admission.starting(flow, task.task_id, asked, flow.initial_state, context)
        mail_format.render(message)  # refuses what is too large now, rather than when it is sent
        return message

    def _summarize(self, file: StatusFile, manifest: Manifest) -> None:
        ledger, policy = file.ledger, self._desk.policy
        subject, body = rules.summary(manifest, ledger.statuses, str(file.path))
        ledger.summary_due = False
        ledger.unsent.append(
            Message(
                id=ledger.next_id(),
                date=clock.now(),
                sender=policy.agent,
                to=policy.manager,
                subject=line(subject),
                kind="status",
                body=body,
            )
        )
        log.info("backlog_ended", text=subject, statuses=ledger.statuses)

    def _send(self, file: StatusFile) -> bool:
        """A kill between the send and the save sends it again, under the same id."""
        unsent = file.ledger.unsent
        while unsent:
            try:
                self._desk.router.send(unsent[0])
            except Unavailable:
                return False
            except Refused as refusal:
                log.warning("mail_refused", text=f"'{unsent[0].subject}' could not be sent: {refusal}")
            del unsent[0]
            file.save()
            self._desk.wake()
        return True


def task_named(message: Message) -> str:
    """The id that a queued task has, or would be given."""
    try:
        carried = mail.payload(message)
    except Refused:
        carried = None
    return carried.task_id if isinstance(carried, Assignment) else admission.task_id_for(message)


def _dispatches(router: Router) -> bool:
    """The manager does. In a team without one, it is the agent that owns the initial state."""
    settings = router.settings
    config, flow, roster = settings.config, settings.workflow, settings.roster
    if flow is None or config.is_manager:
        return flow is not None
    members = [*config.team_members, *(roster.agents if roster else [])]
    roles = {state.role for name, state in flow.states.items() if name not in flow.terminal_states}
    # The `manager` block does not count: it often names an inbox that only a person reads.
    roles |= {member.role for member in members}
    roles |= {presence.role for presence in router.presences().values()}
    if "manager" in roles or flow.states[flow.initial_state].role != config.agent.role:
        return False
    peers = {config.agent_id, *(member.address for member in members if member.role == config.agent.role)}
    return config.agent_id == (config.manager_id if config.manager_id in peers else min(peers))


def _read_spec(path: Path) -> Message:
    if not path.is_file():
        raise Refused(f"There is no file {path}.")
    with path.open("rb") as spec:
        return mail_format.parse(spec.read(MAX_MESSAGE_BYTES + 1), path.name, clock.now(), "NORMAL")[0]
