"""Fetches from and pushes to `origin`, outside the sandbox and with no hooks."""

from mailcrew.project import lfs
from mailcrew.project.problems import StepFailed
from mailcrew.project.worktree import GIT_TIMEOUT_MS, Worktree
from mailcrew.records.errors import Unavailable
from mailcrew.records.stop import Stop
from mailcrew.system.git import GitError, git

_TRACKING = "refs/remotes/origin"


class PushRefused(GitError):
    """The remote answered, and did not take the push."""


class Remote:
    def __init__(self, tree: Worktree, timeout_ms: int = GIT_TIMEOUT_MS) -> None:
        self._tree = tree
        self._timeout_ms = timeout_ms

    def url(self) -> str:
        return self._tree.git("config", "--get", "remote.origin.url", check=False)

    def fetch(self) -> None:
        """Raises `Unavailable`."""
        branches = f"+refs/heads/*:{_TRACKING}/*"
        self._reach("fetch", "-q", "--prune", "--no-recurse-submodules", "origin", branches)

    def tip(self, branch: str) -> str | None:
        """As of the last fetch."""
        return self._tree.commit_id(f"{_TRACKING}/{branch}")

    def target_tip(self, target: str) -> str:
        if tip := self.tip(target):
            return tip
        raise self._lacks(f"no branch {target!r}")

    def default_branch(self) -> str:
        """Call it after a fetch."""
        for row in self._reach("ls-remote", "--symref", "origin", "HEAD").splitlines():
            if row.startswith("ref: refs/heads/"):
                return row.removeprefix("ref: refs/heads/").partition("\t")[0]
        raise self._lacks("no default branch")

    def name_target(self, target: str) -> None:
        """Point `origin/HEAD` at the target, since models and people use that name for it."""
        self._tree.git("symbolic-ref", f"{_TRACKING}/HEAD", f"{_TRACKING}/{target}")

    def push(self, commit: str, branch: str, stop: Stop | None = None) -> None:
        """Never by force. Raises `PushRefused` or `Unavailable`."""
        upload = [("lfs", "push", "origin", commit)] if lfs.is_configured(self._tree) else []
        for args in [*upload, ("push", "-q", "--no-follow-tags", "origin", f"{commit}:refs/heads/{branch}")]:
            try:
                self._git(*args, stop=stop)
            except GitError:
                # git fails alike for an outage and a refusal. It is a refusal if the remote answers and a
                # second push fails too.
                self._reach("ls-remote", "origin", "HEAD", stop=stop)
                try:
                    self._git(*args, stop=stop)
                except GitError as error:
                    self._reach("ls-remote", "origin", "HEAD", stop=stop)
                    raise PushRefused(error.said) from error

    def delete(self, branch: str, expected: str) -> None:
        """Only while the branch is at `expected`. Raises `GitError`."""
        ref = f"refs/heads/{branch}"
        self._git("push", "-q", f"--force-with-lease={ref}:{expected}", "origin", f":{ref}")

    def _lacks(self, what: str) -> StepFailed:
        branches = self._tree.git("for-each-ref", "--count=10", "--format=%(refname:lstrip=3)", _TRACKING)
        if not (named := [name for name in branches.split() if name != "HEAD"]):
            return StepFailed("stop", f"The repository {self.url()} is empty. Push a first commit to it.")
        advice = f"Set targetBranch to one of its branches: {', '.join(named)}."
        return StepFailed("stop", f"The repository {self.url()} has {what}. {advice}")

    def _reach(self, *args: str, stop: Stop | None = None) -> str:
        try:
            return self._git(*args, stop=stop)
        except GitError as error:
            raise Unavailable(
                "outage", f"The repository {self.url()} cannot be reached: {error.said}"
            ) from error

    def _git(self, *args: str, stop: Stop | None = None) -> str:
        return git(self._tree.folder, *args, timeout_ms=self._timeout_ms, stop=stop or self._tree.stop)
