"""The structure of Markdown: its code blocks, and the faults that `structuralIntegrity` reports."""

import re
from collections import Counter
from typing import NamedTuple

from mailcrew.text import count, line

HEADING = re.compile(r" {0,3}(#{1,6})\s")
CODE_SPAN = re.compile(r"`[^`]*+`")

_ANCHOR = re.compile(r"<a\s(?:[^<>]{0,200}\s)?(?:id|name)=[^<>]{1,200}>(?:</a>)?", re.I)
_REFERENCES = re.compile(r" {0,3}#{1,6}[\s\d.]++(?:references|bibliography|sources|works cited)\b", re.I)
_NUMBERED = re.compile(r"\s*+(?:[-*] )?(?:\[\d++\]|\d++[.)])\s")
_AUTHOR = r"[A-Z][^\W\d]{1,30}+(?: et al\.?| (?:and|&) [A-Z][^\W\d]{1,30}+)"
_OTHER_CITATION = re.compile(
    rf"[(\[](?:{_AUTHOR},?|[A-Z][^\W\d]{{1,30}}+,) (?:19|20)\d\d[a-z]?[)\];]"
    rf"|\b{_AUTHOR} \((?:19|20)\d\d\)|\[@\w[^\[\]\s]{{0,60}}\]|\\cite\w?\{{"
)


class CodeBlock(NamedTuple):
    language: str
    body: str
    lines: range


def is_single_pixel_png(head: bytes) -> bool:
    return head.startswith(b"\x89PNG\r\n\x1a\n") and head[16:24] == b"\0\0\0\1\0\0\0\1"


def structural_faults(markdown: str) -> list[str]:
    lines = outside_fences(markdown)
    faults = (_stray_anchors(lines), _repeated_paragraphs(lines), _mixed_citations(lines))
    return [fault for fault in faults if fault]


def code_blocks(markdown: str) -> list[CodeBlock]:
    """The fenced blocks. One that is left open runs to the end."""
    if "```" not in markdown and "~~~" not in markdown:
        return []
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("zero").enable(["fence", "list"]).disable("inline").parse(markdown.replace("\r", ""))
    return [
        CodeBlock("".join(token.info.lower().split()[:1]), token.content, range(*token.map))
        for token in tokens
        if token.type == "fence" and token.map
    ]


def outside_fences(markdown: str) -> list[str]:
    """The lines, with those of fenced code left blank."""
    fenced = {number for block in code_blocks(markdown) for number in block.lines}
    return ["" if number in fenced else text for number, text in enumerate(markdown.split("\n"))]


def _stray_anchors(lines: list[str]) -> str | None:
    filled = [text for text in lines if text.strip()] + ["", ""]
    stray = sum(
        len(_ANCHOR.findall(CODE_SPAN.sub("", text)))
        for text, following, underline in zip(filled, filled[1:], filled[2:], strict=False)
        if not (HEADING.match(_ANCHOR.sub("", text)) or HEADING.match(following))
        and not underline.startswith(("===", "---"))
    )
    return f"{stray} anchors are not directly before a heading" if stray >= 3 else None


def _repeated_paragraphs(lines: list[str]) -> str | None:
    paragraphs = "\n".join(text.strip() for text in lines).split("\n\n")
    long = Counter(flat for each in paragraphs if len(flat := " ".join(each.split())) > 120)
    repeats = long.total() - len(long)
    if not repeats or repeats * 5 < long.total():
        return None
    example = line(long.most_common(1)[0][0], 60)
    return f"{repeats} of {count(long.total(), 'long paragraph')} are repeats, such as '{example}'"


def _mixed_citations(lines: list[str]) -> str | None:
    body, numbered, listing = [], False, False
    for text in lines:
        if HEADING.match(text):
            listing = bool(_REFERENCES.match(text))
        elif listing:
            numbered = numbered or bool(_NUMBERED.match(text))
        else:
            body.append(text)
    other = _OTHER_CITATION.search(" ".join(body)) if numbered else None
    return f"the reference list is numbered, but the text cites as '{other[0]}'" if other else None
