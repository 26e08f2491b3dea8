"""The git repository behind a project folder: its own, or a shadow of ours if it has none.

A model may have written the project's git config, so no program that it names is ever run.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from mailcrew.system import durable
from mailcrew.system.git import configured, git_bytes

_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PROGRAMS = r"^(filter\..*\.(clean|smudge|process|required)|merge\..*\.driver|hook\..*\.command)$"
_HARMLESS = {"required": "false", "driver": "git merge-file %A %O %B", "command": "true"}
_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "mailcrew"), ("EMAIL", "mailcrew@localhost"))
}


class Repository:
    """Made anew for each use, since a command may have run `git init` or changed the config."""

    def __init__(self, folder: Path, shadow: Path) -> None:
        self.folder = folder
        own = _own(folder)
        self.is_shadow = own is None
        self.path = own or _make(shadow)
        self.common = self.path / (text(self.path / "commondir").strip() or ".")
        """Where a linked work tree's refs and objects are."""
        self._shadow_objects = shadow / "objects"
        self._env = {
            "GIT_DIR": str(self.path),
            "GIT_WORK_TREE": str(folder),
            "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch, by a command from its config
            "GIT_LITERAL_PATHSPECS": "1",
            **_IDENTITY,
        }
        self._env |= configured({"core.splitIndex": "false", "gc.auto": "0", **self._disarmed()})

    def raw(
        self,
        *args: str,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        check: bool = True,
        limit: int | None = None,
    ) -> bytes:
        env = {**self._env, **(env or {})}
        folder = Path(env["GIT_WORK_TREE"])
        return git_bytes(folder, *args, timeout_ms=600_000, env=env, stdin=stdin, check=check, limit=limit)

    def git(self, *args: str, env: Mapping[str, str] | None = None, check: bool = True) -> str:
        return self.raw(*args, env=env, check=check).decode(errors="replace").strip()

    def with_shadow(self) -> dict[str, str]:
        """For reading snapshots from before the folder became a repository.

        Not for writing: git would leave out the objects that the shadow has.
        """
        there = not self.is_shadow and self._shadow_objects.is_dir()
        quoted = str(self._shadow_objects).replace("\\", "\\\\").replace('"', '\\"')
        return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'} if there else {}

    def head(self) -> tuple[str | None, str | None]:
        """The commit and the branch. The usual layouts are read without starting a process."""
        if self.is_shadow:
            return None, None
        head = text(self.path / "HEAD").strip()
        if _OBJECT.fullmatch(head):
            return head, None
        ref = head.removeprefix("ref: ")
        if (self.common / "reftable").exists():
            ref = self.git("symbolic-ref", "-q", "HEAD", check=False)
        commit = text(self.common / ref).strip()
        if not _OBJECT.fullmatch(commit):
            commit = self.resolve("HEAD") or ""
        return commit or None, ref.removeprefix("refs/heads/") or None

    def resolve(self, name: str) -> str | None:
        return self.git("rev-parse", "-q", "--verify", name, check=False) or None

    def tree_of(self, commit: str | None) -> str:
        """No commit has the empty tree."""
        return self.git("rev-parse", f"{commit}^{{tree}}") if commit else self.git("mktree")

    def _disarmed(self) -> dict[str, str]:
        """Settings that cancel the filters and drivers of the project's own config."""
        if self.is_shadow or not re.search('filter|merge *[".]|hook|include|worktree', self._config()):
            return {}
        listed = self.raw(
            "config", "-z", "--show-scope", "--name-only", "--get-regexp", _PROGRAMS, check=False
        )
        fields = [os.fsdecode(field) for field in listed.split(b"\0")]
        return {
            key: _HARMLESS.get(key.rpartition(".")[2], "")
            for scope, key in zip(fields[::2], fields[1::2], strict=False)
            if scope in ("local", "worktree")
        }

    def _config(self) -> str:
        return text(self.common / "config").lower()


def text(path: Path) -> str:
    """A regular file's text; nothing if it is missing, or a pipe that would never end."""
    return path.read_text(errors="replace") if path.is_file() else ""


def _own(folder: Path) -> Path | None:
    """A repository further up does not count: the folder merely lies in its tree."""
    path = folder / ".git"
    if path.is_file():
        path = folder / text(path).removeprefix("gitdir:").strip()
    return path if (path / "HEAD").is_file() else None


def _make(shadow: Path) -> Path:
    """The least that git takes for a repository, with HEAD last, so that a half-made one is made again."""
    if not (shadow / "HEAD").exists():
        for name in ("objects", "refs"):
            durable.make_folder(shadow / name)
        durable.write(shadow / "HEAD", "ref: refs/heads/main\n")
    return shadow
