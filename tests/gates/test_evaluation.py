import pytest

from mailcrew.gates.evaluation import evaluate
from mailcrew.records.errors import OverBudget, Unavailable
from mailcrew.system import clock
from tests.support.gates import item
from tests.support.helpers import git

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


@pytest.mark.parametrize("reply", [{"raw": "oops"}, {"text": "true", "ending": "cut_off"}])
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


def test_the_model_is_shown_the_states_prompt_and_the_diff_and_no_plumbing(bench):
    bench.begin()
    bench.write({"app.py": "the_new_code\n" + "more\n" * 100_000})
    hidden = [
        'test -e .git && git reset -q --hard && git checkout -B x "$(git rev-parse HEAD || echo a)"',
        "for pause in 1 2; do ! git ls-remote origin HEAD >/dev/null || break; sleep $pause; done",
    ]
    shown = [("entry", "git pull && make test", 0), ("entry", "git diff --stat", 0), ("entry", "git fetch", 1),
             ("model", "git add -A", 0), ("entry", "test -f app.py", 0)]  # fmt: skip
    commands = [*(("entry", command, 0) for command in hidden), *shown]
    state = {
        "prompt": "Build {{feature}} for {{taskDescription}}.",
        "onEntryCommands": [{"command": "git rev-parse {{target}}", "captureAs": "tip"}],
        "exitEvaluation": QUESTION,
    }
    job = bench.job(
        state,
        context={"feature": "login"},
        outputs={"tip": "inner", "branch": "inner", "_mark": "inner", "coverage": "91"},
        commands=[
            {"source": s, "command": c, "exitCode": code, "at": clock.now()} for s, c, code in commands
        ],
    )
    evaluate(job)
    for text in (
        "Build login for (the task above).",
        "+the_new_code",
        "coverage = 91",
        *(c for _, c, _ in shown),
    ):
        assert text in bench.asked
    for text in ("git reset", "ls-remote", "rev-parse", "inner"):
        assert text not in bench.asked
    assert len(bench.asked) < 20_000


def test_a_state_that_changed_nothing_is_shown_the_tasks_change_and_its_checks(bench):
    git(bench.project, "init")
    ids = []
    for text in ("before\n", "after\n"):
        bench.write({"app.py": text})
        git(bench.project, "add", ".")
        git(bench.project, "commit", "-m", text)
        ids.append(bench.checkout.snapshot().head)
    bench.begin()
    change = {
        "repository": "r", "target": "main", "branch": "b", "base": ids[0], "commit": ids[1],
        "files": [{"path": "app.py", "status": "modified", "added": 1, "removed": 1}],
        "checks": [{"name": name, "passed": passed, "commit": ids[1]} for name, passed in [("tests", True), ("lint", None)]],
    }  # fmt: skip
    evaluate(bench.job({"exitEvaluation": QUESTION}, own_change=change))
    for text in ("-before\n+after", "app.py (modified, +1 -1)", "tests: passed", "lint: not run"):
        assert text in bench.asked
    evaluate(bench.job({"exitEvaluation": QUESTION}, own_change=change | {"commit": "1" * 40}))
    assert "The diff cannot be shown" in bench.asked
    bench.write({"app.py": "again\n"})
    evaluate(bench.job({"exitEvaluation": QUESTION}, own_change=change))
    assert "-after\n+again" in bench.asked
    assert "tests: passed" not in bench.asked
