"""A review state's one work item: what the reviewer is shown, and what becomes of its edits."""

from mailcrew.project import origin
from mailcrew.project.figures import describe
from mailcrew.project.snapshots.salvage import ref_name
from mailcrew.project.worktree import Worktree
from mailcrew.records.change import CANDIDATE, Change
from mailcrew.records.steps import Remarked, Worked
from mailcrew.records.work import Finish
from mailcrew.step_job import StepJob
from mailcrew.system import secrets
from mailcrew.system.resources import render
from mailcrew.text import fenced
from mailcrew.workflow.reports import evidence

_DIFF_BYTES = 60_000


class Reviewing:
    def __init__(self, job: StepJob) -> None:
        self._job = job
        self._tree = Worktree(job.checkout, job.shell, job.stop, job.run.policy.role)
        self._change = self._subject()

    def earlier_answer(self) -> Worked | None:
        """The same work is not reviewed twice: a model that is asked often enough approves anything."""
        change, state = self._change, self._job.run.state
        for review in reversed(change.reviews) if change else ():
            rejects = change and review.verdict == "reject" and review.tree == change.tree
            if change and review.state == state and (rejects or review.commit == change.commit):
                finish = Finish(status="done", summary=review.text, verdict=review.verdict)
                return Worked(finish, change=change)
        return None

    def brief(self) -> str:
        change, diff = self._change, ""
        if change and change.base and change.commit:
            diff = self._job.checkout.diff(change.base, change.commit, _DIFF_BYTES)
        return render(
            "steps/prompts/review.md",
            change=change,
            total=change and evidence.change_total(change),
            checks=change and evidence.check_lines(change),
            files=change and evidence.file_lines(change.files),
            summary=change and change.summary and fenced(change.summary),
            diff=fenced(secrets.mask_known(diff)),
            is_cut=len(diff.encode()) > _DIFF_BYTES,
        )

    def ended(self, finish: Finish) -> Worked:
        """The next step must find the commit that was reviewed, and nothing of the reviewer's."""
        job, before = self._job, self._job.run.baseline
        if before and before.head and job.checkout.snapshot() != before:
            job.checkout.salvage(ref_name(job.run.id, job.run.task.task_id))
            if before.branch:
                self._tree.git("update-ref", f"refs/heads/{before.branch}", before.head)
            job.checkout.restore(before)
            text = "The reviewer's changes to the files are discarded."
            job.remark(Remarked("review_edits_discarded", text))
        return Worked(finish, change=self._change)

    def _subject(self) -> Change | None:
        """Where shell commands do the git work, the change is what `HEAD` adds to the default branch."""
        job, tree = self._job, self._tree
        change = job.run.change
        if tree.repository.is_shadow:
            return None
        named = job.values.outside.get(CANDIDATE) or (change and change.commit)
        commit = tree.commit_id(named or (job.run.baseline and job.run.baseline.head) or "HEAD")
        if change is None:
            target = tree.git("symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD", check=False)
            url, branch = secrets.mask(origin.url(tree.folder)), tree.repository.head()[1]
            change = Change(repository=url, target=target.removeprefix("origin/"), branch=branch or "")
        change = change.model_copy(deep=True)
        base = change.base or tree.commit_id(f"refs/remotes/origin/{change.target}")
        if not (commit and base):
            return None
        describe(tree, change, commit, base)
        return change
