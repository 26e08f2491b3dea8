"""What every back end tells its model: the rules, the task, the item and the notes in between."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from mailcrew.coders import project_instructions
from mailcrew.records.message import Order
from mailcrew.records.work import Brief
from mailcrew.system.resources import render

Note = Literal[
    "resumed",
    "no_call",
    "cut_off",
    "refused",
    "interrupted",
    "repeating",
    "same_result",
    "last_turn",
    "finish_not_last",
    "finish_after_failure",
    "finish_before_told",
    "finish_without_verdict",
]


def system_prompt(brief: Brief, cwd: Path, limit: int = project_instructions.LIMIT) -> str:
    """The rules, the role, a map of the project, and at most `limit` characters of its instructions."""
    path = project_instructions.in_folder(cwd)
    found = project_instructions.read(path, brief, cwd, limit) if path else None
    return render(
        "coders/prompts/rules.md",
        cwd=cwd,
        review=brief.review,
        instructions=brief.instructions.strip(),
        agents=found.text if found else "",
        commit_subjects=brief.commit_subjects,
        project_map=brief.project_map(),
    )


def task_prompt(brief: Brief) -> str:
    return render("coders/prompts/task.md", brief=brief)


def item_prompt(brief: Brief, *, recap: bool = False) -> str:
    """`recap` lists the finished items, for a conversation that has not seen them."""
    finished = brief.finished if recap else ()
    return render("coders/prompts/item.md", brief=brief, finished=finished, failure=brief.last_failure)


def told_prompt(orders: Sequence[Order]) -> str:
    return render("coders/prompts/told.md", orders=orders)


def note(name: Note) -> str:
    return render("coders/prompts/notes.md", note=name)
