"""Keeps the ignored files, and the history of nested repositories, that git commands could destroy.

An ignored file is safe only while a rule hides it and no commit has its path. `git reset --hard` takes
uncommitted rules away, a sandbox hides the user's global rules, and another branch has rules of its own.
"""

import hashlib
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePath

from pydantic import Field, ValidationError

from mailcrew.project.snapshots.kept_files import KeptFiles, copy_command, walk
from mailcrew.project.snapshots.repository import Repository, text
from mailcrew.project.snapshots.side_index import CLUTTER
from mailcrew.records.base import Record
from mailcrew.system import durable

_SMALL_FILES, _SMALL_BYTES = 200, 1_000_000
_MOST_SMALL = 500
_NAMED = 3


class _LastFound(Record):
    """What the last call found. Paths are stored as digests, since they need not be valid text."""

    question: str = ""
    """A digest of all that decided `exposed`."""
    exposed: list[str] = Field(default_factory=list)
    told: list[str] = Field(default_factory=list)


class Ignored:
    def __init__(self, repository: Repository, scratch: Path, kept: KeptFiles) -> None:
        self._repository, self._folder, self._kept = repository, repository.folder, kept
        self._rules, self._file = scratch / "rules", scratch / "ignored.json"
        self._memory = _LastFound()
        with suppress(ValidationError):
            self._memory = _LastFound.model_validate_json(text(self._file))

    def keep(
        self, ignored: Collection[str], nested: Collection[str], commits: Sequence[str], name: str, at: str
    ) -> str | None:
        """Says how to get them back, unless the same paths were kept the last time.

        A folder's path ends in a slash. `commits` are HEAD, then those that may be checked out next.
        `at` goes before a path to make it one of the outermost project folder.
        """
        before = self._memory.model_copy()
        hiding = self._self_ignoring(ignored)
        paths = sorted({*hiding, *(path for path in ignored if not path.startswith(hiding))})
        exposed = self._exposed(paths, hiding, commits) if paths else set()
        # A commit that is not fetched yet may expose any file, so small ones are kept in any case.
        small = (path for path in paths if path not in exposed and self._small(path))
        if precaution := list(islice(small, _MOST_SMALL)):
            self._kept.link(self._folder, precaution, name)
        exposed |= {f"{path}.git" for path in nested if (self._folder / path / ".git").is_dir()}
        sentence = None
        if exposed:
            kept = self._kept.link(self._folder, exposed, name)
            told = set(before.told)
            if new := sorted(p for p in exposed if _digest(p) not in told and not self._clutter(p)):
                sentence = (
                    f"Files that no commit holds are kept ({named([at + path for path in new])}); "
                    f"to get them back: {copy_command(kept, at)}"
                )
        self._memory.told = sorted(map(_digest, exposed))
        if self._memory != before:
            durable.swap(self._file, self._memory.model_dump_json())
        return sentence

    def _self_ignoring(self, ignored: Collection[str]) -> tuple[str, ...]:
        """Folders such as `.venv`, whose own .gitignore hides everything, itself too, on any branch."""
        return tuple(
            path.removesuffix(".gitignore")
            for path in ignored
            if path.endswith("/.gitignore")
            and [line for line in text(self._folder / path).splitlines() if line and line[0] != "#"] == ["*"]
        )

    def _exposed(self, paths: list[str], hiding: Collection[str], commits: Sequence[str]) -> set[str]:
        """The paths that one of the commits holds, or does not ignore. For clutter, only HEAD counts."""
        odd = {path for path in paths if "\n" in path or "\r" in path}  # git cannot be asked about them
        paths = [path for path in paths if path not in odd]
        files = sorted({str(folder / ".gitignore") for path in paths for folder in PurePath(path).parents})
        views = self._objects(commits, [*files, *paths])
        question = _digest((paths, hiding, views, text(self._repository.common / "info" / "exclude")))
        if question != self._memory.question:
            exposed: set[str] = set()
            others = [path for path in paths if not self._clutter(path)]
            for number, view in enumerate(views):
                asked = [path for path in (others if number else paths) if path not in exposed]
                hidden = self._hidden(asked, {file: view[file] for file in files if file in view})
                exposed |= {path for path in asked if path in view or not (path in hidden or path in hiding)}
            self._memory.question, self._memory.exposed = question, sorted(map(_digest, exposed))
        known = set(self._memory.exposed)
        return odd | {path for path in paths if _digest(path) in known}

    def _objects(self, commits: Sequence[str], paths: list[str]) -> list[dict[str, str]]:
        """For each commit, the ids of those paths that it holds. An answer is not repeated."""
        asked = "".join(f"{commit}:{path.rstrip('/')}\n" for commit in commits for path in paths)
        found = self._repository.raw("cat-file", "--batch-check=%(objectname)", stdin=os.fsencode(asked))
        rows = iter(os.fsdecode(found).split("\n"))
        views: list[dict[str, str]] = []
        for _ in commits:
            view = {path: row for path in paths if " " not in (row := next(rows))}
            if view not in views:
                views.append(view)
        return views

    def _hidden(self, paths: list[str], rules: dict[str, str]) -> set[str]:
        """The paths that git ignores in a folder with just these .gitignore files, and no global rules."""
        if not paths:
            return set()
        durable.remove_tree(self._rules)
        self._rules.mkdir(parents=True)
        for file, blob in rules.items():
            (self._rules / file).parent.mkdir(parents=True, exist_ok=True)
            (self._rules / file).write_bytes(self._repository.raw("cat-file", "blob", blob, check=False))
        hidden = self._repository.raw(
            *("-c", f"core.excludesFile={os.devnull}", "check-ignore", "--no-index", "-z", "--stdin"),
            env={"GIT_WORK_TREE": str(self._rules), "GIT_LITERAL_PATHSPECS": "0"},
            stdin=os.fsencode("".join(f"./{path}\0" for path in paths)),
            check=False,
        )
        return {path.removeprefix("./") for path in os.fsdecode(hidden).split("\0")}

    def _clutter(self, path: str) -> bool:
        """Whether the path is a cache or build output, which a tool can make again."""
        name = PurePath(path).name + ("/" if path.endswith("/") else "")
        return any(fnmatchcase(name, pattern) for pattern in CLUTTER.split()) or (
            path.endswith("/")
            and any(os.path.lexists(self._folder / path / mark) for mark in ("pyvenv.cfg", "CACHEDIR.TAG"))
        )

    def _small(self, path: str) -> bool:
        if self._clutter(path):
            return False
        sizes = [status.st_size for _, status in islice(walk(self._folder, path), _SMALL_FILES + 1)]
        return len(sizes) <= _SMALL_FILES and sum(sizes) <= _SMALL_BYTES


def named(paths: Sequence[str]) -> str:
    """The first few, on one line."""
    names = ", ".join(path if path.isprintable() else ascii(path) for path in paths[:_NAMED])
    return names + (f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else "")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
