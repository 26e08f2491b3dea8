"""Finds the project's own instructions: a folder's AGENTS.md, or its CLAUDE.md where there is none."""

from dataclasses import dataclass
from pathlib import Path

from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.coders.tools import text_files
from mailcrew.records.errors import Refused
from mailcrew.records.work import Brief
from mailcrew.system import secrets
from mailcrew.system.resources import render

LIMIT = 32_000
"""Characters of one file."""
_NAMES = ("AGENTS.md", "CLAUDE.md")


@dataclass(frozen=True)
class Instructions:
    name: str
    """The file's path in the project."""
    text: str
    """As the model gets it, under a heading."""


def in_folder(folder: Path) -> Path | None:
    return next((folder / name for name in _NAMES if (folder / name).exists()), None)


def nearest(path: Path, cwd: Path) -> Path | None:
    """The file that governs `path`, unless that is the top one, which the system prompt holds."""
    folders = (folder for folder in (path, *path.parents) if cwd in folder.parents)
    return next(filter(None, map(in_folder, folders)), None)


def read(path: Path, brief: Brief, cwd: Path, limit: int) -> Instructions | None:
    """The owner is warned of whatever the model does not get."""
    name = str(path.relative_to(cwd))
    try:
        # A link in a cloned project must not show the model a file that its tools could not read.
        if path.is_symlink() and (refusal := ToolPolicy(brief, cwd).read(path)):
            raise Refused(refusal)
        whole = "\n".join(text_files.load(path).lines).strip()
    except (OSError, Refused) as error:
        brief.warn("agents_file_unread", f"The model does not get {name}: {error}")
        return None
    if is_cut := len(whole) > limit:
        brief.warn(
            "agents_file_cut",
            f"The model gets only the first {limit:,} of the {len(whole):,} characters of {name}. "
            "Shorten it, or move rules to an AGENTS.md in the folder that they are about.",
        )
    text = render(
        "coders/prompts/instructions.md",
        name=name,
        is_top=path.parent == cwd,
        text=secrets.mask_known(whole.encode(errors="replace").decode())[:limit],
        is_cut=is_cut,
    )
    return Instructions(name, text) if whole else None
