"""Reads a plan out of a model's reply."""

from typing import Any

from mailcrew.records.base import as_text
from mailcrew.records.message import PlannedItem
from mailcrew.text import line
from mailcrew.workflow.verdicts.replies import find_json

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


def read(reply: str, most: int, *, may_be_empty: bool) -> list[PlannedItem]:
    """Raises ValueError with what to tell the model. Items past `most` are folded into the last."""
    if not reply.strip():
        raise ValueError("The reply is empty.")
    try:
        entries = _entries(find_json(reply, lambda value: _entries(value) is not None)) or []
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


def _entries(value: object) -> list[dict[str, object]] | None:
    listed = value.get("items") if isinstance(value, dict) else value
    return listed if isinstance(listed, list) and all(isinstance(entry, dict) for entry in listed) else None


def _item(number: int, entry: dict[str, object]) -> PlannedItem:
    title = as_text(entry.get("title")).strip()
    content = as_text(entry.get("content") or entry.get("description")).strip()
    if not (title or content):
        raise ValueError(f'Item {number} has neither a "title" nor a "content".')
    return PlannedItem(title=title or line(content, 60), content=content or title)
