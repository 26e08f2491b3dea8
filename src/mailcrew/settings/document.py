"""One file that a person wrote, and what was found wrong in it, each with its line."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mailcrew.records.errors import Invalid
from mailcrew.records.finding import Finding
from mailcrew.settings import jsonc
from mailcrew.settings.jsonc import KeyPath
from mailcrew.settings.reading import read_text, text_of
from mailcrew.settings.rules import Rule
from mailcrew.text import line

T = TypeVar("T")
MAX_SUGGESTIONS = 50
MAX_FINDINGS = 1000


class Document:
    """Reads the file, unless its text is given. `data` is None if it holds no JSON object."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self.findings: list[Finding] = []
        self.data: dict[str, Any] | None = None
        self._outline: jsonc.Outline | None = None
        self._suggestions = 0
        self._reported: Counter[str] = Counter()
        if text is None:
            text = read_text(path, self._report_file)
        else:
            text = text_of(text.encode(errors="replace"), self._report_file)
        self._text = text or ""
        if text is not None:
            self._parse()

    def report(self, rule: Rule, path: KeyPath, problem: str, fix: str, *, at: int | None = None) -> None:
        # Counted by severity, so that no flood of warnings hides an error.
        self._reported[rule.severity] += 1
        if self._reported[rule.severity] > MAX_FINDINGS:
            return
        if self._reported[rule.severity] == MAX_FINDINGS:
            fix = f"{fix} Further {rule.severity}s in this file are left out.".strip()
        if at is None and self._outline:
            at = bisect_left(self._line_ends, self._outline.descend(path)[0].key_start) + 1
        found = Finding(code=rule.code, severity=rule.severity, problem=problem, fix=fix)
        self.findings.append(found.at(self.path, at, dotted(path)))

    def suggest(self, word: str, choices: Iterable[str], otherwise: str = "") -> str:
        """A "Did you mean ...?" hint. Each compares every choice, so a file gets a limited number."""
        self._suggestions += 1
        if self._suggestions > MAX_SUGGESTIONS:
            return otherwise
        folded = {choice[:100].lower(): choice for choice in choices}
        close = get_close_matches(word[:100].lower(), folded, n=1, cutoff=0.7)
        return f"Did you mean {quoted(folded[close[0]])}?" if close else otherwise

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    def _report_file(self, rule: Rule, problem: str, fix: str) -> None:
        self.report(rule, (), problem, fix)

    def _parse(self) -> None:
        try:
            data, self._outline = jsonc.parse(self._text)
        except jsonc.InvalidJson as error:
            rule = Rule.TOO_BIG if isinstance(error, jsonc.JsonTooBig) else Rule.SYNTAX
            self.report(rule, (), error.problem, error.fix, at=error.line)
            return
        if not isinstance(data, dict):
            self.report(Rule.BAD_VALUE, (), "The file does not hold an object.", "Put its keys inside { }.")
            return
        self.data = data
        for path in self._outline.repeats():
            self.report(Rule.REPEATED_KEY, path, "This key is repeated, and the last one wins.", "Keep one.")


def dotted(path: KeyPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{line(part, 80)}" for part in path)
    return "".join(parts).removeprefix(".")


def quoted(value: object) -> str:
    """A value as the file spells it, kept short."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:97]}..."


def findings_of(*documents: Document) -> list[Finding]:
    return [
        finding
        for document in documents
        for finding in sorted(document.findings, key=lambda finding: finding.line or 0)
    ]


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def raise_errors(findings: Iterable[Finding]) -> None:
    """Raises `Invalid` with the errors among the findings, if there are any."""
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise Invalid(errors)


def stop_at_errors(findings: list[Finding]) -> None:
    """Like `raise_errors`, but the warnings are raised with them."""
    if has_errors(findings):
        raise Invalid(findings)


def valid_or_raise(value: T | None, *documents: Document) -> T:
    findings = findings_of(*documents)
    if value is None or has_errors(findings):
        raise Invalid(findings)
    return value
