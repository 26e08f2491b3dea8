"""What every back end tells its model: the rules, the task, the item and the notes in between."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import structlog

from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.coders.tools import text_files
from mailcrew.records.errors import Refused
from mailcrew.records.message import Order
from mailcrew.records.work import Brief
from mailcrew.system.resources import render
from mailcrew.text import cut

log = structlog.get_logger()

AGENTS_LIMIT = 16_000

Note = Literal[
    "resumed",
    "no_call",
    "cut_off",
    "refused",
    "interrupted",
    "repeating",
    "last_turn",
    "finish_not_last",
    "finish_after_failure",
    "finish_before_told",
    "finish_without_verdict",
]


def system_prompt(brief: Brief, cwd: Path, limit: int = AGENTS_LIMIT) -> str:
    """The rules, the role, and at most `limit` characters of the project's AGENTS.md."""
    agents = cut(_agents_file(brief, cwd), limit)
    instructions = brief.instructions.strip()
    return render(
        "coders/prompts/rules.md", cwd=cwd, review=brief.review, instructions=instructions, agents=agents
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


def _agents_file(brief: Brief, cwd: Path) -> str:
    path = cwd / "AGENTS.md"
    try:
        # A link in a cloned project must not show the model a file that its tools could not read.
        if path.is_symlink() and (refusal := ToolPolicy(brief, cwd).read(path)):
            raise Refused(refusal)
        return "\n".join(text_files.load(path).lines).strip()
    except FileNotFoundError:
        return ""
    except (OSError, Refused) as error:
        log.warning("agents_file_unread", text=f"The model does not get {path}: {error}")
        return ""
