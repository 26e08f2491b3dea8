"""A manager's limit on work in progress."""

from collections.abc import Callable
from dataclasses import dataclass

from mailcrew.records.protocols import SideJob
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Step
from mailcrew.tasks.ledger import Ledger


@dataclass
class Slots(SideJob):
    ledger: Ledger
    settings: Callable[[], Settings]

    def no_slot(self) -> str | None:
        config = self.settings().config
        limit = config.agent.wip_limit
        full = config.is_manager and 0 < limit <= self.ledger.slots_in_use()
        return f"the limit of {limit} on work in progress is reached" if full else None

    def holds_back(self, run: Run, step: Step) -> str | None:
        if not run.policy.delegates or run.hold or run.cancelled or run.failure:
            return None
        if awaits_namesake(self.ledger, run):
            return "an earlier task with the same id is still out"
        if run.plain:
            delegating = step.kind == "work" and not run.pending[0].begun and not run.delay
        else:
            delegating = run.folder is None and run.task.task_id not in self.ledger.away()
        return self.no_slot() if delegating else None


def awaits_namesake(ledger: Ledger, run: Run) -> bool:
    """Two tasks with one id would share a slot and a branch, and the first report would end both."""
    new = not run.plain and run.folder is None and run.phase != "ended" and len(run.task.history) <= 1
    earlier = ledger.away().get(run.task.task_id) if new and run.policy.delegates else None
    return earlier is not None and not earlier.needs_a_person
