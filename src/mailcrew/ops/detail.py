"""One task in full: its runs on every agent, their diffs and their transcripts."""

from contextlib import suppress
from datetime import UTC, datetime

from mailcrew.daemon.upkeep.clone import BUNDLE, rescue_command
from mailcrew.daemon.upkeep.sweep import PATCH
from mailcrew.ops import rows, tasks
from mailcrew.ops.survey import GLANCE, Site, Survey, surveying
from mailcrew.ops.views import Conversation, Detail, Patch, Task, Visit, WorkItem, masked
from mailcrew.records.message import Delivery, Hop
from mailcrew.records.run import Remark, Run
from mailcrew.records.settings import Settings
from mailcrew.records.usage import Usage
from mailcrew.system.checkout import Checkout
from mailcrew.system.git import GitError
from mailcrew.workflow import evidence
from mailcrew.workflow.text import cut

_MOST_RUNS = 200


def show(settings: Settings, name: str, *, team: bool = False) -> Detail:
    with surveying(settings) as survey:
        task = tasks.find(survey, name, team=team)[0]
        runs = _runs(survey, task)
        detail = Detail(task=task)
        hops = runs[-1][1].task.hops if runs else []
        if runs:
            site, last = runs[-1]
            detail.prompt = last.prompt
            if (site.id, last.id) == (task.agent, task.run):
                detail.task = rows.of_run(survey, site, last)
                detail.report = last.report if last.outcome or detail.task.answers else ""
        if task.status == "queued":
            message = delivery_of(survey, task).message
            carried = rows.assignment_in(message)
            detail.prompt = carried.task_prompt if carried else message.body
            hops = carried.task_state.hops if carried else []
        elif task.run is None:
            told = survey.notices(task.id, limit=GLANCE)
            told = told or survey.notices(task.id)
            detail.report = next((each.body for each in reversed(told) if each.standing == task.status), "")
    detail.visits = _visits(runs, hops)
    return masked(detail)


def diff(settings: Settings, name: str, *, team: bool = False, limit: int = 1_000_000) -> list[Patch]:
    """A patch for each run on this machine that changed files, each of about `limit` bytes at most."""
    with surveying(settings) as survey:
        runs = _runs(survey, tasks.find(survey, name, team=team)[0])
    return [masked(_patch(site, run, limit)) for site, run in runs if run.changes]


def transcript(settings: Settings, name: str, *, team: bool = False) -> list[Conversation]:
    """Every model turn of each run on this machine."""
    with surveying(settings) as survey:
        runs = _runs(survey, tasks.find(survey, name, team=team)[0])
    return [_conversation(site, run, 0) for site, run in runs]


def turns(settings: Settings, agent: str, run_id: str, offset: int = 0) -> Conversation:
    """For following one run: its turns after `offset`. Raises `NoSuchTask`."""
    with surveying(settings) as survey:
        site = survey.sites.get(agent)
        if not (site and run_id.isascii() and run_id.isdigit() and (run := site.run(run_id))):
            raise tasks.NoSuchTask(f"There is no run {run_id[:20]!r} of {agent[:200]!r} on this machine.")
    return _conversation(site, run, offset)


def delivery_of(survey: Survey, task: Task) -> Delivery:
    """The message behind a queued row."""
    name = task.reference.partition("/")[2]
    both = (delivery for limit in (GLANCE, -1) for delivery in survey.queue(task.agent, limit))
    return next(delivery for delivery in both if delivery.name.rpartition("/")[2] == name)


def _runs(survey: Survey, task: Task) -> list[tuple[Site, Run]]:
    """Oldest first. An id can be used again, so runs belong together only if their task began together."""
    home = survey.sites.get(task.agent)
    own = home.run(task.run) if home and task.run else None
    if home and own and own.plain and not own.task.history:  # a refused hand-off is plain, and has a past
        return [(home, own)]
    if task.status == "queued" and task.state is None:
        return []
    found = []
    for site in survey.sites.values():
        ended = (site.run(summary.id) for summary in site.ended(task.id, limit=_MOST_RUNS))
        runs = (run for run in (*site.live, *ended) if run and run.task.task_id == task.id)
        found += [(site, run) for run in runs if not run.plain or run.task.history]
    found.sort(key=lambda pair: (len(pair[1].task.history), not pair[1].forward, pair[1].created_at))
    anchor = own or max((run for _, run in found), key=lambda run: run.created_at, default=None)
    return [(site, run) for site, run in found if anchor and run.task.created_at == anchor.task.created_at]


def _visits(runs: list[tuple[Site, Run]], hops: list[Hop]) -> list[Visit]:
    """The run that began with n hops behind it is the one that added the next."""
    by_place = {place: [_travelled(hop)] for place, hop in enumerate(hops) if hop.from_state != "__init__"}
    worked = [(len(run.task.hops), _visit(site, run)) for site, run in runs if not run.forward]
    for place in {place for place, _ in worked}:
        by_place[place] = [visit for at, visit in worked if at == place]
    return [visit for place in sorted(by_place) for visit in by_place[place]]


def _visit(site: Site, run: Run) -> Visit:
    result = "cancelled" if run.cancelled else "failure" if run.failure else "success"
    return Visit(
        agent=site.id,
        run=run.id,
        state=None if run.plain else run.state,
        result=result if run.phase == "ended" else None,
        next_state=None if run.plain else run.next_state,
        reason=run.reason or (run.failure.reason if run.failure else ""),
        started_at=run.created_at,
        ended_at=run.ended_at,
        active_ms=run.active_ms,
        timeline=run.remarks,
        items=[WorkItem.model_validate(item.model_dump()) for item in run.items],
        commands=run.commands,
        verdicts=run.verdicts,
        decision=run.decision,
        files=run.changes,
        changes=evidence.total(run.changes) if run.changes else "",
        commit=run.commit,
        rescue=_rescue(site, run),
        usage=run.usage,
    )


def _rescue(site: Site, run: Run) -> str | None:
    bundle = site.store.folder(run.id) / BUNDLE
    return rescue_command(bundle, run.task.task_id) if bundle.exists() else None


def _travelled(hop: Hop) -> Visit:
    visit = Visit(
        agent=hop.agent or hop.role,
        state=hop.from_state,
        result="success" if hop.result == "success" else "failure",
        next_state=hop.to_state,
        reason=hop.reason or "",
        changes=hop.changes or "",
        commit=hop.commit,
        usage=hop.usage or Usage(),
    )
    with suppress(ValueError):  # the history is mail, and may hold anything
        visit.ended_at = at = datetime.fromisoformat(hop.timestamp).astimezone(UTC)
        visit.timeline = [Remark(at=at, event="remark", text=text) for text in hop.remarks or ()]
    return visit


def _patch(site: Site, run: Run, limit: int) -> Patch:
    patch = Patch(agent=site.id, run=run.id, state=None if run.plain else run.state)
    folder = site.store.root / (run.folder or "")
    if (kept := site.store.folder(run.id) / PATCH).exists():
        patch.text = cut(kept.read_text(errors="replace"), limit)
        return patch
    if not (run.folder and folder.is_dir()):
        patch.problem = f"Its project folder, {folder}, is gone."
        if rescue := _rescue(site, run):
            patch.problem += f" To get its work back: {rescue}"
        return patch
    checkout = Checkout(folder, site.store.internal)
    try:
        patch.text = "".join(checkout.diff(*span, limit // len(run.spans)) for span in run.spans)
    except GitError:
        patch.problem = "Git no longer has the snapshots of this run."
    return patch


def _conversation(site: Site, run: Run, offset: int) -> Conversation:
    entries, offset = site.store.transcript(run.id).since(offset)
    for entry in entries:
        entry.marks, entry.turn.echo = {}, {}
        for call in entry.turn.calls:
            call.echo = {}
    state = None if run.plain else run.state
    return masked(Conversation(agent=site.id, run=run.id, state=state, entries=entries, offset=offset))
