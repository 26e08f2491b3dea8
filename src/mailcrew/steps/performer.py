"""Performs one step, and turns whatever happens into an `Ending`."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import structlog

from mailcrew.llm.quota.spending import Quota
from mailcrew.project import folders, origin
from mailcrew.project.git_locks import clear_stale_locks
from mailcrew.project.reporter import Reporter, masked
from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.records.errors import (
    Declined,
    MailcrewError,
    Misconfigured,
    ModelTimeout,
    OverBudget,
    Stopped,
    Unavailable,
)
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
    Step,
    Surveyed,
)
from mailcrew.records.workflow import Workflow
from mailcrew.step_job import StepJob
from mailcrew.steps.plan import plan
from mailcrew.steps.team_tools import TeamTools
from mailcrew.steps.work import work
from mailcrew.store.runs import Store
from mailcrew.system import secrets
from mailcrew.system.shell import SystemShell, open_shell
from mailcrew.transports.router import Router
from mailcrew.workflow import templates
from mailcrew.workflow.commands import compose

if TYPE_CHECKING:
    from mailcrew.coders.backends import Backend

log = structlog.get_logger()

_RECENT_TASKS = 5
_MAY_RUN_GIT = ("prepare", "resume", "command", "work")
_NO_PUSH = "/git push is refused, since the workflow pushes for you/"
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


Perform = Callable[[Workflow, Run, Step, Reporter], Ending]


@dataclass
class Performer:
    settings: Callable[[], Settings]
    backend: Callable[[], "Backend"]
    store: Store
    router: Router
    quota: Quota

    def __post_init__(self) -> None:
        settings = self.settings()
        self._shells = {
            confined: open_shell(settings.config, settings.path, confined=confined)
            for confined in (True, False)
        }

    def perform(self, flow: Workflow, run: Run, step: Step, reporter: Reporter) -> Ending:
        try:
            if step.kind == "survey":
                return self._survey(flow, run)
            reporter.stop.check()
            return self._perform(flow, run, step, reporter)
        except Stopped as stopped:
            return Interrupted(stopped.reason)
        except Unavailable as away:
            return Deferred(away.cause, secrets.mask(str(away)), away.until)
        except OverBudget as spent:
            return Halted("budget", str(spent))
        except Declined as declined:
            return Halted("declined", secrets.mask(str(declined)))
        except MailcrewError as error:
            return Errored(secrets.mask(str(error)), isinstance(error, ModelTimeout))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                return Deferred("outage", f"The disk cannot be written to ({error}). Free some space.")
            log.exception("step_crashed", text=f"Unexpected error in {step.name}: {error!r}")
            return Errored(secrets.mask(f"Unexpected error: {error!r}. The log has the traceback."))

    def _backend(self) -> "Backend":
        """A reload can bring settings that cannot be used, such as a key that is not set."""
        try:
            return self.backend()
        except Unavailable:
            raise
        except MailcrewError as error:
            raise Misconfigured(f"Check the config. {error}") from error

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
            team = self.router.seats(roles) if run.phase == "conclude" else {}
            checkout = folders.checkout_for(self.settings(), run)
            surveyed = folders.survey(run, checkout, team)
            if run.phase == "conclude" and run.change and run.change.merging:
                from mailcrew.steps.git_step import confirm_merge

                return replace(surveyed, change=confirm_merge(run, checkout, self._shell(flow)))
            return surveyed
        except Exception as error:
            log.exception("step_crashed", text=f"Unexpected error in a survey: {error!r}")
            return Surveyed(problem=repr(error))

    def _perform(self, flow: Workflow, run: Run, step: Step, reporter: Reporter) -> Ending:
        settings = self.settings()
        checkout = folders.checkout_for(settings, run)
        if step.kind in _MAY_RUN_GIT:
            clear_stale_locks(checkout.folder)
        match step.kind:
            case "prepare":
                return folders.prepare(settings, flow.states[run.state], run, self.store, reporter)
            case "baseline":
                return folders.baseline(checkout)
            case "resume":
                return folders.resume(run, checkout)
            case "command" if step.command and step.command.uses:
                from mailcrew.steps.git_step import git_step

                shell, kept = self._shell(flow), self.store.folder(run.id)
                return git_step(settings, flow, run, step.command, checkout, shell, kept, reporter)
            case "command":
                assert step.command
                script = compose(step.command.command, templates.values(flow, run))
                shell = self._shell(flow, confined=step.command.sandbox)
                return masked(
                    shell.run(script, checkout.folder, reporter.stop, timeout_ms=step.command.timeout_ms)
                )
        job = StepJob(
            settings=settings,
            flow=flow,
            run=run,
            stop=reporter.stop,
            checkout=checkout,
            shell=self._shell(flow) if step.kind != "work" else _for_model(self._shell(flow), flow, checkout),
            llm=self._backend().llm,
            meter=self.quota.meter(run.task.task_id, run.priority, run.spent, reporter.report),
            transcript=self.store.transcript(run.id),
            ran=lambda command, output: reporter.commit(Ran(secrets.mask(command), masked(output))),
            remark=reporter.report,
        )
        return self._with_model(job, step, reporter)

    def _shell(self, flow: Workflow, *, confined: bool = True) -> SystemShell:
        """Set-up installs into the checkout, so its tools come first wherever a workflow runs set-up."""
        shell = self._shells[confined]
        if flow.uses() and (confined or self._shells[True].sandbox is None):
            return replace(shell, environment=replace(shell.environment, own_tools=True))
        return shell

    def _with_model(self, job: StepJob, step: Step, reporter: Reporter) -> Ending:
        # The gates are imported when a workflow first uses them.
        match step.kind:
            case "plan":
                remembers = job.settings.config.workspace.persist_context
                return plan(
                    job, self.router, self.store.history.runs(limit=_RECENT_TASKS) if remembers else []
                )
            case "work":
                tools = TeamTools(
                    self.router,
                    reporter.current,
                    lambda message: reporter.commit(Mailed(message)),
                    reporter.no_slot,
                )
                coder, files = self._backend().coder, self.store.items
                return work(job, coder, self.router, files, tools.offered(), lambda: reporter.current().told)
            case "gates":
                from mailcrew.gates.completion import check_completion

                return Judged(*check_completion(job))
            case "evaluate":
                from mailcrew.gates.evaluation import evaluate

                return Judged([evaluate(job)])
            case _:
                from mailcrew.gates.score import score

                return Judged([score(job)])


def _for_model(shell: SystemShell, flow: Workflow, checkout: Checkout) -> SystemShell:
    """The policy refuses a plain `git push`. This stops one inside a script, which the policy cannot see."""
    url = origin.url(checkout.folder) if flow.uses("push", "merge") else ""
    if not url:
        return shell
    settings = {f"url.{_NO_PUSH}.pushInsteadOf": url}
    return replace(shell, environment=replace(shell.environment, git_settings=settings))
