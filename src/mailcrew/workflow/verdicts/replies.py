"""Strips the reasoning from a model's reply, and finds the JSON in it. Takes linear time."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from pydantic_core import from_json

from mailcrew.workflow.verdicts.documents import code_blocks

_TAG = r"(?:think|thinking|thought|reasoning|scratchpad)"
# A tag in the middle of a line is being talked about or quoted, and marks nothing.
_OPENS = re.compile(rf"^[ \t]*+<({_TAG})>", re.I | re.M)
_CLOSES = re.compile(rf"^[ \t]*+</{_TAG}>|</{_TAG}>[ \t\r]*+$", re.I | re.M)
_CLOSES_INLINE = re.compile(rf"\A[^\"`<]*+</{_TAG}>", re.I)
_BRACKET = re.compile(r"[\[{]")
_TOKEN = re.compile(r'\s*+("(?:[^"\\]++|\\.)*+"|[\[\]{},:]|-?\d[\d.eE+-]*+|true|false|null)', re.S)
_EMPTY = re.compile(r"(?<![\w\]])(?:\[\]|\{\})")
_RAW_CONTROLS = {code: f"\\u{code:04x}" for code in range(32)}


def without_reasoning(text: str) -> str:
    """The reply less its `<think>` blocks, one that was cut off or opened by the chat template included."""
    opening = _OPENS.search(text)
    closing = _CLOSES_INLINE.match(text) or _CLOSES.search(text)
    if closing and not (opening and opening.start() < closing.start()):
        text = text[closing.end() :]
    kept, position = [], 0
    while opening := _OPENS.search(text, position):
        kept.append(text[position : opening.start()])
        closing = re.compile(f"</{opening[1]}>", re.I).search(text, opening.end())
        position = closing.end() if closing else len(text)
    return "".join([*kept, text[position:]]).strip()


def decode(text: str) -> object:
    """Strict JSON of bounded depth. Raises ValueError."""
    return from_json(text.encode(errors="replace"), allow_inf_nan=False)


def json_in_prose(text: str, *, strict: bool = False) -> list[object]:
    """Each outermost object or array, in order.

    Unless `strict`, a trailing comma and a raw line break in a string are forgiven.
    """
    values = []
    for tokens in _bracketed(text):
        if not strict:
            tokens = [
                token.translate(_RAW_CONTROLS)
                for token, following in zip(tokens, [*tokens[1:], ""], strict=True)
                if token != "," or following not in ("]", "}")
            ]
        with suppress(ValueError):
            values.append(decode(" ".join(tokens)))
    return values


def _bracketed(text: str) -> Iterator[list[str]]:
    """The tokens of each complete value. A cut-off value is skipped with all that is nested in it."""
    position = 0
    while start := _BRACKET.search(text, position):
        position, depth, tokens = start.start(), 0, []
        while token := _TOKEN.match(text, position):
            position = token.end()
            tokens.append(token[1])
            depth += (token[1] in ("[", "{")) - (token[1] in ("]", "}"))
            if not depth:
                yield tokens
                break


def _candidates(text: str, strict: bool) -> Iterator[object]:
    answer = without_reasoning(text.removeprefix("\ufeff"))
    blocks = [block.body for block in code_blocks(answer) if block.language in ("", "json", "jsonc", "json5")]
    for whole in (text, answer):
        with suppress(ValueError):
            yield decode(whole)
            return
    for block in reversed(blocks):
        try:
            yield decode(block)
        except ValueError:
            yield from _longest_first(block, strict)
    yield from _longest_first(answer, strict)


def _longest_first(text: str, strict: bool) -> list[object]:
    # `- [ ] item`, `string[]` and a remnant of broken JSON must not read as "the list is empty".
    empty_is_meant = len(_BRACKET.findall(text)) == 1 and _EMPTY.search(text)
    values = [value for value in json_in_prose(text, strict=strict) if value or empty_is_meant]
    return sorted(values, key=lambda value: len(str(value)))[::-1]


def find_json(
    text: str, accept: Callable[[object], bool] = lambda value: True, *, strict: bool = False
) -> object:
    """The JSON that a reply gives: all of it, else the last fenced, else the longest in its prose.

    Only what `accept` takes counts. Raises ValueError if there is none.
    """
    found = False
    for value in _candidates(text, strict):
        if accept(value):
            return value
        found = True
    raise ValueError("its JSON is not of the form that was asked for" if found else "it holds no valid JSON")
