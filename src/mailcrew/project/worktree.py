"""Runs git in one checkout. Commands that may run the project's hooks or filters go through the sandbox."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pydantic import Field

from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.project.snapshots.repository import Repository, nul_separated, pattern_for
from mailcrew.records.base import Record
from mailcrew.records.stop import Stop
from mailcrew.records.work import Output
from mailcrew.store import formats
from mailcrew.system import durable
from mailcrew.system.git import GitError, git
from mailcrew.system.shell import SystemShell

SUBMODULE = "160000"
GIT_TIMEOUT_MS = 600_000
_BEGIN, _END = b"# mailcrew: set up, copied in or left out", b"# mailcrew: end"
# Without the last two, a model could make git show one commit in place of another.
_VARIABLES = "GIT_EDITOR=true GIT_LITERAL_PATHSPECS=1 GIT_LFS_SKIP_SMUDGE=1 GIT_NO_REPLACE_OBJECTS=1"


class Memo(Record):
    """What we remember about a checkout between steps."""

    installed: list[str] = Field(default_factory=list)
    """Untracked files and folders that set-up or `copyFiles` put there."""
    adjusted: dict[str, str] = Field(default_factory=dict)
    """Tracked files that set-up or `copyFiles` changed, each with a digest of the new content."""
    ignored: list[str] = Field(default_factory=list)
    """What git ignored when the work began."""
    task: str = ""
    """The task that the folder was last set up for."""
    task_since_ns: int = 0
    """When that task got the folder, after set-up."""
    dependencies: str = ""
    """A digest of the files that said what to install."""
    submodules: dict[str, str] = Field(default_factory=dict)
    """Digests of the files that configure the submodules, as our own git left them."""


@dataclass
class Worktree:
    checkout: Checkout
    shell: SystemShell
    stop: Stop
    role: str
    """The author of commits where git knows no user."""

    def __post_init__(self) -> None:
        self.folder = self.checkout.folder
        self._repository: Repository | None = None
        self.entries = cache(lambda commit: self.repository.entries(commit))

    @property
    def repository(self) -> Repository:
        if self._repository is None:
            self._repository = Repository(self.folder.absolute(), self.checkout.scratch / "shadow.git")
        return self._repository

    @cached_property
    def memo(self) -> Memo:
        with suppress(formats.Damaged):  # without it, more is set aside and installed again
            return formats.read(Memo, self.checkout.scratch / "memo.json")
        return Memo()

    def save_memo(self) -> None:
        durable.swap(self.checkout.scratch / "memo.json", self.memo.model_dump_json())

    # Outside the sandbox, with no program of the project's.

    def git(self, *args: str, check: bool = True) -> str:
        self.stop.check()
        return self.repository.git(*args, check=check)

    def paths(self, *args: str) -> list[str]:
        """The names that a git command with `-z` lists."""
        return self.repository.names(*args)

    def commit_id(self, name: str) -> str | None:
        """The commit that a name resolves to. It is safe with a name that comes from mail."""
        verified = ("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return self.git(*verified, check=False) or None

    def head(self) -> str | None:
        return self.repository.head()[0]

    def tree(self, commit: str) -> str:
        return self.repository.tree_of(commit)

    def merge_base(self, one: str, other: str) -> str | None:
        return one if one == other else self.git("merge-base", one, other, check=False) or None

    def contains(self, tip: str, commit: str) -> bool:
        return self.merge_base(tip, commit) == commit

    def untracked(self, *options: str) -> list[str]:
        """With `--directory`, a folder that holds nothing tracked is one name, which ends in a slash."""
        return self.paths("ls-files", "-z", "--others", "--no-empty-directory", *options)

    def ignored(self) -> list[str]:
        return self.untracked("--directory", "--exclude-standard", "--ignored")

    def unmerged(self) -> list[str]:
        return self.repository.unmerged()

    def hide(self, paths: Iterable[str]) -> None:
        """Have git ignore these paths, in place of those of the last call."""
        file = self.repository.common / "info" / "exclude"
        if file.is_symlink() or file.parent.is_symlink():
            raise GitError(f"{file} is a link, so it cannot be written safely. Remove the link.")
        old = file.read_bytes() if file.is_file() else b""
        others = re.sub(re.escape(_BEGIN) + rb"\n.*?" + re.escape(_END) + rb"\n", b"", old, flags=re.DOTALL)
        patterns = [os.fsencode(pattern_for(path)) for path in paths]
        new = b"\n".join([*others.splitlines(), _BEGIN, *patterns, _END, b""]) if patterns else others
        if new != old:
            durable.swap(file, new)

    # Inside the sandbox.

    def run(self, script: str, timeout_ms: int, *, shell: SystemShell | None = None) -> Output:
        self._repository = None  # the command may change git's config
        return (shell or self.shell).run(script, self.folder, self.stop, timeout_ms=timeout_ms)

    def confined(self, *args: str, check: bool = True) -> Output:
        """A git command that may run the project's filters and merge drivers, but no hook."""
        quiet = ("-c", "core.hooksPath=/dev/null", "-c", "submodule.recurse=false")
        output = self.run(f"{_VARIABLES} {self.script(*quiet, *args)}", GIT_TIMEOUT_MS)
        if check and not output.ok:
            raise GitError(f"`git {args[0]}` failed in {self.folder}: {output.text or 'it timed out'}")
        return output

    def script(self, *args: str) -> str:
        """A git command line. It has git's full path, since the checkout's tools come first on `PATH`."""
        settings = {"gc.auto": "0", "maintenance.auto": "false", **self._missing_identity}
        options = [part for key, value in settings.items() for part in ("-c", f"{key}={value}")]
        return shlex.join([shutil.which("git") or "git", *options, *args])

    def listed(self, paths: Iterable[str]) -> list[str]:
        """Options that give git these paths, however many there are and whatever they are called."""
        file = self.repository.path / "MAILCREW_PATHS"
        durable.swap(file, nul_separated(paths))
        return [f"--pathspec-from-file={file}", "--pathspec-file-nul"]

    @cached_property
    def _missing_identity(self) -> Mapping[str, str]:
        known = git(self.folder, "config", "--name-only", "--get-regexp", r"^user\.", check=False).split()
        ours = {"user.name": f"mailcrew {self.role}", "user.email": f"{self.role}@mailcrew.invalid"}
        return {key: value for key, value in ours.items() if key not in known}


def below(path: str, places: Iterable[str]) -> bool:
    """Whether the path is one of `places`, or lies in one."""
    return any(f"{path.rstrip('/')}/".startswith(f"{place.rstrip('/')}/") for place in places)


def is_real(folder: Path, path: str) -> bool:
    """Whether the path leads through no link, and so stays in the folder."""
    return not any((folder / parent).is_symlink() for parent in Path(path).parents[:-1])
