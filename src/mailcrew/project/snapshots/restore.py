"""Restores a waiting run's work in a project folder that other runs have used meanwhile.

Each step depends only on the snapshot and the branch, so after a kill the whole can be done again.
"""

import os
from pathlib import Path

from mailcrew.project.snapshots.repository import Repository
from mailcrew.records.errors import Refused
from mailcrew.records.work import Snapshot
from mailcrew.system import durable
from mailcrew.system.git import GitError


def restore(repository: Repository, snapshot: Snapshot, index: dict[str, str], spare: Path) -> None:
    """`index` names a side index that matches the folder. `spare` is a path for another."""
    if not snapshot.head and not snapshot.branch:
        _bring_back_missing(repository, snapshot, spare)
        return
    ref = f"refs/heads/{snapshot.branch}"
    tip = (repository.resolve(ref) if snapshot.branch else None) or snapshot.head
    base = snapshot.head
    if tip and snapshot.head and tip != snapshot.head:
        # Replay from the merge base, so that commits which a reset took off the branch come back too.
        base = repository.git("merge-base", tip, snapshot.head, check=False) or snapshot.head
        tip = snapshot.head if base == tip else tip
    tree: str | None = snapshot.tree
    if tip and tip != snapshot.head:
        tree = _replay(repository, repository.tree_of(base), snapshot.tree, tip, spare)

    repository.git("read-tree", "--reset", "-u", tree or repository.tree_of(tip), env=index)
    if tip:
        repository.git("update-ref", "--no-deref", ref if snapshot.branch else "HEAD", tip)
    if snapshot.branch:
        repository.git("symbolic-ref", "HEAD", ref)
    repository.git("reset", "-q")
    if any((repository.path / name).is_dir() for name in ("rebase-merge", "rebase-apply")):
        repository.git("rebase", "--quit")
    if tree and tip and snapshot.merge_heads:
        _resume_merge(repository, snapshot.merge_heads, tip, tree)
    if not tree:
        raise Refused(
            f"The branch {snapshot.branch} moved on while the task waited, and the task's work conflicts "
            f"with it. The folder is now clean at the branch's tip. To see the work: "
            f"git diff {repository.tree_of(base)[:12]} {snapshot.tree[:12]}"
        )


def restore_submodules(repository: Repository, index: dict[str, str] | None = None) -> None:
    """Put each at the commit that the index names, if its objects are here. Nothing is fetched."""
    for path, commit in repository.submodules(index).items():
        folder = repository.folder / path
        emptied = folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir())
        if emptied and (store := _store_of(repository, path)):
            durable.write(folder / ".git", os.fsencode(f"gitdir: {os.path.relpath(store, folder)}\n"))
        if not repository.holds(folder):
            continue
        inner = Repository(folder, folder / ".git")
        if not inner.resolve(f"{commit}^{{commit}}"):
            if emptied:
                (folder / ".git").unlink()
            continue
        if emptied or inner.head()[0] != commit:
            inner.git("checkout", "-q", "--force", "--detach", commit)
        restore_submodules(inner)


def _store_of(repository: Repository, path: str) -> Path | None:
    """Where git keeps a submodule's repository, also while its folder is empty."""
    options = ("-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for row in os.fsdecode(repository.raw("config", *options, check=False)).split("\0"):
        key, _, value = row.partition("\n")
        store = repository.path / "modules" / key.removeprefix("submodule.").removesuffix(".path")
        inside = store.resolve().is_relative_to(repository.path.resolve() / "modules")
        if value == path and inside and (store / "HEAD").is_file():
            return store
    return None


def _resume_merge(repository: Repository, heads: list[str], tip: str, tree: str) -> None:
    """What the merge brought is staged again, or a plain `git commit` would record it as undone."""
    for head in heads:
        base = repository.git("merge-base", tip, head, check=False) or repository.tree_of(None)
        if paths := repository.raw("diff-tree", "-r", "-z", "--name-only", base, head):
            repository.raw("reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", tree, stdin=paths)
    durable.write(repository.path / "MERGE_MSG", f"Merge {', '.join(head[:12] for head in heads)}\n")
    durable.write(repository.path / "MERGE_MODE", "no-ff")
    durable.write(repository.path / "MERGE_HEAD", "".join(f"{head}\n" for head in heads))


def _replay(repository: Repository, base: str, work: str, tip: str, spare: Path) -> str | None:
    """The tree of `tip` with the changes from `base` to `work`; None if they conflict."""
    env = _loaded(repository, tip, spare)
    if base != work:
        # Whole files first, since a patch cannot delete a file that both sides deleted.
        repository.git("read-tree", "-i", "-m", "--aggressive", base, tip, work, env=env)
        if paths := repository.unmerged(env):
            patch = repository.raw("diff-tree", "-p", "--binary", "--full-index", base, work, "--", *paths)
            repository.git("reset", "-q", tip, "--", *paths, env=env)
            try:
                repository.raw("apply", "--cached", "--3way", "--whitespace=nowarn", env=env, stdin=patch)
            except GitError:
                return None
    return repository.git("write-tree", env=env)


def _bring_back_missing(repository: Repository, snapshot: Snapshot, spare: Path) -> None:
    """With no commits, the folder is the only copy of other runs' finished work, so all of that stays."""
    env = _loaded(repository, snapshot.tree, spare)
    if missing := repository.raw("ls-files", "-z", "--deleted", env=env):
        repository.raw("checkout-index", "-z", "--stdin", env=env, stdin=missing)


def _loaded(repository: Repository, tree: str, spare: Path) -> dict[str, str]:
    for leftover in (spare, spare.with_suffix(".lock")):
        leftover.unlink(missing_ok=True)
    env = {"GIT_INDEX_FILE": str(spare), **repository.with_shadow()}
    repository.git("read-tree", tree, env=env)
    return env
