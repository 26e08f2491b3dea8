"""The `push` step: the remote's branch gets the task's commit, and loses nobody else's."""

from mailcrew.project.problems import StepFailed, short
from mailcrew.project.steps.job import GitJob
from mailcrew.project.steps.verify import take_in, verify_commit
from mailcrew.records.change import Change
from mailcrew.records.errors import Unavailable

_TRIES = 3


def push(job: GitJob) -> None:
    commit, change = job.take_candidate(), job.change
    for _ in range(_TRIES):
        refusal = job.remote.push(commit, change.branch)
        job.fetch()
        theirs = job.remote.tip(change.branch)
        if theirs == commit:
            change.pushed = commit
            job.say("pushed", f"Pushed {short(commit)} to {change.branch}.")
            return
        if theirs is None or job.tree.contains(commit, theirs):
            raise not_pushed(change, change.branch, refusal)
        # Somebody else has pushed to the branch. What is delivered has to be what was checked.
        was_verified = bool(change.checks)
        assert change.base
        commit = take_in(job, commit, change.branch, theirs, change.base)
        if was_verified:
            verify_commit(job, commit, may_update=False)
    raise Unavailable("backoff", f"Others keep pushing to {change.branch}.")


def not_pushed(change: Change, branch: str, refusal: str, more: str = "") -> StepFailed:
    problem = "refused the push to" if refusal else "took the push, but does not show it on"
    return StepFailed("stop", f"{change.repository} {problem} {branch}. {more}".strip(), refusal)
