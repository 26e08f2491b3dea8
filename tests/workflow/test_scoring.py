import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.records.gates import Check, Eval, Score
from mailcrew.workflow.verdicts.scoring import combine, context, grade, needs_judge

weights = st.floats(1e-6, 1e6) | st.sampled_from([0.1, 0.2, 0.3, 1, 2])
thresholds = st.floats(0, 1, exclude_min=True) | st.sampled_from([0.1, 0.3, 0.5, 0.7, 1])
scored = st.lists(st.tuples(st.booleans(), weights), min_size=1, max_size=6)


def spec(results, **fields):
    return Score.model_validate({"scorers": [{"type": "contains", "value": "x"}] * len(results), **fields})


def checks(results):
    return [Check(name=f"s{index}", passed=bool(ok), score=ok) for index, ok in enumerate(results)]


@given(scored, weights, thresholds, st.floats(0, 1), st.booleans())
def test_skipping_the_judge_never_changes_a_weighted_outcome(pairs, weight, threshold, score, verdict):
    results, own = zip(*pairs, strict=True)
    gate = spec(results, combine="weighted", weights=[*own, weight], threshold=threshold, judge={"task": "?"})
    asked = combine(gate, checks(results), Check(name="judge", passed=verdict, score=score))
    unasked = combine(gate, checks(results))
    assert 0 <= unasked.score <= asked.score <= 1
    if needs_judge(gate, checks(results)):
        assert not unasked.passed
    else:
        assert unasked.passed
        assert asked.passed


@given(scored, thresholds)
def test_a_weighted_score_is_bounded_and_rises_with_each_pass(pairs, threshold):
    results, own = zip(*pairs, strict=True)
    gate = spec(results, combine="weighted", weights=list(own), threshold=threshold)
    assert combine(gate, checks(results)).score <= combine(gate, checks([True, *results[1:]])).score
    assert combine(gate, checks([True] * len(results))).passed
    assert not combine(gate, checks([False] * len(results))).passed


@given(st.lists(st.booleans(), min_size=1, max_size=5), st.booleans(), st.sampled_from([all, any]))
def test_all_and_any_mean_what_they_say_unless_a_judge_rules(results, verdict, rule):
    assert combine(spec(results, combine=rule.__name__), checks(results)).passed == rule(results)
    gate = spec(results, combine=rule.__name__, judge={"task": "?"})
    assert needs_judge(gate, checks(results))
    assert combine(gate, checks(results), Check(name="judge", passed=verdict, score=0.5)).passed == verdict


def test_a_score_on_the_threshold_passes_and_travels_as_strings():
    results = [True, True, False]
    verdict = combine(
        spec(results, combine="weighted", weights=[0.1, 0.7, 0.2], threshold=0.8), checks(results)
    )
    shown = context(verdict)
    assert (shown["score.combined"], shown["score.verdict"]) == ("0.8", "pass")
    assert (shown["score.results.0.passed"], shown["score.results.2.passed"]) == ("true", "false")


@pytest.mark.parametrize(
    ("score", "passed", "soft", "warned"),
    [
        (0.85, True, False, False),
        (0.84, True, False, True),
        (0.65, True, False, True),
        (0.64, False, True, True),
        (0.40, False, True, True),
        (0.39, False, False, True),
    ],
)
def test_each_band_of_an_eval_has_its_consequence(score, passed, soft, warned):
    gate = Eval.model_validate({"metrics": [{"name": "m", "kind": "budget_utility", "weight": 3}]})
    verdict = grade(gate, [Check(name="m", passed=True, score=score)])
    assert (verdict.passed, verdict.soft, bool(verdict.reasons)) == (passed, soft, warned)
