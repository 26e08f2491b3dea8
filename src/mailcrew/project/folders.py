"""The steps that look after the project folder: set it up, keep its work safe, and say what changed."""

from contextlib import suppress
from pathlib import Path

from mailcrew.project import origin
from mailcrew.project.instructions_file import write_instructions
from mailcrew.project.problems import names
from mailcrew.project.reporter import Reporter
from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.project.snapshots.salvage import ref_name
from mailcrew.records.agent_state import Summary
from mailcrew.records.errors import MailcrewError, Refused, Unavailable
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Halted, Marked, Prepared, Remarked, Seats, Surveyed
from mailcrew.records.stop import Stop
from mailcrew.records.work import Snapshot
from mailcrew.records.workflow import State
from mailcrew.store.formats import Damaged
from mailcrew.store.runs import Store
from mailcrew.system import durable
from mailcrew.system.git import GitError, git

MADE_BY_US = "folder-made-by-mailcrew"  # `agent reset` removes no project folder without this mark
_USED = "Other tasks have used the project folder meanwhile."


def checkout_for(settings: Settings, run: Run | None = None) -> Checkout:
    """A run stays in the folder in which it began, whatever the config says by now."""
    workspace = settings.config.workspace
    folder = workspace.project
    if run and run.folder:
        folder = workspace.path / run.folder
    elif run and workspace.isolation == "task":
        folder = workspace.path / "clones" / run.task.task_id
    return Checkout(folder, workspace.internal)


def set_up(settings: Settings, checkout: Checkout, stop: Stop) -> None:
    """Clone the project if that has not been done, and write the instructions. Raises `Unavailable`."""
    workspace = settings.config.workspace
    source = workspace.project_repo
    if not source and checkout.folder != workspace.project and (workspace.project / ".git").exists():
        source = git(workspace.project, "remote", "get-url", "origin", check=False).strip() or str(
            workspace.project
        )
    if checkout.folder == workspace.project and not checkout.folder.exists():
        durable.write(workspace.internal / MADE_BY_US, "")
    try:
        if source:
            checkout.clone(source, stop)
    except GitError as error:
        raise Unavailable("outage", f"The project cannot be cloned: {error}") from error
    checkout.folder.mkdir(parents=True, exist_ok=True)
    write_instructions(settings, checkout.folder)


def prepare(
    settings: Settings, state: State, run: Run, store: Store, reporter: Reporter
) -> Prepared | Halted:
    """Entry commands often reset and clean, so whatever exists only here is put under a ref first."""
    workspace, name = settings.config.workspace, ref_name(run.id, run.task.task_id)
    # A change of isolation must not part a task from the work of its earlier states.
    before = _last_here(run, store)
    checkout = checkout_for(settings, run)
    if before and before.folder:
        checkout = Checkout(workspace.path / before.folder, workspace.internal)
    salvaged = [follow_project_repo(settings, checkout, reporter.stop)]
    if (workspace.project_repo and not (checkout.folder / ".git").exists()) or not checkout.folder.exists():
        set_up(settings, checkout, reporter.stop)
    if _builds_on_folder(state, run) and before and (left := _displaced_work(run, before, store)):
        salvaged.append(checkout.salvage(name))
        if isinstance(moved := _restore(checkout, left), Halted):
            return moved
        salvaged.append(moved)
    if any(not command.uses for command in state.on_entry_commands):  # a built-in step salvages for itself
        salvaged.append(checkout.salvage(name))
    notes = _before_plain_work(checkout, reporter) if run.plain and workspace.project_repo else []
    said = "\n".join(dict.fromkeys(filter(None, salvaged)))
    return Prepared(_relative(checkout.folder, workspace.path), said or None, notes)


def follow_project_repo(settings: Settings, checkout: Checkout, stop: Stop) -> str | None:
    """Says where the old clone is, if it had to make room for another project's."""
    url = settings.config.workspace.project_repo
    if url and (old := origin.follow(checkout, url, stop)):
        return f"workspace.projectRepo is another project now. The old clone is kept as {old}"
    return None


def _before_plain_work(checkout: Checkout, reporter: Reporter) -> list[str]:
    """A plain task builds on what earlier ones left, so only a clean clone is updated."""
    try:
        if uncommitted := origin.uncommitted(checkout):
            return [f"Earlier tasks left uncommitted work here. Keep it: {names(uncommitted)}"]
        origin.catch_up(checkout, reporter.stop)
    except GitError as error:
        reporter.report(
            Remarked("update_failed", f"The clone could not be brought up to date: {error.said}", True)
        )
    return []


def _last_here(run: Run, store: Store) -> Summary | None:
    """The task's latest run on this agent, among those whose folder is still there."""
    if run.folder or not any(hop.agent == run.policy.agent for hop in run.task.hops):
        return None
    earlier = (past for past in store.history.runs(task=run.task.task_id) if not past.plain)
    return next((past for past in earlier if past.folder and (store.root / past.folder).is_dir()), None)


def _builds_on_folder(state: State, run: Run) -> bool:
    """Whether the state takes the files that it finds for the task's own."""
    works = not state.mechanical or state.uses("commit")
    return bool(state.approval or (run.change and works and not state.uses("checkout")))


def _displaced_work(run: Run, before: Summary, store: Store) -> Snapshot | None:
    """The folder as the task's last state left it, if other workflow runs have used it since."""
    settled = any(remark.text.startswith(_USED) for remark in run.remarks)  # by a person, after a conflict
    if settled or run.task.hops[-1].agent != run.policy.agent:
        return None
    since = before.ended_at
    others: list[Summary | Run] = [*store.history.runs(since=since)]
    for run_id in store.live():
        with suppress(Damaged):
            live = store.run(run_id)
            if live.created_at >= since or any(record.at >= since for record in live.commands):
                others.append(live)
    if not any(
        other.id != before.id and other.folder == before.folder and not other.plain for other in others
    ):
        return None
    left = store.run(before.id).parked
    return left if left and left.tree else None


def _restore(checkout: Checkout, snapshot: Snapshot) -> Halted | str | None:
    """Text says where another task's files have been moved."""
    try:
        return checkout.restore(snapshot)
    except Refused as conflict:
        return Halted("conflict", f"{_USED} {conflict}")


def baseline(checkout: Checkout) -> Marked:
    """A folder that git cannot read, such as a huge one, can still be worked in; the report says so."""
    try:
        return Marked(checkout.snapshot())
    except GitError as error:
        return Marked(None, problem=str(error))


def resume(run: Run, checkout: Checkout) -> Marked | Halted:
    """What a person changed meanwhile stays. What another workflow run did to the folder is undone."""
    if not (run.displaced and run.parked and run.parked.tree):
        return baseline(checkout)
    salvaged = checkout.salvage(ref_name(run.id, run.task.task_id))
    if isinstance(moved := _restore(checkout, run.parked), Halted):
        return moved
    return Marked(checkout.snapshot(), "\n".join(filter(None, (salvaged, moved))) or None)


def survey(run: Run, checkout: Checkout, team: dict[str, Seats]) -> Surveyed:
    """It never fails: a report must go out even if the folder is gone."""
    if not run.occupying:
        return Surveyed(team=team)
    snapshot: Snapshot | None = None
    try:
        snapshot = checkout.snapshot()
        if run.phase != "conclude" or run.failure or run.cancelled:
            checkout.keep(snapshot, ref_name(run.id, run.task.task_id))
        return Surveyed(snapshot, checkout.changes(run.baseline, snapshot) if run.baseline else (), team)
    except (MailcrewError, OSError) as error:
        return Surveyed(snapshot, team=team, problem=str(error))


def _relative(folder: Path, workspace: Path) -> str:
    """So that a workspace can be moved."""
    return str(folder.relative_to(workspace) if folder.is_relative_to(workspace) else folder)
