"""The note that tells an attempt why the last one failed."""

import html
import re

from mailcrew.records.run import Failure
from mailcrew.text import cut, fenced, line

_MOST_OUTPUT = 2000
_MOST_REASON = 4000
_PAGE = re.compile(r"<!doctype\s++html|<html[\s>]", re.I)
_PAGE_END = re.compile(r"</html>", re.I)
_TITLE = re.compile(r"<(?:title|h1)[^<>]*+>([^<]++)", re.I)
_COLOUR = re.compile(r"\x1b\[[\d;?]*+[A-Za-z]")


def note(failure: Failure) -> str:
    reason = cut(_quiet(failure.reason), _MOST_REASON)
    output = _quiet(failure.output)
    if not output or output in reason:
        return reason
    return f"{reason}\n\nOutput:\n{fenced(cut(output, _MOST_OUTPUT))}"


def _quiet(text: str) -> str:
    """Without colour codes, and with each HTML page reduced to its title."""
    text = _COLOUR.sub("", text)
    kept, position = [], 0
    while start := _PAGE.search(text, position):
        closing = _PAGE_END.search(text, start.end())
        end = closing.end() if closing else len(text)
        title = _TITLE.search(text, start.start(), end)
        if not closing and not title:
            break  # a mere mention of the tag
        named = f": {line(html.unescape(title[1][:500]), 120)}" if title else ""
        kept += [text[position : start.start()], f"[an HTML page{named}]"]
        position = end
    return "".join([*kept, text[position:]]).strip()
