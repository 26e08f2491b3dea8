"""Rehearses a workflow: a real daemon for each role, in one process, in a scratch folder."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mailcrew.daemon.assemble import open_daemon
from mailcrew.daemon.loop import Daemon
from mailcrew.ops import sending
from mailcrew.project import folders
from mailcrew.project.reporter import Reporter
from mailcrew.records.errors import MailcrewError, Refused
from mailcrew.records.gates import Verdict
from mailcrew.records.message import Order, PlannedItem
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import Ending, GitStepEnded, Judged, Planned, Step, Worked
from mailcrew.records.work import Finish, Output
from mailcrew.records.workflow import Command, Workflow
from mailcrew.settings.load import load
from mailcrew.steps import briefing
from mailcrew.steps.performer import Perform
from mailcrew.system import clock, durable
from mailcrew.system.git import git
from mailcrew.text import line
from mailcrew.workflow import templates
from mailcrew.workflow.step_results import wanted_outputs

_HOST = "rehearsal"
_PATIENCE_S = 30
_FORCED = Command(command="false # as --fail asked")
_GATES = {"gates": "completionGates", "evaluate": "exitEvaluation", "score": "score"}


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    flow: Workflow
    task: str
    folder: Path
    model: Mapping[str, Any] | None = None
    """Config keys that choose the model. None: a scripted stand-in, whose gates are assumed to pass."""
    base: Settings | None = None
    """The user's own settings, for instructions and template values."""
    repo: str | None = None
    fail: Sequence[str] = ()
    """A state fails on as many visits as it is named."""
    dry_run: bool = False
    side_effects: bool = False
    say: Callable[[str], None]

    def run(self) -> list[Run]:
        """The runs in order. The last has ended the task, or is held or waiting."""
        flow = self._adapted()
        roles = sorted(flow.working_roles)
        origin, left = self._origin(), Counter(self.fail)
        with ExitStack() as stack:
            daemons = [stack.enter_context(open_daemon(self._settings(flow, role, origin))) for role in roles]
            for daemon in daemons:
                daemon.perform = partial(self._perform, daemon, daemon.perform, left)
            first = flow.states[flow.initial_state].role
            task = sending.NewTask(subject=line(self.task, 60), body=self.task, workflow=True)
            sending.send(daemons[roles.index(first)].router.settings, task)
            runs: list[Run] = []
            progress_at = time.monotonic()
            while time.monotonic() - progress_at < _PATIENCE_S:
                before, runs = runs, self._round(daemons, left)
                if runs != before:
                    progress_at = time.monotonic()
                elif runs and not runs[-1].handed_to:
                    return runs
                else:
                    time.sleep(0.005)  # a hand-off is on its way
            raise MailcrewError("The rehearsal stands still: a hand-off did not arrive. Try --verbose.")

    def _round(self, daemons: list[Daemon], left: Counter[str]) -> list[Run]:
        runs = []
        for daemon in daemons:
            daemon.run(once=True)
            live, store = daemon.live, daemon.store
            for asking in (each for each in live if each.run.phase == "approval"):
                refuses = _take(left, asking.run.state)
                self.say(f"{asking.run.state}: {'rejected' if refuses else 'approved'} by the rehearsal")
                action = "reject" if refuses else "approve"
                order = Order(id=uuid.uuid4().hex, action=action, by="the rehearsal", at=clock.now())
                live.apply(asking, order)
            runs += [store.run(summary.id) for summary in store.history.runs()] + live.runs
        return sorted(runs, key=lambda run: len(run.task.history))

    def _perform(
        self,
        daemon: Daemon,
        really: Perform,
        left: Counter[str],
        flow: Workflow,
        run: Run,
        step: Step,
        to: Reporter,
    ) -> Ending:
        state, given = flow.states[run.state], templates.values(flow, run)
        if step.command and step.command.command == _FORCED.command:
            return Output(exit_code=int(_take(left, run.state)))
        skipped = self.dry_run or (step.side_effect and not self.side_effects)
        if step.command and skipped:
            return self._skip(run, step.command, given.fill(step.command.command))
        stand_in = self.dry_run or self.model is None
        if step.kind == "plan" and stand_in:
            if self.dry_run:
                self.say(f"{run.state}: would prompt:\n{briefing.task_text(flow, run, daemon.router)}\n")
            return Planned(run.given_items or [PlannedItem(title="Scripted work", content=self.task)])
        outputs = {name: f"<{name}>" for name in wanted_outputs(state)}
        if step.kind == "work" and state.review and (stand_in or skipped):
            if self.dry_run:
                self.say(f"{run.state}: would review the change. {given.fill(state.prompt)}".strip())
            said = "Scripted: nothing was reviewed."
            return Worked(
                Finish(status="done", verdict="approve", summary=said, outputs=outputs), change=run.change
            )
        if step.kind == "work" and (stand_in or skipped):
            if step.side_effect and not self.side_effects:
                self.say(f"{run.state}: skipped side effect: the model's work")
            elif not self.dry_run and not (state.permissions and state.permissions.write == "deny"):
                _leave_files(flow, run, folders.checkout_for(daemon.router.settings, run).folder)
            return Worked(Finish(status="done", summary="Scripted: no real work was done.", outputs=outputs))
        if step.kind in _GATES and stand_in:
            if self.dry_run and step.kind == "evaluate" and state.exit_evaluation:
                self.say(f"{run.state}: would ask: {given.fill(state.exit_evaluation.prompt)}")
            return Judged(
                [Verdict(gate=_GATES[step.kind], passed=True, score=1, reasons=["assumed, not checked"])]
            )
        return really(flow, run, step, to)

    def _skip(self, run: Run, command: Command, shown: str) -> Ending:
        """Say what would have run, and end as if it had succeeded."""
        verb = "would run the step" if command.uses else "would run"
        if command.uses:
            options = command.options.model_dump_json(exclude_unset=True).removeprefix("{}")
            shown = f"{command.uses} {options}".strip()
        self.say(f"{run.state}: {verb if self.dry_run else 'skipped side effect'}: {shown}")
        if command.uses:
            return GitStepEnded(run.change, run.editing)
        return Output(exit_code=0, stdout=f"<{command.capture_as}>")

    def _adapted(self) -> Workflow:
        """The workflow with the --fail states rigged, and no proof of tests if the model is scripted."""
        flow = self.flow.model_copy(deep=True)
        if self.model is None and not self.dry_run:
            for command in (command for state in flow.states.values() for command in state.commands):
                if command.uses == "verify":
                    command.options = command.options.model_copy(update={"proof": "off"})
        for name in set(self.fail):
            if name not in flow.working_states:
                choices = ", ".join(flow.working_states)
                raise Refused(f"--fail takes a state in which work is done: {choices}.")
            flow.states[name].on_entry_commands = [_FORCED, *flow.states[name].on_entry_commands]
        return flow

    def _origin(self) -> Path:
        """Always a copy, so that no push of a rehearsal reaches a real remote."""
        origin = self.folder / "origin.git"
        if self.repo:
            git(self.folder, "clone", "--bare", "--", self.repo, str(origin), timeout_ms=600_000)
            return origin
        git(self.folder, "init", "--bare", "--initial-branch=main", str(origin))
        tree = git(origin, "mktree", stdin=b"").strip()
        author = ("-c", "user.name=Rehearsal", "-c", "user.email=rehearsal@example.invalid")
        git(origin, "update-ref", "HEAD", git(origin, *author, "commit-tree", tree, "-m", "Start").strip())
        return origin

    def _settings(self, flow: Workflow, role: str, origin: Path) -> Settings:
        others = {state.role for state in flow.states.values() if state.role} - {role}
        config = {
            "agent": {"role": role, "hostname": _HOST, "minWorkItems": 1},
            "mailbox": {"repoPath": str(self.folder)},
            "manager": {"hostname": _HOST},
            "workspace": {"projectRepo": str(origin)},
            "teamMembers": [{"hostname": _HOST, "role": other} for other in sorted(others)],
            **(self.model if self.model and not self.dry_run else {"llm": {"provider": "scripted"}}),
        }
        path = self.folder / f"{_HOST}_{line(role).replace('/', '_')}" / "config.json"
        durable.write(path, json.dumps(config, indent=2))
        return replace(load(path), workflow=flow, values=self.base.values if self.base else {})


def _leave_files(flow: Workflow, run: Run, project: Path) -> None:
    """Write placeholder deliverables, so that later commands have something to commit."""
    state, given = flow.states[run.state], templates.values(flow, run)
    gates, target = state.completion_gates, state.score.target if state.score else None
    named = list(gates.deliverables) if gates and isinstance(gates.deliverables, list) else []
    named += [target.file] if target and not isinstance(target, str) else []
    for name in [name for name in map(given.fill, named) if "*" not in name] or ["rehearsal.txt"]:
        if (path := (project / name).resolve()).is_relative_to(project.resolve()) and not path.is_dir():
            durable.append(path, f"Rehearsed in {run.state}.\n")


def _take(left: Counter[str], state: str) -> bool:
    left[state] -= 1
    return left[state] >= 0
