"""Reads a plan out of a model's reply."""

import re
from typing import Any

from mailcrew.records.base import as_text
from mailcrew.records.message import PlannedItem
from mailcrew.text import line
from mailcrew.workflow.verdicts.replies import find_json, without_reasoning

SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "items": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"title": {"type": "string"}, "content": {"type": "string"}},
                "required": ["title", "content"],
                "additionalProperties": False,
            },
        }
    },
    "required": ["items"],
    "additionalProperties": False,
}
_LIST_KEYS = ("items", "tasks", "steps", "workItems", "work_items", "subtasks", "plan")
_TITLE_KEYS = ("title", "name")
_CONTENT_KEYS = ("content", "description", "task")
_BOOKKEEPING = ("id", "status")
_ONLY_A_LIST = re.compile(r"(```\w*\s*)?\[.*\](\s*```)?", re.DOTALL)


def read(reply: str, most: int, *, may_be_empty: bool) -> list[PlannedItem]:
    """Raises ValueError with what to tell the model. Items past `most` are folded into the last."""
    if not reply.strip():
        raise ValueError("The reply is empty.")
    try:
        entries = _find(reply)
    except ValueError:
        raise ValueError(f"It holds no JSON list of items: {line(reply, 120)!r}") from None
    items = [_item(number, entry) for number, entry in enumerate(entries, 1)]
    if not items and not may_be_empty:
        raise ValueError("It has no items.")
    if len(items) > most:
        rest = items[most - 1 :]
        content = "\n\n".join(f"{item.title}: {item.content}" for item in rest)
        items[most - 1 :] = [PlannedItem(title=f"{rest[0].title}, and {len(rest) - 1} more", content=content)]
    return items


def _find(reply: str) -> list[Any]:
    """Prose often holds a list of strings, such as file names. It is a plan only if it is the whole reply."""

    def is_plan(value: object) -> bool:
        entries = _entries(value)
        if isinstance(value, list) and any(isinstance(entry, str) for entry in value):
            return (
                entries is not None and _ONLY_A_LIST.fullmatch(without_reasoning(reply).strip()) is not None
            )
        return entries is not None

    return _entries(find_json(reply, is_plan)) or []


def _entries(value: object) -> list[Any] | None:
    if isinstance(value, dict):
        found = [entries for key in _LIST_KEYS if (entries := _entries(value.get(key))) is not None]
        return next(filter(None, found), []) if found else None
    return value if isinstance(value, list) and all(isinstance(each, dict | str) for each in value) else None


def _item(number: int, entry: dict[str, object] | str) -> PlannedItem:
    """Whatever the planner wrote under keys of its own is added to the content."""
    rest: dict[str, object] = {"content": entry} if isinstance(entry, str) else dict(entry)
    title, content = _take(rest, _TITLE_KEYS), _take(rest, _CONTENT_KEYS)
    if not (title or content):
        raise ValueError(f'Item {number} has neither a "title" nor a "content".')
    further = [
        f"{key}: {as_text(value)}"
        for key, value in rest.items()
        if key not in _BOOKKEEPING and value not in (None, "", [], {})
    ]
    return PlannedItem(title=title or line(content, 60), content="\n".join([content or title, *further]))


def _take(entry: dict[str, object], keys: tuple[str, ...]) -> str:
    """Removes and returns the first of these that has text."""
    key = next((key for key in keys if entry.get(key) and as_text(entry[key]).strip()), None)
    return as_text(entry.pop(key)).strip() if key else ""
