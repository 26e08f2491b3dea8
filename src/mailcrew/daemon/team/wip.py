"""A manager's limit on work in progress. Slots are matched by message id and task id, never by subject."""

from typing import Final

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.records.agent_state import Outstanding
from mailcrew.records.message import Message
from mailcrew.records.run import Run
from mailcrew.records.steps import Step
from mailcrew.workflow import mail

NEEDS_A_PERSON: Final = ("held", "approval")
"""Such a task gives up its slot, or one question would stop the night."""


class WorkInProgress(SideJob):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def in_use(self) -> int:
        runs, outstanding = self._desk.live.runs, dict(self._desk.agent_state.outstanding)
        tasks = {task_id for task_id, out in outstanding.items() if out.standing not in NEEDS_A_PERSON}
        tasks |= {run.task.task_id for run in runs if _hands_out(run)}
        delegations = (sent for run in runs if run.phase != "ended" for sent in run.delegations)
        return len(tasks) + sum(
            not sent.ended and sent.standing not in NEEDS_A_PERSON for sent in delegations
        )

    def no_slot(self) -> str | None:
        config = self._desk.settings.config
        limit = config.agent.wip_limit
        return (
            f"the limit of {limit} on work in progress is reached"
            if config.is_manager and 0 < limit <= self.in_use()
            else None
        )

    def holds_back(self, run: Run, step: Step) -> str | None:
        if not run.policy.delegates or run.hold or run.cancelled or run.failure:
            return None
        if awaits_namesake(self._desk, run):
            return "an earlier task with the same id is still out"
        if run.plain:
            delegating = step.kind == "work" and not run.pending[0].begun and not run.delay
        else:
            delegating = run.folder is None and run.task.task_id not in self._desk.agent_state.outstanding
        return self.no_slot() if delegating else None

    def committed(self, run: Run) -> None:
        # Only while the hand-off is unsent: after that, the task's end may have been heard of already.
        if _hands_out(run) and run.handed_to:
            out = Outstanding(to=run.handed_to, sent_at=run.updated_at)
            self._desk.agent_state.outstanding[run.task.task_id] = out
            self._desk.save_agent_state()

    def heard(self, notice: Message) -> None:
        outstanding, task_id = self._desk.agent_state.outstanding, mail.task_of(notice)
        if task_id in outstanding and (standing := mail.standing(notice)):
            if standing in ("held", "waiting", "approval"):
                outstanding[task_id].standing = standing
            else:
                del outstanding[task_id]


def awaits_namesake(desk: Desk, run: Run) -> bool:
    """Two tasks with one id would share a slot and a branch, and the first report would end both."""
    out = desk.agent_state.outstanding.get(run.task.task_id)
    new = not run.plain and run.folder is None and run.phase != "ended" and len(run.task.history) <= 1
    return new and out is not None and out.standing not in NEEDS_A_PERSON


def _hands_out(run: Run) -> bool:
    return (
        run.policy.delegates
        and run.handed_to is not None
        and any(sent.kind == "workflow" for sent in run.outbox)
    )
