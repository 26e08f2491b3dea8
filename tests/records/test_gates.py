import pytest
from pydantic import ValidationError

from mailcrew.records.gates import CompletionGates, Score

HAS = {"type": "contains", "value": "ok"}
BUDGET = {"name": "cheap", "kind": "budget_utility"}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({}, "needs a scorer or a judge"),
        ({"scorers": [HAS | {"pattern": "x"}]}, "pattern\n  Extra inputs"),
        ({"scorers": [{"type": "vibes"}]}, "'vibes'"),
        ({"scorers": [{"type": "contains", "value": ""}]}, "at least 1 character"),
        ({"scorers": [{"type": "regex", "pattern": "("}]}, "not a regular expression"),
        ({"scorers": [{"type": "length-range"}]}, "needs min, max or both"),
        ({"scorers": [{"type": "length-range", "min": 3, "max": 2}]}, "is above max"),
        ({"scorers": [{"type": "code-compiles", "language": "rust"}]}, "'typescript'"),
        ({"scorers": [HAS], "weights": [1]}, "weights has a meaning only"),
        ({"scorers": [HAS], "threshold": 0.5}, "threshold has a meaning only"),
        ({"scorers": [HAS], "combine": "weighted", "weights": [0]}, "greater than 0"),
        ({"scorers": [HAS], "combine": "weighted", "threshold": 0}, "greater than 0"),
        (
            {"scorers": [HAS], "combine": "weighted", "weights": [1], "judge": {"task": "?"}},
            "then the judge's",
        ),
        ({"scorers": [HAS], "target": {"file": "../x"}}, "relative to the project"),
    ],
)
def test_a_misshapen_score_is_refused_with_the_cause(given, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Score.model_validate(given)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"deliverables": "report.md"}, "'auto'"),
        ({"protectedPaths": ["/tests"]}, "relative to the project"),
        ({"critique": {"minScore": 2}}, "less than or equal to 1"),
        ({"eval": {"metrics": [BUDGET | {"weight": 0}]}}, "a weight above 0"),
        ({"eval": {"metrics": [BUDGET | {"kind": "rubric_judge"}]}}, "needs params.rubric"),
        ({"eval": {"metrics": [BUDGET | {"params": {"expr": "1"}}]}}, "does not belong to budget_utility"),
        ({"eval": {"metrics": [BUDGET], "thresholds": {"accept": 0.5}}}, "accept >= retry >= fail"),
    ],
)
def test_misshapen_completion_gates_are_refused_with_the_cause(given, complaint):
    with pytest.raises(ValidationError, match=complaint):
        CompletionGates.model_validate(given)


def test_gates_survive_being_frozen_with_a_run():
    score = Score.model_validate(
        {"scorers": [{"type": "json-schema", "schema": {}}], "target": {"file": "a"}}
    )
    gates = CompletionGates.model_validate({"file": {"minBytes": 9}, "eval": {"metrics": [BUDGET]}})
    assert Score.model_validate_json(score.model_dump_json()) == score
    assert CompletionGates.model_validate_json(gates.model_dump_json()) == gates
