"""Hands a built-in git step what it needs."""

from pathlib import Path

from mailcrew.project import folders
from mailcrew.project.reporter import Reporter, masked
from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.project.snapshots.salvage import ref_name
from mailcrew.project.steps import merge
from mailcrew.project.steps.job import GitJob
from mailcrew.project.steps.perform import perform
from mailcrew.project.worktree import Worktree
from mailcrew.records.change import Change
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.steps import GitStepEnded, Ran, Remarked, Result
from mailcrew.records.stop import Stop
from mailcrew.records.workflow import Command, Workflow
from mailcrew.system import secrets
from mailcrew.system.shell import SystemShell


def git_step(
    settings: Settings,
    flow: Workflow,
    run: Run,
    command: Command,
    checkout: Checkout,
    shell: SystemShell,
    run_folder: Path,
    reporter: Reporter,
) -> GitStepEnded:
    def tell(result: Result) -> None:
        reporter.commit(
            Ran(secrets.mask(result.command), masked(result.output)) if isinstance(result, Ran) else result
        )

    # Also in the middle of a run: correcting the address is how a person ends a wait for the remote.
    if moved := folders.follow_project_repo(settings, checkout, reporter.stop):
        reporter.report(Remarked("work_salvaged", moved, True))
    if settings.config.workspace.project_repo and not (checkout.folder / ".git").exists():
        folders.set_up(settings, checkout, reporter.stop)
    return perform(
        GitJob(
            settings=settings,
            flow=flow,
            run=run,
            command=command,
            tree=Worktree(checkout, shell, reporter.stop, run.policy.role),
            salvage_name=ref_name(run.id, run.task.task_id),
            set_aside=run_folder / "set-aside",
            tell=tell,
            note=reporter.report,
            editing=run.editing,
            known=run.change and run.change.model_copy(deep=True),
        )
    )


def confirm_merge(run: Run, checkout: Checkout, shell: SystemShell) -> Change | None:
    return run.change and merge.confirm(Worktree(checkout, shell, Stop(), run.policy.role), run.change)
