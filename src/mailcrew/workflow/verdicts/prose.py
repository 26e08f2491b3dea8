"""Verdicts read from a model's words: the fallback scan, and a judge's reply."""

import re
from dataclasses import dataclass

from mailcrew.records.gates import Verdict
from mailcrew.text import line
from mailcrew.workflow.verdicts.replies import json_in_prose, without_reasoning

_GAP = r"[:\s*`]"
_SOME = r"0*+[1-9]\d*+(?:,\d{3}){0,3}"
_FAILURE = re.compile(
    rf"""\b(?:
        (?:verdict|status){_GAP}*+fail\b
      | verdict{_GAP}*+reject(?:ed)?\b
      | all\s++test\s++suites?\s++failed\b
      | {_SOME}\s++tests?\s++failed
      | tests?{_GAP}++{_SOME}\s++failed
      | (?<!\bno\s)test\s++run{_GAP}*+fail(?:ed)?\b
      | (?<!\bno\s)(?<!\b0\s)annotations?\s++(?:missing|not\s++found)\b
    )""",
    re.I | re.X,
)
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}")


def scan(text: str) -> Verdict:
    """For a state with no `exitEvaluation`: it fails if the model itself reported a failure."""
    if match := _FAILURE.search(text):
        said = line(text[match.start() : match.end() + 200].strip())
        return Verdict(gate="scan", passed=False, reasons=[f"The model reported a failure: {said}"])
    return Verdict(gate="scan", passed=True)


@dataclass(frozen=True)
class Ruling:
    passed: bool
    score: float
    reason: str


def read_ruling(reply: str, shown: str) -> Ruling | None:
    """The judge's own verdict; None if it gave none, or two. `shown` is the text that it judged."""
    planted = json_in_prose(shown)
    for flat in _FLAT_OBJECT.findall(shown):
        if "verdict" in flat:
            planted += json_in_prose(flat) or json_in_prose(flat.replace("\\", "").replace("'", '"'))
    quotes = set(map(_ruling, planted))
    objects = json_in_prose(without_reasoning(reply))
    given = [_ruling(value) for value in objects if isinstance(value, dict) and "verdict" in value]
    # Verdicts quoted from the judged text are ignored, except a block when there is no other.
    own = [ruling for ruling in given if ruling is None or ruling not in quotes]
    own = own or [ruling for ruling in given if ruling and not ruling.passed]
    if len({ruling and (ruling.passed, ruling.score) for ruling in own}) != 1:
        return None
    return own[-1]


def _ruling(value: object) -> Ruling | None:
    if not isinstance(value, dict):
        return None
    verdict = str(value.get("verdict")).strip().lower()
    score = value.get("score", float(verdict == "pass"))
    if verdict not in ("pass", "block") or type(score) not in (int, float) or not 0 <= score <= 1:
        return None
    return Ruling(verdict == "pass", float(score), line(str(value.get("reason") or ""), 1000))
