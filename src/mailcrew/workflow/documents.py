"""What the completion gates look for in a task's text and in a deliverable's content."""

import re
from collections import Counter

from mailcrew.workflow.text import count, line

_HEADING = re.compile(r" {0,3}(#{1,6})\s")
_CRITERIA = re.compile(r"[\s#*_\d.-]*+acceptance[ _-]criteria\b", re.I)
_LABEL = re.compile(r"(?:\*\*[^*]++\*\*:?|[A-Z][\w ]{0,40}:)\s*+")
_GONE = re.compile(
    r"\b(?:is|are|be|been|was) (?:deleted|removed|gone)\b|\b(?:no longer|not) exists?\b"
    r"|^[\W\dx]*+(?:delete|remove) ",
    re.I,
)
_WORD = re.compile(r"[^\s`'\"()\[\],;]++")
_PATH = re.compile(r"(?:[\w.@+-]++/)*+[\w.@+-]++")
_SUFFIXES = frozenset(
    "adoc c cc cfg cjs cpp cs css csv docx gif go h hpp html ini ipynb java jpeg jpg js json jsonc jsonl "  # noqa: SIM905
    "jsx kt lock md mjs pdf php png proto py rb rs rst scss sh sql svg swift tex tf toml ts tsv tsx txt "
    "vue xlsx xml yaml yml".split()
)
_PRODUCTS = re.compile(r"(?:node|vue|next|nuxt|react|express|three|d3|chart|nest|angular)\.js", re.I)

_PLACEHOLDER = re.compile(
    r"\b(?:TODO|TBD|FIXME)\b|\bX{2,3} ?%|\?\?\?"
    r"|(?i:\blorem ipsum\b|\bto be (?:filled in|written|determined)\b"
    r"|[\[<](?:insert|your|add|fill in)\b[^\[\]<>\n]{0,60}\bhere[\]>]"
    r"|\[(?:insert [^\[\]\n]{1,60}|placeholder)\](?![(\[]))"
)
_TEMPLATE_STUB = re.compile(r"(?<!\$)\{\{ ?[\w.]++ ?\}\}")
_CODE_SPAN = re.compile(r"`[^`]*+`")

_ANCHOR = re.compile(r"<a\s(?:[^<>]{0,200}\s)?(?:id|name)=[^<>]{1,200}>(?:</a>)?", re.I)
_REFERENCES = re.compile(r" {0,3}#{1,6}[\s\d.]++(?:references|bibliography|sources|works cited)\b", re.I)
_NUMBERED = re.compile(r"\s*+(?:[-*] )?(?:\[\d++\]|\d++[.)])\s")
_AUTHOR = r"[A-Z][^\W\d]{1,30}+(?: et al\.?| (?:and|&) [A-Z][^\W\d]{1,30}+)"
_OTHER_CITATION = re.compile(
    rf"[(\[](?:{_AUTHOR},?|[A-Z][^\W\d]{{1,30}}+,) (?:19|20)\d\d[a-z]?[)\];]"
    rf"|\b{_AUTHOR} \((?:19|20)\d\d\)|\[@\w[^\[\]\s]{{0,60}}\]|\\cite\w?\{{"
)


def promised_paths(task: str) -> list[str]:
    """The files that a task's acceptance criteria name, less those that are to go."""
    paths = []
    for criterion in _criteria(task):
        for word in [] if _GONE.search(criterion) else _WORD.findall(criterion):
            path = word.removeprefix("**").rstrip(".:!?").removesuffix("**").removeprefix("./")
            stem, _, suffix = path.rpartition("/")[2].rpartition(".")
            a_file = stem and suffix.lower() in _SUFFIXES and not _PRODUCTS.fullmatch(path)
            if a_file and _PATH.fullmatch(path) and ".." not in path.split("/"):
                paths.append(path)
    return list(dict.fromkeys(paths))


def _criteria(task: str) -> list[str]:
    """A heading's section ends at the next of its rank; a label's, at the next heading or label."""
    found: list[str] = []
    rank = 0
    for text in task.splitlines():
        heading = _HEADING.match(text)
        if start := _CRITERIA.match(text):
            rank = len(heading[1]) if heading else 7
            found.append(text[start.end() :])
        elif (heading and len(heading[1]) <= rank) or (rank == 7 and _LABEL.fullmatch(text)):
            rank = 0
        elif rank:
            found.append(text)
    return found


def placeholder(text: str, *, prose: bool) -> str | None:
    """The placeholder in a line. `{{name}}` is one only in prose: in code it is often meant."""
    match = _PLACEHOLDER.search(text) or (prose and _TEMPLATE_STUB.search(_CODE_SPAN.sub("", text)))
    return match[0] if match else None


def is_single_pixel_png(head: bytes) -> bool:
    return head.startswith(b"\x89PNG\r\n\x1a\n") and head[16:24] == b"\0\0\0\1\0\0\0\1"


def structural_faults(markdown: str) -> list[str]:
    lines = _outside_fences(markdown)
    faults = (_stray_anchors(lines), _repeated_paragraphs(lines), _mixed_citations(lines))
    return [fault for fault in faults if fault]


def _outside_fences(markdown: str) -> list[str]:
    lines, fence = [], ""
    for text in markdown.splitlines():
        mark = re.match(r"\s*+(`{3,}+(?=[^`]*+$)|~{3,}+)", text)
        lines.append("" if fence or mark else text)
        if mark and not fence:
            fence = mark[1]
        elif mark and mark[1].startswith(fence):
            fence = ""
    return lines


def _stray_anchors(lines: list[str]) -> str | None:
    filled = [text for text in lines if text.strip()] + ["", ""]
    stray = sum(
        len(_ANCHOR.findall(_CODE_SPAN.sub("", text)))
        for text, following, underline in zip(filled, filled[1:], filled[2:], strict=False)
        if not (_HEADING.match(_ANCHOR.sub("", text)) or _HEADING.match(following))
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
        if _HEADING.match(text):
            listing = bool(_REFERENCES.match(text))
        elif listing:
            numbered = numbered or bool(_NUMBERED.match(text))
        else:
            body.append(text)
    other = _OTHER_CITATION.search(" ".join(body)) if numbered else None
    return f"the reference list is numbered, but the text cites as '{other[0]}'" if other else None
