"""Parses YAML into plain data and line numbers, after checking its size with aliases expanded."""

from dataclasses import dataclass
from typing import Any

import yaml

from mailcrew.settings.jsonc import KeyPath
from mailcrew.text import line

_MOST_DEPTH = 100
_MOST_VALUES = 50_000
_MOST_CHARACTERS = 5 * 1024 * 1024
_TOO_DEEP = f"The file is nested more than {_MOST_DEPTH} deep."
_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\xa0": " Replace the no-break space with a plain one.",
    "```": " Remove the Markdown fence.",
}
_TAG = "tag:yaml.org,2002:"
_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


class BadYaml(ValueError):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem)
        self.line: int = mark.line + 1 if mark else 1


class YamlTooBig(BadYaml):
    """Past a limit on depth or size."""


@dataclass
class _Size:
    values: int = 1
    characters: int = 0
    depth: int = 0


def parse(text: str) -> tuple[Any, dict[KeyPath, int]]:
    """Raises `BadYaml`."""
    lines: dict[KeyPath, int] = {}
    try:
        _measure(text)
        loader = _Loader(text)
        root = loader.get_single_node()
        return (_build(loader, root, (), lines) if root else None), lines
    except yaml.MarkedYAMLError as error:
        # The scanner reads ahead, and has a limit of its own.
        if "nesting depth" in (error.problem or ""):
            raise YamlTooBig(_TOO_DEEP, error.problem_mark) from None
        problem = f"This is not YAML: {line(error.problem or '')}."
        raise BadYaml(problem + _hint(text, error.problem_mark), error.problem_mark) from None
    except yaml.YAMLError as error:
        raise BadYaml(f"This is not YAML: {line(str(error).splitlines()[0])}.", None) from None


def _hint(text: str, mark: Any) -> str:
    """Advice on the usual causes of a syntax error, which are invisible and which PyYAML does not name."""
    at = mark.line if mark else 0
    nearby = "\n".join(text.split("\n", at + 1)[max(0, at - 1) : at + 1])
    return "".join(hint for sign, hint in _HINTS.items() if sign in nearby)


def _measure(text: str) -> None:
    anchors: dict[str | None, _Size] = {}
    open_: list[tuple[str | None, _Size]] = [(None, _Size())]
    values = characters = 0
    for event in yaml.parse(text, _Loader):
        anchor = None
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise BadYaml(f"*{line(event.anchor or '')} names no earlier value.", event.start_mark)
            size = anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            anchor, size = event.anchor, _Size(characters=len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            anchor, size = event.anchor, _Size(depth=1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size = open_.pop()
        else:
            continue
        if getattr(event, "tag", None) not in (None, "!", f"{_TAG}str", f"{_TAG}map", f"{_TAG}seq"):
            raise BadYaml("A tag such as !!python is not read. Remove it.", event.start_mark)
        if not isinstance(event, yaml.CollectionEndEvent):
            values, characters = values + size.values, characters + size.characters
        if len(open_) - 1 + size.depth > _MOST_DEPTH:
            raise YamlTooBig(_TOO_DEEP, event.start_mark)
        if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
            problem = f"With its aliases expanded, the file has over {_MOST_VALUES:,} values or 5 MB."
            raise YamlTooBig(problem, event.start_mark)
        if isinstance(event, yaml.CollectionStartEvent):
            open_.append((anchor, size))
            continue
        anchors[anchor], parent = size, open_[-1][1]
        parent.values += size.values
        parent.characters += size.characters
        parent.depth = max(parent.depth, size.depth + 1)


def _build(loader: Any, node: yaml.Node, path: KeyPath, lines: dict[KeyPath, int]) -> Any:
    """Keys are always text, and a key with no value counts as absent."""
    lines.setdefault(path, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_build(loader, entry, (*path, index), lines) for index, entry in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)
        table = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise BadYaml("A key must be plain text. Put this in quotes.", key.start_mark)
            lines[*path, key.value] = key.start_mark.line + 1
            table[key.value] = _build(loader, value, (*path, key.value), lines)
        return {key: value for key, value in table.items() if value is not None}
    if node.tag.removeprefix(_TAG) not in ("null", "bool", "int", "float") or len(node.value) > 50:
        return node.value
    try:
        return loader.construct_object(node)
    except ValueError:
        return node.value
