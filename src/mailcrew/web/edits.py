"""Changes from the workflow forms, made in the file's text so that its comments and layout stay."""

import json
import re
from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Closed
from mailcrew.records.errors import Refused
from mailcrew.settings import jsonc
from mailcrew.settings.document import dotted

_TO_COMMA = re.compile(r"(?:\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+,")
_KEY = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Edit(Closed):
    op: Literal["set", "remove", "rename"]
    path: list[str | int] = Field(min_length=1, max_length=20)
    """Keys and list positions, from the top of the file."""
    value: Any = None
    """For `rename`, the new key."""


def apply(text: str, edit: Edit) -> str:
    """Raises `MailcrewError`. Removing what is not there changes nothing."""
    if edit.op == "set":
        return _set(text, edit)
    parent, rest = jsonc.parse(text)[1].descend(edit.path[:-1])
    node = None if rest else parent.children.get(edit.path[-1])
    if edit.op == "remove":
        return _remove(text, parent, node) if node else text
    key = _KEY.match(text, node.key_start) if node and isinstance(edit.path[-1], str) else None
    if not (key and isinstance(edit.value, str)):
        raise Refused(f"There is no key {dotted(tuple(edit.path))} to rename, or no new name for it.")
    if edit.value in parent.children and edit.value != edit.path[-1]:
        raise Refused(f"The name {edit.value[:100]!r} is taken.")
    return text[: key.start()] + json.dumps(edit.value, ensure_ascii=False) + text[key.end() :]


def _set(text: str, edit: Edit) -> str:
    text = jsonc.set_value(text, edit.path, edit.value)
    node, rest = jsonc.parse(text)[1].descend(edit.path)
    if rest:
        raise Refused(f"{dotted(tuple(edit.path))} cannot be set: it mixes up a list and an object.")
    before = text[text.rfind("\n", 0, node.key_start) + 1 : node.key_start]
    if before.strip():
        return text
    spread = json.dumps(edit.value, indent=2, ensure_ascii=False).replace("\n", f"\n{before}")
    return text[: node.start] + spread + text[node.end :]


def _remove(text: str, parent: jsonc.Outline, node: jsonc.Outline) -> str:
    head, tail = text[: node.key_start], text[node.end :]
    earlier = max((each.end for each in parent.children.values() if each.end <= node.key_start), default=None)
    if own := _TO_COMMA.match(tail):
        tail = tail[: own.end() - 1] + tail[own.end() :]
    elif earlier and (comma := _TO_COMMA.match(head, earlier)):
        head = head[: comma.end() - 1] + head[comma.end() :]
    left, right = head.rstrip(" \t"), tail.lstrip(" \t")
    if left.endswith("\n") and right.startswith("\n"):
        return left + right[1:]
    return head + right
