"""Checks a commit's submodules out, and finds those in which work has been done."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from mailcrew.project.setup import digest
from mailcrew.project.worktree import GIT_TIMEOUT_MS, SUBMODULE, Worktree, is_real
from mailcrew.records.errors import Unavailable
from mailcrew.system.git import GitError, git

_MODULES = ".git/modules"
_SETTINGS = ("config", "config.worktree", "commondir")


class SubmoduleUnavailable(Unavailable):
    """Its server is away, or does not have the commit."""


def listed(tree: Worktree, commit: str) -> list[str]:
    return [path for path, entry in tree.entries(commit).items() if entry.mode == SUBMODULE]


def update(tree: Worktree, commit: str, remove: Callable[[list[str]], None]) -> None:
    """`commit` is checked out. `remove` takes paths out of the folder."""
    paths = listed(tree, commit)
    if not paths or ".gitmodules" not in tree.entries(commit):
        return
    # The fetch runs outside the sandbox and obeys the submodules' own git config, which a model can write.
    # Starting again also mends a clone that a kill has cut short.
    if not _settings(tree, paths).items() <= tree.memo.submodules.items():
        remove([*paths, _MODULES])
    else:
        remove(edited(tree, paths))
    try:
        for args in (("sync", "--recursive"), ("update", "--init", "--recursive", "--force", "--checkout")):
            git(tree.folder, "submodule", "-q", *args, timeout_ms=GIT_TIMEOUT_MS, stop=tree.stop)
    except GitError as error:
        raise SubmoduleUnavailable("outage", f"A submodule cannot be fetched: {error.said}") from error
    tree.memo.submodules = _settings(tree, paths)
    tree.save_memo()


def edited(tree: Worktree, paths: list[str]) -> list[str]:
    """The submodules that have uncommitted files."""

    def has_edits(path: str) -> bool:
        if not (tree.folder / path / ".git").exists():
            return (tree.folder / path).is_dir() and any((tree.folder / path).iterdir())
        status = tree.confined("-C", path, "status", "--porcelain", check=False)
        caches = ("__pycache__/", ".pyc")  # running the tests is no edit
        return not status.ok or any(not row.endswith(caches) for row in status.stdout.splitlines())

    return [path for path in paths if has_edits(path)]


def unpublished(tree: Worktree, paths: list[str], commit: str) -> list[str]:
    """The submodules that are at a commit which their own remote lacks."""

    def is_local(path: str) -> bool:
        only_here = ("rev-list", "-1", "HEAD", "--not", "--remotes", "--tags")
        recorded = tree.entries(commit).get(path)
        return tree.confined("-C", path, *only_here).stdout.strip() not in ("", recorded and recorded.id)

    return [path for path in paths if (tree.folder / path / ".git").exists() and is_local(path)]


def _settings(tree: Worktree, paths: list[str]) -> dict[str, str]:
    """A digest of each file that tells git where a submodule's repository is, or how to behave in it."""
    files = [*_repository_files(tree.folder / _MODULES)]
    for path in paths:
        for parent, folders, names in os.walk(tree.folder / path) if is_real(tree.folder, path) else ():
            files += [Path(parent, ".git")] if ".git" in folders + names else []
    # A link or a folder has no digest. It gets a random one, and so always counts as changed.
    return {os.path.relpath(file, tree.folder): digest(file) or os.urandom(8).hex() for file in files}


def _repository_files(modules: Path) -> Iterator[Path]:
    if modules.is_symlink():
        yield modules
    for parent, folders, names in os.walk(modules):
        yield from (Path(parent, name) for name in names if name in _SETTINGS)
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())
        if "HEAD" in names:
            folders[:] = [name for name in folders if name not in ("objects", "refs", "logs")]
