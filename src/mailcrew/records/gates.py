"""The gates that a state can declare, and the one kind of verdict that they all return."""

from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Closed, Open, Record


class Check(Record):
    """One scorer's, metric's or judge's part in a verdict."""

    name: str
    passed: bool
    score: float
    detail: str = ""


class Verdict(Record):
    gate: str
    """`exitEvaluation`, `scan`, `expect`, `score`, or a key of `completionGates`."""
    passed: bool
    score: float | None = None
    reasons: list[str] = Field(default_factory=list)
    """Why it failed; on a pass, warnings."""
    checks: list[Check] = Field(default_factory=list)
    soft: bool = False
    """A failure that earns one repair, and after that passes with a warning."""


class ExitEvaluation(Open):
    prompt: str
    response_format: Literal["boolean", "enum"] = "boolean"
    choices: list[str] = Field(default_factory=list)
    mapping: dict[str, str] = Field(default_factory=dict)
    """Answer to `success` or `failure`."""
    default_outcome: Literal["success", "failure"] = "failure"
    """For an answer that is missing, unclear or not mapped."""


class Score(Closed):
    target: Any = None
    scorers: list[Any] = Field(default_factory=list)
    on_block: Literal["fail", "retry"] = "fail"


class CompletionGates(Closed):
    max_rejected_completions: int = Field(2, ge=1)
