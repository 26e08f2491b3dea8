"""Puts a checkout at exactly one commit. What does not belong there is handed to `remove`."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from mailcrew.project.worktree import SUBMODULE, Worktree, below, is_real
from mailcrew.system import durable

_UNFINISHED = ("rebase-merge", "rebase-apply", "sequencer")


def switch(tree: Worktree, commit: str, branch: str | None, remove: Callable[[list[str]], None]) -> None:
    """Edits to tracked files are lost, so salvage first. Untracked files stay, unless they are in the way."""
    for name in _UNFINISHED:
        shutil.rmtree(tree.repository.path / name, ignore_errors=True)
    make_way(tree, commit, remove)
    tree.confined("checkout", "-q", "--force", *(("-B", branch) if branch else ("--detach",)), commit, "--")


def make_way(tree: Worktree, commit: str, remove: Callable[[list[str]], None]) -> None:
    """git would write over an ignored file, or delete an ignored folder, where the commit has a file."""
    tracked = tree.repository.list_revealing()
    in_the_way = set()
    for path, entry in tree.entries(commit).items():
        if path in tracked:
            if entry.mode != SUBMODULE and (tree.folder / path).is_dir() and is_real(tree.folder, path):
                in_the_way |= set() if (tree.folder / path).is_symlink() else {path}
            continue
        for place in reversed([Path(path), *Path(path).parents[:-1]]):
            if not os.path.lexists(there := tree.folder / place):
                break
            if str(place) == path or there.is_symlink() or not there.is_dir() or (there / ".git").exists():
                in_the_way |= set() if str(place) in tracked and not there.is_dir() else {str(place)}
                break
    remove(sorted(in_the_way))


class SetAside:
    """A `remove` that moves things into a folder. Unlike a salvage ref, it reads none of their files."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source, self.target = source, target
        self.moved: list[str] = []

    def __call__(self, paths: list[str]) -> None:
        for path in paths:
            place = self._source / path
            if not (os.path.lexists(place) and is_real(self._source, path)):
                continue
            if place.is_dir() and not place.is_symlink() and not any(place.iterdir()):
                continue
            # An earlier try may have put something of the same name there.
            target, number = self.target, 1
            while os.path.lexists(target / path) or not _has_room(target, path):
                target, number = self.target / f"again-{number}", number + 1
            durable.make_folder((target / path).parent)
            shutil.move(place, target / path)
            self.moved += [] if below(path, self.moved) else [path]


def delete(folder: Path, paths: list[str]) -> None:
    """A `remove` for a checkout that holds nobody's work."""
    for path in paths:
        if (place := folder / path).is_symlink() or place.is_file():
            place.unlink()
        elif place.is_dir() and is_real(folder, path):
            shutil.rmtree(place)


def _has_room(folder: Path, path: str) -> bool:
    return is_real(folder, path) and not any((folder / parent).is_file() for parent in Path(path).parents)
