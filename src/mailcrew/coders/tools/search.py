"""The `search` tool: a grep over a folder, bounded in time and output, that skips what git ignores."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.coders.tools import text_files
from mailcrew.records.errors import Refused
from mailcrew.records.stop import Stop
from mailcrew.text import count

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec
    from regex import Pattern

SECONDS = 10.0
MAX_LINES = 200
MAX_PATTERN = 1000

_NEVER = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"})
_Rules = list[tuple[Path, "GitIgnoreSpec"]]


def search(
    pattern: str, root: Path, policy: ToolPolicy, stop: Stop, limit: int, seconds: float = SECONDS
) -> str:
    expression = _compile(pattern)
    deadline = time.monotonic() + seconds
    project = policy.cwd.resolve()
    found: list[str] = []
    ending = ""
    try:
        for path, text in _texts(root, project, policy, stop, deadline):
            name = path.relative_to(project) if path.is_relative_to(project) else path
            for hit in _hits(expression, text, deadline):
                limit -= len(row := f"{name}:{hit}")
                if len(found) == MAX_LINES or (found and limit < 0):
                    return "\n".join(
                        [f"The first {len(found)} matches (narrow the search for more):", *found]
                    )
                found.append(row)
    except TimeoutError:
        ending = f" before the search ran out of time ({seconds:g} s); narrow the pattern or the path"
    return "\n".join([f"{count(len(found), 'matching line')}{ending}{':' if found else '.'}", *found])


def _compile(pattern: str) -> "Pattern[str]":
    import regex

    if not 0 < len(pattern) <= MAX_PATTERN:
        raise Refused(f"The pattern must have 1 to {MAX_PATTERN} characters.")
    # The compiler unrolls counted repeats, and no timeout covers it.
    unrolled = 1
    for least in regex.findall(r"(?<!\\)\{(\d+)[,}]", pattern):
        unrolled *= max(1, int(least))
    if unrolled > 100_000:
        raise Refused("The pattern's repeat counts are too large.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError):
        return regex.compile(regex.escape(pattern))


def _hits(expression: "Pattern[str]", text: str, deadline: float) -> Iterator[str]:
    position, number = 0, 1
    while position < len(text):
        match = expression.search(text, position, timeout=_left(deadline), concurrent=True)
        if not match or (match.start() == len(text) and text.endswith("\n")):
            return
        number += text.count("\n", position, match.start())
        start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 150)
        position = text.find("\n", match.start()) + 1 or len(text)
        yield f"{number}:{text[start : min(position, start + 300)].rstrip()}"
        number += 1


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _texts(
    root: Path, project: Path, policy: ToolPolicy, stop: Stop, deadline: float
) -> Iterator[tuple[Path, str]]:
    if not root.is_dir():
        yield root, text_files.load(root, resolved=True).text.replace("\r\n", "\n")
        return
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(project)]
    inherited = [rule for folder in above for rule in _rules(folder)]
    # An ignored folder that is asked for by name is searched.
    stack = [(root, [] if _ignored(root, True, inherited) else inherited)]
    while stack:
        stop.check()
        _left(deadline)
        path, rules = stack.pop()
        if policy.read(path):
            continue
        try:
            if path.is_dir():
                rules = rules + _rules(path)
                stack.extend((child, rules) for child in sorted(_children(path, rules), reverse=True))
            else:
                yield path, text_files.load(path, resolved=True).text.replace("\r\n", "\n")
        except (OSError, Refused):
            continue  # binary, huge, special or unreadable: not what a text search is for


def _children(folder: Path, rules: _Rules) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            if (
                entry.name not in _NEVER
                and not entry.is_symlink()
                and not _ignored(path, entry.is_dir(), rules)
            ):
                yield path


def _ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(f"{path.relative_to(folder)}{'/' * is_folder}").include
        if verdict is not None:
            return verdict
    return False


def _rules(folder: Path) -> _Rules:
    from pathspec import GitIgnoreSpec

    lines = []
    for name in (".git/info/exclude", ".gitignore"):
        try:
            lines += text_files.load(folder / name).lines
        except (OSError, Refused):
            continue
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_rule, lines)))] if lines else []


def _is_rule(line: str) -> bool:
    """git passes over a malformed line, where pathspec raises."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
