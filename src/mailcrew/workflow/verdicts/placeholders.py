"""Finds what a writer put in place of real work: stubs, and remarks that stand for text left out.

In code these count only in comments, since `TODO` may be a name and `"???"` a value.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

from mailcrew.workflow.verdicts.documents import CODE_SPAN, outside_fences

Span = tuple[int, int, Literal["comment", "docstring", "string"]]
"""Where a part of a source text starts and ends, and what it is."""

_LONGEST_LINE = 2000
"""A longer line of code was made by a program."""
_MOST_COMMENT_STARTS = 30
_PROSE = re.compile(
    r"(?!CMakeLists|requirements).*\.(?i:md|markdown|mdx|txt|rst|adoc|org|tex)|[A-Z_-]+", re.DOTALL
)
_PAGES = (".html", ".htm")

# As in "the TODO column" or "TODO -> DONE", where the word is the name of something.
_AS_A_NAME = (
    r"(?! (?:lists?|items?|entr(?:y|ies)|columns?|cards?|tasks?|apps?|status|states?|comments?|markers?"
    r"|is|are|means|comes|and|or|to [A-Z])\b| ?(?:->|=|→|\(\)|[,/'\"`]|\.\w))"
)
_MARKER = rf"(?<![\w.`'\"/])(?:TODO\b{_AS_A_NAME}|TBD\b|FIXME\b)"
_FILLER = re.compile(
    r"\bX{2,3} ?%|(?i:\blorem ipsum\b|[\[<](?:insert|your|add|fill in)\b[^\[\]<>\n]{0,60}\bhere[\]>]"
    r"|\[(?:insert [^\[\]\n]{1,60}|placeholder)\](?![(\[]))"
)
_PROSE_STUB = re.compile(
    rf"{_MARKER}|\?\?\?|(?i:\bto be (?:filled in|written|determined)\b)|{_FILLER.pattern}"
)
_UNFILLED = re.compile(r"(?<!\$)\{\{ ?[\w.]++ ?\}\}")
_MARKED = re.compile(rf"^@?{_MARKER}|{_MARKER}(?=[:(])")
_COMMENT_STUB = re.compile(
    r"""^(?: \?\?\?$ | @todo\b | (?:todo|fixme)(?:$ | :?\ (?:implement|add|fill|finish|fix|handle|write)\b)
    | (?:(?:add|insert|put|write|implement)\ (?:\w+\ ){0,4}|your\ (?:\w+\ ){0,2})
      (?:code|logic|implementation|tests?|content)\ here$
    | (?:\w+\ ){0,3}(?:code|logic|implementation|content)\ (?:(?:would|will)\ go|goes)\ here$
    | (?:implementation|code|logic)\ here$ | (?:implement|fill\ in)\ (?:me|this|later|this\ later)$
    | to\ be\ (?:implemented|written|done|filled\ in)(?:\ later)?$ | left\ as\ an\ exercise
    | (?:placeholder|stub)\ (?:implementation|logic|for\ now)$
    | in\ a\ real\ (?:implementation|app|application|system),?\ (?:this|we|you|it)(?:\ would|'d)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_CODE_STUB = re.compile(
    r"\b(?:raise|throw|panic)\b[\w !.]{0,40}\(\s*[\"'`](?:TODO|FIXME)(?:[\"'`]|:? [Ii]mplement|: )"
    r"|\btodo!\(|(?:^\s*|(?<== )|(?<=\{ ))(?:TODO\((?:\"[^\"]*\")?\)|\?\?\?)(?= ?}?$)"
)

_PARTS = (
    r"(?:code|files?|class(?:es)?|functions?|methods?|imports?|logic|implementations?|contents?|tests?|cases"
    r"|fields|properties|props|routes|handlers|styles?|rules|config(?:uration)?|settings|lines|sections?"
    r"|components?|modules?|body|markup|html|css|jsx|script|document|text|definitions|dependencies|entries"
    r"|endpoints|members|template|page|steps|stuff)"
)
_OTHERS = r"(?:existing|remaining|previous|original|other|unchanged|(?:rest|remainder) of)"
_OTHER_PARTS = rf"(?:(?:all|the|your|keep|leave) ){{0,3}}{_OTHERS} (?:[\w.'-]+ ){{0,3}}{_PARTS}\b"
_SAME = r"(?:unchanged|untouched|unmodified|(?:the )?same(?: as (?:before|above))?|as (?:before|is|it was))"
_KEPT = rf"(?:(?:remains?|stays?|is|are|left|kept|continues?) ){{0,2}}{_SAME}"
_DROPPED = r"(?:(?:is|are) )?(?:omitted|elided|truncated|not shown|(?:goes |go )?here)"
_ELISION = re.compile(
    rf"(?:{_OTHER_PARTS}|(?:the )?rest(?: of [\w .]{{1,40}}?)?|everything (?:else|above|below))"
    rf"(?: above| below)?,? (?:{_KEPT}|{_DROPPED})"
    rf"|(?:keep |the |your )*(?:existing|previous|unchanged|rest of(?: the| your)?)"
    r" (?:code|file|implementation)"
    rf"|(?:[\w-]+ ){{0,2}}{_PARTS} (?:remains?|stays?) (?:unchanged|the same)|(?:same|unchanged) as before"
    rf"|(?:[\w-]+ ){{0,6}}(?:omitted|removed|truncated|skipped|elided) for brevity"
    rf"|no (?:other )?changes (?:above|below)(?: this line)?",
    re.IGNORECASE,
)
# Beside "...", fewer words are enough.
_DOTTED_ELISION = re.compile(
    rf"(?:and )?(?:{_OTHER_PARTS}(?: (?:for|of|from|in|above|below)\b.{{0,40}})?"
    rf"|more (?:\w+ )?{_PARTS}(?: here)?"
    rf"|(?:[\w-]+ ){{0,3}}(?:{_KEPT}|omitted)|(?:the )?rest(?: of(?: [\w.]+){{1,4}})?|so on|snip)",
    re.IGNORECASE,
)
_DOTS = re.compile(r"(?<!\.)\.{3,5}(?!\.)|…")
_ONLY_DOTS = re.compile(rf"\s*+[#/*<!;%-]++\s*+(?:{_DOTS.pattern})[\s*/>-]*+")
_DECORATION = " \t\r#/*!<>-;%={}[]()\"'_~"
_COMMENT_START = re.compile(r"#+|//+|/\*+|<!--|--+|;+|%+|\(\*|\{-|\"\"\"|'''|\bREM\b")
_PLAIN_COMMENT = re.compile(r"(?m)^(?:[ \t]*+(?=[#;%*]|--)|[^\n\"'`]*?(?<![^\s{])(?=# |//|/\*|<!--))(.+)")
_NO_CODE = re.compile(r"\s*+(?:pass|\.\.\.|.*[{(\[>])?\s*+")


def is_prose(name: str) -> bool:
    return bool(_PROSE.fullmatch(name.rpartition("/")[2]))


def in_prose(text: str) -> dict[int, str]:
    """The placeholders by line number. Quoted code may be an example, so it is not read."""
    found, is_template = {}, "{% " in text
    for number, row in enumerate(outside_fences(text), 1):
        row = CODE_SPAN.sub("``", row)
        set_off = row.lstrip(" *_").startswith(("<!--", "[", "(", "...", "…"))
        unfilled = None if is_template else _first(_UNFILLED, row)
        if stub := _first(_PROSE_STUB, row) or unfilled or (set_off and _elision(row, alone=True)):
            found[number] = stub
    return found


def suspects(name: str, text: str) -> Iterator[int]:
    """The lines that `in_code` might report. It is quick, so most files need no lexer."""
    for number, row in enumerate(text.split("\n"), 1):
        if len(row) <= _LONGEST_LINE:
            starts = islice(_COMMENT_START.finditer(row), _MOST_COMMENT_STARTS)
            tails = [row, *(row[start.start() :] for start in starts)]
            comments = (re.split(r"\*/|-->", tail)[0] for tail in tails)
            if (
                any(_stub(comment) or _elision(comment, alone=True) for comment in comments)
                or _CODE_STUB.search(row)
                or _page_filler(name, row)
            ):
                yield number


def in_code(name: str, text: str, spans: Sequence[Span] | None) -> dict[int, str]:
    """The placeholders by line number. Without `spans` from a lexer, only obvious comments are read."""
    rows = text.split("\n")
    parts = _by_line(rows, _obvious_comments(text) if spans is None else spans)
    found = {}
    for at, row in enumerate(rows):
        if len(row) > _LONGEST_LINE:
            continue
        stubs = [_page_filler(name, row)]
        for start, end, kind in parts[at]:
            if kind == "docstring":
                stubs.append(_first(_MARKED, _words(row[start:end])))
            elif kind == "comment":
                # After code, or within a longer comment, "same as before" describes what is there.
                around = (near for near in (at - 1, at + 1) if 0 <= near < len(rows))
                alone = bool(_NO_CODE.fullmatch(row[:start])) and not any(
                    _only_comment(rows[near], parts[near]) for near in around
                )
                stubs += [_stub(row[start:end]), _elision(row[start:end], alone=alone)]
        for match in _CODE_STUB.finditer(row):
            if not any(start <= match.start() < end for start, end, _ in parts[at]):
                stubs.append(match[0].strip())
        if stub := next(filter(None, stubs), None):
            found[at + 1] = stub
    return found


def _obvious_comments(text: str) -> list[Span]:
    return [(match.start(1), match.end(1), "comment") for match in _PLAIN_COMMENT.finditer(text)]


def _by_line(rows: list[str], spans: Sequence[Span]) -> list[list[Span]]:
    """For each line, the spans that touch it, in columns."""
    starts = [0]
    for row in rows:
        starts.append(starts[-1] + len(row) + 1)
    parts: list[list[Span]] = [[] for _ in rows]
    for start, end, kind in spans:
        for at in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
            parts[at].append((max(start - starts[at], 0), end - starts[at], kind))
    return parts


def _only_comment(row: str, parts: list[Span]) -> bool:
    return any(kind == "comment" and not row[:start].strip() and _words(row) for start, _, kind in parts)


def _words(comment: str) -> str:
    return " ".join(comment.strip(_DECORATION).removeprefix("REM ").split())


def _stub(comment: str) -> str | None:
    words = _words(comment)
    return _first(_MARKED, words) or _first(_COMMENT_STUB, _words(_DOTS.sub("", words)).rstrip(".!"))


def _elision(comment: str, *, alone: bool) -> str | None:
    said = _words(comment)
    if not said or len(said) > 120:
        return None
    words = _words(_DOTS.sub(" ", said)).rstrip(".")
    dotted = bool(_DOTS.search(said))
    if not words:
        return said if alone and _ONLY_DOTS.fullmatch(comment) else None
    patterns = [_ELISION, _DOTTED_ELISION] if dotted else [_ELISION] if alone else []
    # What is in brackets may be the remark itself, or an aside.
    readings = (words.replace("(", ""), words.partition(" (")[0])
    return said if any(pattern.fullmatch(text) for pattern in patterns for text in readings) else None


def _page_filler(name: str, row: str) -> str | None:
    """Filler text in a web page, which is checked as prose as well as code."""
    return _first(_FILLER, row) if name.lower().endswith(_PAGES) else None


def _first(pattern: re.Pattern[str], text: str) -> str | None:
    return match[0] if (match := pattern.search(text)) else None
