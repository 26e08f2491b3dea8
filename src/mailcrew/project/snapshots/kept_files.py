"""Keeps files that do not belong in git, such as ignored ones, in a folder of ours.

They are hard links, so nothing is read and no space is used until the original is deleted. That is enough,
because git deletes a file before it writes another in its place.
"""

import hashlib
import os
import shlex
import shutil
import stat
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from mailcrew.system import durable

_lock = threading.Lock()


class KeptFiles:
    """Each set is `<id>/files/`, beside `<id>/for/`, which has an empty file for each run that kept it."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def link(self, folder: Path, paths: Iterable[str], name: str) -> Path:
        """Keep these files and folders. While they stay the same, they are kept only once."""
        files = sorted((file, _version(status)) for path in paths for file, status in walk(folder, path))
        kept = self._store / hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
        with _lock:
            durable.write(kept / "for" / name, "")
            if not (kept / "files").exists():
                durable.remove_tree(kept / "partial")
                (kept / "partial").mkdir()
                for file, _ in files:
                    _link(folder / file, kept / "partial" / file)
                durable.move(kept / "partial", kept / "files")
        return kept / "files"

    def move(self, folder: Path, paths: Iterable[str], name: str) -> Path:
        """Take these files and folders out of `folder`, with the folders that this leaves empty."""
        kept = self._store / uuid.uuid4().hex[:16]
        with _lock:
            durable.write(kept / "for" / name, "")
        for path in map(Path, paths):
            (kept / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / path, kept / "files" / path)
            with suppress(OSError):
                for parent in path.parents[:-1]:
                    (folder / parent).rmdir()
        return kept / "files"

    def prune(self, older_than: datetime, keep: Collection[str]) -> int:
        pruned = 0
        with _lock:
            for kept in list(self._store.glob("*")):
                for user in list(kept.glob("for/*")):
                    if user.name not in keep and user.stat().st_mtime < older_than.timestamp():
                        user.unlink()
                if not any(kept.glob("for/*")):
                    # By a rename, so that half a set is never taken for a whole one.
                    durable.remove_tree(kept.rename(self._store / uuid.uuid4().hex))
                    pruned += 1
        return pruned


def copy_command(kept: Path, into: str = "") -> str:
    """To be run in the project folder. It replaces no file."""
    return f"cp -Rn {shlex.quote(f'{kept}/.')} {shlex.quote(f'./{into}')}"


def walk(folder: Path, path: str) -> Iterator[tuple[str, os.stat_result]]:
    """The files, links and empty folders at `path`. What cannot be read, git cannot delete either."""
    pending = [path.rstrip("/")]
    while pending:
        path = pending.pop()
        try:
            status = (folder / path).lstat()
            inside = os.listdir(folder / path) if stat.S_ISDIR(status.st_mode) else []  # noqa: PTH208
        except OSError:
            continue
        pending += (f"{path}/{name}" for name in inside)
        if not inside and stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            yield path, status


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir():
        target.mkdir()
    else:
        try:
            target.hardlink_to(source)
        except OSError:  # another file system, or another user's file
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(source, target)
