"""The input and the result of detecting a project's commands."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mailcrew.system.environment import Environment


@dataclass(frozen=True)
class ProjectFiles:
    paths: frozenset[str]
    read: Callable[[str], str]

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        return self.read(path).removeprefix("\ufeff") if path in self.paths else ""

    def present(self, *paths: str) -> list[str]:
        return [path for path in paths if path in self.paths]


@dataclass(frozen=True)
class Proposal:
    kind: str = ""
    """Such as "Python with uv". Empty if the project was not recognised."""
    setup: str = ""
    test: str = ""
    programs: tuple[str, ...] = ()
    """What the commands need on `PATH`."""


def is_installed(program: str) -> bool:
    """Whether a task would find the program. Tasks do not get mailcrew's own virtual environment."""
    return bool(shutil.which(program, path=Environment(inherit_venv=False).variables(Path())["PATH"]))
