"""Chooses what the agent does next: start a step, take a task from the mail, or free the project folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from mailcrew.records.base import RANK
from mailcrew.records.config.root import Config
from mailcrew.records.message import Delivery
from mailcrew.records.run import Run
from mailcrew.records.steps import Step
from mailcrew.workflow import folder_use


@dataclass(frozen=True)
class Start:
    run: Run
    step: Step


@dataclass(frozen=True)
class MakeWay:
    run: Run


def choose(
    config: Config, runs: Sequence[Run], ready: Sequence[Start], offered: Delivery | None, *, paused: bool
) -> Start | MakeWay | Delivery | None:
    ready = sorted(ready, key=lambda start: _order(start.run))
    # A survey frees the folder and sends reports, so it comes first, even in a pause.
    for start in ready:
        run = start.run
        if start.step.kind == "survey" and (run.hold or run.cancelled or run.folder or not paused):
            return start
    if paused:
        return None

    waiting = [run for run in runs if run.delay and all(start.run is not run for start in ready)]
    if any(run.delay and run.delay.cause != "quota" for run in waiting):
        return None  # whatever came next would meet the same outage
    if any(run.delay and run.delay.cause != "quota" for run in runs):
        offered = None  # the run that met it finds out whether it is over
    # While a run waits for quota, only work of a higher priority may start.
    bar = min((RANK[run.priority] for run in waiting), default=len(RANK))

    occupant = next((run for run in runs if folder_use.occupies(run)), None)
    rivals: list[tuple[tuple[int, bool, datetime], Start | Delivery]] = [
        (_order(start.run), start) for start in ready if start.run is not occupant
    ]
    if offered and not _overloaded(config, runs, occupant):
        rivals.append(((RANK[offered.message.priority], True, offered.message.date), offered))
    order, rival = min(
        (pair for pair in rivals if pair[0][0] < bar), key=lambda pair: pair[0], default=(None, None)
    )
    if occupant is None:
        return rival
    own = next((start for start in ready if start.run is occupant), None)
    urgent = (
        order is not None and order[0] < RANK[occupant.priority] and (order[0] == RANK["HIGH"] or own is None)
    )
    isolated = config.workspace.isolation == "task"
    return MakeWay(occupant) if urgent and folder_use.can_make_way(occupant, isolated=isolated) else own


def _order(run: Run) -> tuple[int, bool, datetime]:
    """By priority; within it, what has been started; then the oldest."""
    return RANK[run.priority], run.folder is None, run.origin.date


def _overloaded(config: Config, runs: Sequence[Run], occupant: Run | None) -> bool:
    backpressure = config.agent.backpressure
    pending = sum(len(run.pending) for run in runs if not run.hold)
    return backpressure.enabled and occupant is not None and pending >= backpressure.max_pending_work_items
