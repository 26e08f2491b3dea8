"""What a step has to work with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.records.change import FileChange
from mailcrew.records.chat import Entry, Purpose, Request, Turn
from mailcrew.records.errors import ModelError
from mailcrew.records.protocols import LLM, Meter, Transcript
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Remarked
from mailcrew.records.stop import Stop
from mailcrew.records.work import Output, recording_a_stop
from mailcrew.records.workflow import State, Workflow
from mailcrew.system import clock
from mailcrew.system.shell import SystemShell
from mailcrew.workflow import templates
from mailcrew.workflow.commands import compose, shown
from mailcrew.workflow.reports.evidence import merged


@dataclass(frozen=True, kw_only=True)
class StepJob:
    """One step of one run. It runs off the main thread, on a copy of the run that it never changes."""

    settings: Settings
    flow: Workflow
    run: Run
    stop: Stop
    checkout: Checkout
    shell: SystemShell
    llm: LLM
    meter: Meter
    transcript: Transcript
    ran: Callable[[str, Output], object]
    """Takes each command that was run along the way, for the report."""
    remark: Callable[[Remarked], object] = lambda remark: None

    @property
    def state(self) -> State:
        return self.flow.states[self.run.state]

    @property
    def cwd(self) -> Path:
        return self.checkout.folder

    @property
    def values(self) -> templates.Values:
        return templates.values(self.flow, self.run)

    def ask(self, purpose: Purpose, turns: list[Turn], schema: dict[str, Any] | None = None) -> str:
        """One metered model call without tools. Raises what `LLM.complete` raises."""
        config = self.settings.config
        chosen = config.llm.models.plan if purpose == "plan" else config.llm.models.judge
        request = Request(
            purpose=purpose,
            turns=turns,
            answer_schema=schema,
            model=self.meter.approve(chosen or self.state.model),
            timeout_ms=config.agent.sdk_timeout_ms,
            charge=self.meter.charge,
        )
        reply = self.llm.complete(request, self.stop)
        self.meter.charge(reply.model, reply.usage)
        self.transcript.append(
            *(Entry(at=clock.now(), purpose=purpose, turn=turn) for turn in (turns[-1], reply.turn))
        )
        reply.raise_if_refused()
        if reply.ending != "complete":
            raise ModelError("The model's reply was cut off.")
        return reply.turn.text

    def command(self, template: str, timeout_ms: int) -> Output:
        """Run a gate's command. Raises `Refused` if a value cannot reach it as data."""
        script, command = compose(template, self.values), shown(template, self.values)
        with recording_a_stop(command, self.ran):
            output = self.shell.run(script, self.cwd, self.stop, timeout_ms=timeout_ms)
        self.ran(command, output)
        return output

    def changes(self) -> list[FileChange]:
        """What this run has changed so far, committed or not."""
        if self.run.baseline is None:
            return self.run.changes
        since = self.checkout.changes(self.run.baseline.tree, self.checkout.snapshot().tree)
        return merged(self.run.changes, since)
