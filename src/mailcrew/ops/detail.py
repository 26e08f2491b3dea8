"""One task in full: its runs on every agent, their diffs and their transcripts."""

from contextlib import suppress
from datetime import UTC, datetime

from mailcrew.ops import patches, rows, tasks
from mailcrew.ops.survey import GLANCE, Site, Survey, surveying
from mailcrew.ops.views import Conversation, Detail, Patch, Task, Visit, WorkItem, masked
from mailcrew.records.change import Change
from mailcrew.records.errors import Refused
from mailcrew.records.message import Assignment, Delivery, Hop, Notice, OutOfBand
from mailcrew.records.run import Remark, Run
from mailcrew.records.settings import Settings
from mailcrew.records.usage import Usage
from mailcrew.workflow import mail
from mailcrew.workflow.reports import evidence

_MOST_RUNS = 200


def show(settings: Settings, name: str, *, team: bool = False) -> Detail:
    with surveying(settings) as survey:
        task = tasks.find(survey, name, team=team)[0]
        runs = runs_of(survey, task)
        detail = Detail(task=task, change=change_of(survey, task, runs))
        detail.uncommitted = patches.uncommitted_files(runs, detail.change) if detail.change else []
        hops = runs[-1][1].task.hops if runs else []
        if runs:
            site, last = runs[-1]
            detail.prompt = last.prompt
            if (site.id, last.id) == (task.agent, task.run):
                detail.task = rows.of_run(survey, site, last)
                detail.report = last.report if last.outcome or detail.task.answers else ""
        if task.status == "queued":
            message = delivery_of(survey, task).message
            detail.prompt, hops = message.body, []
            with suppress(Refused):
                match mail.payload(message):
                    case Assignment() as carried:
                        detail.prompt, hops = carried.task_prompt, carried.task_state.hops
                    case OutOfBand() as carried:
                        detail.prompt = f"{carried.reason}\n\n{carried.content}"
        elif notice := notice_of(survey, task):
            detail.report = notice.body
    detail.visits = _visits(runs, hops)
    return masked(detail)


def diff(settings: Settings, name: str, *, team: bool = False, limit: int = 1_000_000) -> list[Patch]:
    """The task's change, and work that is not in it yet; without a change, what each run here did.

    Each patch has about `limit` bytes at most.
    """
    with surveying(settings) as survey:
        task = tasks.find(survey, name, team=team)[0]
        runs = runs_of(survey, task)
        if change := change_of(survey, task, runs):
            found = [
                patches.of_change(survey, task, runs, change, limit),
                patches.uncommitted(runs, change, limit),
            ]
        else:
            found = [patches.of_run(site, run, limit) for site, run in runs if run.changes]
    return [masked(patch) for patch in found if patch]


def transcript(settings: Settings, name: str, *, team: bool = False) -> list[Conversation]:
    """Every model turn of each run on this machine."""
    with surveying(settings) as survey:
        runs = runs_of(survey, tasks.find(survey, name, team=team)[0])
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


def notice_of(survey: Survey, task: Task) -> Notice | None:
    """The report behind the row of a task on another machine."""
    if task.run or task.status == "queued":
        return None
    told = survey.notices(task.id, limit=GLANCE) or survey.notices(task.id)
    return next((each for each in reversed(told) if each.standing == task.status), None)


def change_of(survey: Survey, task: Task, runs: list[tuple[Site, Run]]) -> Change | None:
    """The latest that this machine knows of: in a queued hand-off, a terminal notice or a run."""
    if task.status == "queued":
        carried = rows.assignment_in(delivery_of(survey, task).message)
        return carried.task_state.change if carried else None
    if (notice := notice_of(survey, task)) and notice.change:
        return notice.change
    return next((run.change for _, run in reversed(runs) if run.change), None)


def runs_of(survey: Survey, task: Task) -> list[tuple[Site, Run]]:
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
    if own is None and task.request:
        found = [(site, run) for site, run in found if mail.requester(run)[1] == task.request]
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
    files, commit, figures = run.changes, run.commit, evidence.total(run.changes)
    if change := run.change:
        made = change.commit != (run.task.change.commit if run.task.change else None)
        files, commit, figures = change.files if made else [], change.commit, evidence.change_total(change)
    return Visit(
        agent=site.id,
        run=run.id,
        state=run.named_state,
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
        files=files,
        changes=figures if files else "",
        commit=commit,
        rescue=patches.rescue(site, run),
        usage=run.usage,
    )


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


def _conversation(site: Site, run: Run, offset: int) -> Conversation:
    entries, offset = site.store.transcript(run.id).since(offset)
    for entry in entries:
        entry.marks, entry.turn.echo = {}, {}
        for call in entry.turn.calls:
            call.echo = {}
    state = run.named_state
    return masked(Conversation(agent=site.id, run=run.id, state=state, entries=entries, offset=offset))
