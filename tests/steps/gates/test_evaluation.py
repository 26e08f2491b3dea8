import pytest

from mailcrew.records.errors import OverBudget, Unavailable
from mailcrew.steps.gates.evaluation import evaluate
from mailcrew.system import clock
from tests.support.gates import item

QUESTION = {"prompt": "Is {{feature}} done?", "mapping": {"true": "success", "false": "failure"}}


def test_the_model_is_shown_what_really_happened(bench):
    bench.begin()
    bench.write({"app.py": "one\ntwo\n"})
    job = bench.job(
        {"exitEvaluation": QUESTION},
        "false\nThe tests fail.",
        context={"feature": "login"},
        items=[item("All tests pass.")],
        outputs={"commits": "abc123"},
        commands=[
            {"source": "model", "command": "pytest", "exitCode": 1, "output": "2 failed", "at": clock.now()}
        ],
    )
    verdict = evaluate(job)
    assert (verdict.passed, verdict.reasons) == (False, ["The evaluation answered: false The tests fail."])
    for fact in (
        "Is login done?",
        "All tests pass.",
        "exit 1: pytest",
        "2 failed",
        "app.py (added, +2 -0)",
        "abc123",
    ):
        assert fact in bench.asked
    assert bench.llm.requests[0].purpose == "evaluate"


@pytest.mark.parametrize("reply", [{"status": 400}, {"text": "true", "ending": "cut_off"}])
@pytest.mark.parametrize("default", ["success", "failure"])
def test_a_failed_call_gives_the_default_outcome(bench, reply, default):
    verdict = evaluate(bench.job({"exitEvaluation": QUESTION | {"defaultOutcome": default}}, reply))
    assert verdict.passed == (default == "success")
    assert "could not be made" in verdict.reasons[0]


def test_an_outage_or_a_spent_budget_is_no_verdict(bench):
    with pytest.raises(Unavailable):
        evaluate(bench.job({"exitEvaluation": QUESTION}, {"status": 503}))
    with pytest.raises(OverBudget):
        evaluate(
            bench.job(
                {"exitEvaluation": QUESTION}, quota={"perTask": {"tokens": 5}}, usage={"inputTokens": 9}
            )
        )
