"""Performs one step, and turns whatever happens into an `Ending`."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import structlog

from mailcrew.llm.quota import Ledger
from mailcrew.records.errors import MailcrewError, ModelTimeout, OverBudget, Stopped, Unavailable
from mailcrew.records.protocols import Shell
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import (
    Deferred,
    Ending,
    Errored,
    Halted,
    Interrupted,
    Judged,
    Mailed,
    Ran,
    Result,
    Step,
    Surveyed,
)
from mailcrew.records.stop import Stop
from mailcrew.records.work import Output
from mailcrew.records.workflow import Workflow
from mailcrew.steps import folders
from mailcrew.steps.job import Job
from mailcrew.steps.plan import plan
from mailcrew.steps.team_tools import TeamTools
from mailcrew.steps.work import work
from mailcrew.store.runs import Store
from mailcrew.system import secrets
from mailcrew.system.shell import open_shell
from mailcrew.transports.post import Post
from mailcrew.workflow import templates
from mailcrew.workflow.commands import compose

if TYPE_CHECKING:
    from mailcrew.coders.backends import Backend

log = structlog.get_logger()

_RECENT_TASKS = 5
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class Line(Protocol):
    """A step's connection to the main thread."""

    stop: Stop

    def report(self, result: Result) -> None: ...

    def commit(self, result: Result) -> None:
        """Returns once the result is on disk, or the step has been stopped."""

    def current(self) -> Run: ...

    def no_slot(self) -> str | None:
        """Why a manager cannot delegate more right now."""


Perform = Callable[[Workflow, Run, Step, Line], Ending]


@dataclass
class Performer:
    settings: Callable[[], Settings]
    backend: Callable[[], "Backend"]
    store: Store
    post: Post
    ledger: Ledger

    def __post_init__(self) -> None:
        settings = self.settings()
        self._shells: dict[bool, Shell] = {
            confined: open_shell(settings.config, settings.path, confined=confined)
            for confined in (True, False)
        }

    def perform(self, flow: Workflow, run: Run, step: Step, line: Line) -> Ending:
        try:
            if step.kind == "survey":
                return self._survey(flow, run)
            line.stop.check()
            return self._perform(flow, run, step, line)
        except Stopped as stopped:
            return Interrupted(stopped.reason)
        except Unavailable as away:
            return Deferred(away.cause, secrets.mask(str(away)), away.until)
        except OverBudget as spent:
            return Halted("budget", str(spent))
        except MailcrewError as error:
            return Errored(secrets.mask(str(error)), isinstance(error, ModelTimeout))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                return Deferred("outage", f"The disk cannot be written to ({error}). Free some space.")
            log.exception("step_crashed", text=f"Unexpected error in {step.name}: {error!r}")
            return Errored(secrets.mask(f"Unexpected error: {error!r}. The log has the traceback."))

    def _survey(self, flow: Workflow, run: Run) -> Surveyed:
        states = flow.states.values()
        named = (
            action.params.get("role")
            for state in states
            for action in state.entry_actions + state.exit_actions
        )
        roles = {
            role for role in (*(state.role for state in states), *named) if role and isinstance(role, str)
        }
        try:
            team = self.post.seats(roles) if run.phase == "conclude" else {}
            return folders.survey(run, folders.checkout_for(self.settings(), run), team)
        except Exception as error:
            log.exception("step_crashed", text=f"Unexpected error in a survey: {error!r}")
            return Surveyed(problem=repr(error))

    def _perform(self, flow: Workflow, run: Run, step: Step, line: Line) -> Ending:
        settings = self.settings()
        checkout = folders.checkout_for(settings, run)
        match step.kind:
            case "prepare":
                return folders.prepare(settings, flow.states[run.state], run, self.store, line.stop)
            case "baseline":
                return folders.baseline(checkout)
            case "resume":
                return folders.resume(run, checkout)
            case "command":
                assert step.command
                script = compose(step.command.command, templates.values(flow, run))
                shell = self._shells[step.command.sandbox]
                return _masked(
                    shell.run(script, checkout.folder, line.stop, timeout_ms=step.command.timeout_ms)
                )
        job = Job(
            settings=settings,
            flow=flow,
            run=run,
            stop=line.stop,
            checkout=checkout,
            shell=self._shells[True],
            llm=self.backend().llm,
            meter=self.ledger.meter(run.task.task_id, run.priority, run.spent, line.report),
            transcript=self.store.transcript(run.id),
            ran=lambda command, output: line.commit(Ran(secrets.mask(command), _masked(output))),
        )
        return self._with_model(job, step, line)

    def _with_model(self, job: Job, step: Step, line: Line) -> Ending:
        # The gates are imported when a workflow first uses them.
        match step.kind:
            case "plan":
                remembers = job.settings.config.workspace.persist_context
                return plan(job, self.post, self.store.history.runs(limit=_RECENT_TASKS) if remembers else [])
            case "work":
                tools = TeamTools(
                    self.post, line.current, lambda message: line.commit(Mailed(message)), line.no_slot
                )
                coder, files = self.backend().coder, self.store.items
                return work(job, coder, self.post, files, tools.offered(), lambda: line.current().told)
            case "gates":
                from mailcrew.steps.gates.completion import check_completion

                return Judged(*check_completion(job))
            case "evaluate":
                from mailcrew.steps.gates.evaluation import evaluate

                return Judged([evaluate(job)])
            case _:
                from mailcrew.steps.gates.score import score

                return Judged([score(job)])


def _masked(output: Output) -> Output:
    return output.model_copy(
        update={"stdout": secrets.mask_known(output.stdout), "stderr": secrets.mask(output.stderr)}
    )
