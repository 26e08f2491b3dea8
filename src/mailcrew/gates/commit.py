"""Which files the workflow's next commit will not hold, and so cannot count as delivered."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath

from mailcrew.gates import reading
from mailcrew.gates.changes import WorkChanges
from mailcrew.gates.git_commands import commits_everything
from mailcrew.project.unwanted import unwanted
from mailcrew.step_job import StepJob


class NextCommit:
    def __init__(self, job: StepJob, work_changes: WorkChanges) -> None:
        self._job, self._work_changes = job, work_changes

    def omits(self, names: Sequence[str]) -> dict[str, str]:
        """For each such file, why and what to do. Nothing in a workflow that does not commit."""
        if not (names and self._is_made):
            return {}
        cwd = self._job.cwd
        paths = {name: str(reading.inside(cwd, name).relative_to(cwd.resolve())) for name in names}
        left_out = self._left_out([path for path in paths.values() if path not in self._tracked])
        reasons = {name: self._why(path, left_out) for name, path in paths.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    def _why(self, path: str, left_out: dict[str, tuple[str, str]]) -> str | None:
        for folder in PurePosixPath(path).parents[:-1]:
            is_own = (self._job.cwd / folder / ".git").exists() and path not in self._tracked
            if is_own or str(folder) in self._unignored:
                return f"{folder} is a submodule or a repository of its own. Put the file outside it"
        if path in left_out:
            name, reason = left_out[path]
            return (
                f"commits leave out {name} ({reason}). Put the file elsewhere, or finish as blocked and ask "
                "for an entry in `allow` of the workflow's commit step"
            )
        if path not in self._unignored:
            return "git ignores it. Add it with `git add -f`, or change the ignore rule"
        return None

    def _left_out(self, new: list[str]) -> dict[str, tuple[str, str]]:
        job = self._job
        if not job.flow.uses("commit"):
            return {}
        states = [job.state] if job.state.uses("commit") else job.flow.states.values()
        steps = [command for state in states for command in state.commands if command.uses == "commit"]
        allow = [job.values.fill(text) for step in steps for text in step.options.allow]
        return unwanted(job.cwd, new, allow)

    @cached_property
    def _is_made(self) -> bool:
        job = self._job
        return (job.cwd / ".git").exists() and (job.flow.uses("commit") or commits_everything(job))

    @cached_property
    def _unignored(self) -> set[str]:
        """The files that git sees now, and the submodules."""
        return set(self._job.checkout.repository().entries(self._work_changes.now.tree))

    @cached_property
    def _tracked(self) -> set[str]:
        """The files that were in the repository before the work."""
        run = self._job.run
        start = run.editing.start if run.editing else (run.baseline or self._work_changes.now).head
        base = run.change.base if run.editing and run.change else None
        repository = self._job.checkout.repository()
        return {path for commit in {start, base} if commit for path in repository.entries(commit)}
