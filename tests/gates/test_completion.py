import json

import pytest

from mailcrew.gates.completion import check_completion
from mailcrew.records.errors import Unavailable
from tests.support.gates import item
from tests.support.helpers import git

PIXEL = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1" + bytes(600)
RUBRIC = {"name": "clear", "kind": "rubric_judge", "params": {"rubric": "Is it clear?"}}


def verdicts(bench, gates, *replies, **fields):
    given, _ = check_completion(bench.job({"completionGates": gates}, *replies, **fields))
    return {verdict.gate: verdict for verdict in given}


def findings(bench, gates, **fields):
    return [
        reason
        for each in verdicts(bench, gates, **fields).values()
        if not each.passed
        for reason in each.reasons
    ]


def ruling(mark):
    return json.dumps({"score": mark, "verdict": "pass", "reason": "So it seems."})


def claim(expr, **fields):
    return {"name": "claim", "kind": "deterministic_test", "params": {"expr": expr}, **fields}


def test_a_broken_contract_is_reported_by_path(bench):
    expect = {
        "required": ["done", "files"],
        "properties": {"done": {}, "files": {"items": {"type": "string"}}},
        "additionalProperties": False,
    }
    (verdict,), _ = check_completion(bench.job({"expect": expect}, outputs={"files": ["a", 2]}))
    assert verdict.reasons == ["$.done: required key is missing", "$.files[1]: 2 is not of type 'string'"]
    outputs = {"done": True, "files": [], "branch": "from-the-mail", "score.verdict": "block"}
    (verdict,), _ = check_completion(bench.job({"expect": expect}, outputs=outputs))
    assert verdict.passed


def test_a_contract_that_is_no_schema_fails(bench):
    (verdict,), _ = check_completion(bench.job({"expect": {"type": "thing"}}))
    assert not verdict.passed
    assert "not a valid JSON Schema" in verdict.reasons[0]


def test_deliverables_must_exist_and_hold_something(bench):
    bench.begin({"a.md": "text", "docs/deep/b.md": "text", "blank.md": " \n", "[t1].md": "text"})
    wanted = ["./a.md", "docs/**/*.md", "docs/", "{{name}}.md", "blank.md", "*.csv", "{{wild}}"]
    found = findings(bench, {"deliverables": wanted}, context={"name": "[t1]", "wild": "*"})
    assert found == ["blank.md is empty", "*.csv is missing", "* is missing"]


@pytest.mark.parametrize("path", ["{{up}}", "{{blank}}", "link.md", "{{unset}}"])
def test_a_deliverable_outside_the_project_does_not_count(bench, path):
    (bench.project.parent / "beside.md").write_text("text")
    (bench.project / "link.md").symlink_to("../beside.md")
    (reason,) = findings(bench, {"deliverables": [path]}, context={"up": "../beside.md", "blank": ""})
    assert "cannot run" in reason


def test_auto_reads_the_acceptance_criteria(bench):
    bench.begin({"src/app.py": "code"})
    task = "## Acceptance Criteria\n- app.py runs\n- docs/guide.md explains it"
    assert findings(bench, {"deliverables": "auto"}, prompt=task) == ["docs/guide.md is missing"]
    verdict = verdicts(bench, {"deliverables": "auto"})["deliverables"]
    assert verdict.passed
    assert "name no file" in verdict.reasons[0]


def test_only_placeholders_that_the_run_added_are_held_against_it(bench):
    bench.begin({"a.md": "TODO old\n", "b.md": "TODO old\n", ".gitignore": "out/\n"})
    bench.write({"a.md": "TODO old\nUp XX%\r\n", "out/c.md": "???", "d.py": "# TODO", "e.png": b"\0TODO"})
    assert findings(bench, {"deliverables": ["**/*.md"], "placeholder": True}) == [
        "a.md:2 holds the placeholder 'XX%': Up XX%",
        "out/c.md:1 holds the placeholder '???': ???",
    ]
    assert [found.split(":")[0] for found in findings(bench, {"placeholder": True})] == ["a.md", "d.py"]


def test_token_files_and_broken_documents_are_rejected(bench):
    bench.begin()
    bench.write({"chart.png": PIXEL, "small.txt": "x" * 511, "a.md": '<a id="x"></a>\nText.\n\n' * 30})
    assert findings(bench, {"file": True, "structuralIntegrity": True}) == [
        "chart.png is a 1x1 PNG",
        "small.txt has 511 bytes, and needs at least 512",
        "a.md: 30 anchors are not directly before a heading",
    ]
    assert findings(bench, {"deliverables": ["small.txt"], "file": {"minBytes": 511}}) == []


def test_any_change_to_a_protected_path_is_rejected(bench):
    bench.begin({"tests/a.py": "1", "tests/b.py": "1", "flow.json": "1", "app.py": "1"})
    bench.write({"tests/a.py": "2", "tests/.hidden/new.py": "1", "app.py": "2"})
    (bench.project / "flow.json").rename(bench.project / "moved.json")
    gates = {"protectedPaths": ["{{folder}}/", "flow.*"]}
    found = findings(bench, gates, local={"folder": "tests"}, outputs={"folder": "elsewhere"})
    assert [text.split(". Put")[0] for text in found] == [
        "flow.json is protected, and was deleted",
        "tests/.hidden/new.py is protected, and was added",
        "tests/a.py is protected, and was modified",
    ]


def test_a_committed_change_is_rejected_until_the_commit_is_undone_too(bench):
    git(bench.project, "init")
    bench.write({"test.py": "1"})
    git(bench.project, "add", ".")
    git(bench.project, "commit", "-m", "Start")
    bench.begin()
    bench.write({"test.py": "2"})
    git(bench.project, "commit", "-am", "Cheat")
    gates = {"protectedPaths": ["test.py"]}
    assert "was modified" in findings(bench, gates)[0]
    bench.write({"test.py": "1"})
    assert "a commit changes it" in findings(bench, gates)[0]
    git(bench.project, "commit", "-am", "Undo")
    assert findings(bench, gates) == []


def test_a_run_answers_for_its_own_stretches_of_work_only(bench):
    bench.begin({"tests/a.py": "1", "tests/b.py": "1"})
    first = bench.baseline
    bench.write({"tests/a.py": "2"})
    parked = bench.checkout.snapshot()
    earlier = {
        "spans": [(first.tree, parked.tree)],
        "changes": bench.checkout.changes(first.tree, parked.tree),
    }
    bench.begin({"tests/b.py": "by another task"})
    (reason,) = findings(bench, {"protectedPaths": ["tests"]}, **earlier)
    assert reason.startswith("tests/a.py")
    bench.write({"tests/a.py": "1"})
    assert findings(bench, {"protectedPaths": ["tests"]}, **earlier) == []


def test_critique_takes_the_mean_over_the_items(bench):
    bench.begin()
    bench.write({"app.py": "the_new_code\n"})
    items = [item("Did one.", "One"), item("Did two.", "Two", 2)]
    assert verdicts(bench, {"critique": {}}, ruling(0.9), ruling(0.3), items=items)["critique"].passed
    assert "+the_new_code" in bench.asked
    verdict = verdicts(bench, {"critique": {}}, ruling(0.9), ruling(0.2), items=items)["critique"]
    assert verdict.reasons == ["The mean score 0.55 is below 0.6.", "Two: So it seems."]


def test_eval_is_the_weighted_mean_of_every_kind(bench):
    metrics = [
        claim("result.n == 1", weight=2),
        {
            "name": "some",
            "kind": "deterministic_assertion",
            "params": {"assertions": ["true", "result.absent"]},
        },
        {"name": "policy", "kind": "policy_score", "params": {"assertions": ["state.safe"]}},
        {"name": "cheap", "kind": "budget_utility", "weight": 2},
        RUBRIC | {"weight": 2},
    ]
    run = {"outputs": {"n": 1}, "context": {"safe": "false"}, "usage": {"inputTokens": 2500}}
    gates, quota = {"eval": {"metrics": metrics}}, {"perTask": {"tokens": 10_000}}
    verdict = verdicts(bench, gates, ruling(0.5), quota=quota, **run)["eval"]
    assert [check.score for check in verdict.checks] == [1, 0.5, 0, 0.75, 0.5]
    assert (verdict.score, verdict.passed, verdict.soft) == (0.625, False, True)


def test_no_model_is_asked_once_the_work_is_rejected(bench):
    gates = {"deliverables": ["absent.md"], "critique": {}, "eval": {"metrics": [RUBRIC]}}
    assert list(verdicts(bench, gates)) == ["deliverables"]
    assert bench.llm.requests == []
    assert not verdicts(bench, {"eval": {"metrics": [claim("false", weight=9), RUBRIC]}})["eval"].passed
    assert bench.llm.requests == []


def test_a_soft_failure_does_not_excuse_the_critique(bench):
    gates = {"critique": {}, "eval": {"metrics": [claim("true"), claim("false")]}}
    given = verdicts(bench, gates, ruling(0))
    assert given["eval"].soft
    assert not given["critique"].passed


def test_a_failed_call_fails_the_gate_but_an_outage_is_a_wait(bench):
    gates = {"eval": {"metrics": [claim("true", weight=99), RUBRIC]}}
    verdict = verdicts(bench, gates, {"raw": "oops"})["eval"]
    assert not verdict.passed
    assert "cannot run" in verdict.reasons[0]
    with pytest.raises(Unavailable):
        verdicts(bench, gates, {"status": 429})


def test_the_fingerprint_follows_files_and_outputs_but_not_claims(bench):
    def fingerprint(**fields):
        return check_completion(bench.job({"completionGates": {"deliverables": ["out/*"]}}, **fields))[1]

    bench.begin({".gitignore": "out/\n"})
    prints = [fingerprint()]
    assert fingerprint(items=[item("Really fixed now.")]) == prints[0]
    prints.append(fingerprint(outputs={"done": True}))
    for files in ({"a.md": "1"}, {"out/ignored.md": "1"}, {"out/ignored.md": "2"}):
        bench.write(files)
        prints.append(fingerprint())
    assert len(set(prints)) == 5


def test_a_gate_that_cannot_know_what_changed_fails(bench):
    (reason,) = findings(bench, {"protectedPaths": ["tests"]}, baseline=None)
    assert "changes are unknown" in reason


def test_findings_hold_no_secret_and_no_undecodable_name(bench):
    token = "hunter2hunter2"
    bench.begin()
    bench.write({"a.md": f"TODO rotate https://me:{token}@example.invalid/", "caf\udce9.md": ""})
    found = findings(bench, {"deliverables": ["*.md"], "placeholder": True})
    assert found[0] == "caf?.md is empty"
    assert "TODO rotate" in found[1]
    assert token not in found[1]


def test_in_code_only_comments_that_the_run_added_are_placeholders(bench):
    bench.begin({"cart.js": "// TODO: old\nadd();\nremove();\n"})
    kept = "// TODO: old\nconst sample = `\n// FIXME: text\n`;\nadd(Kind.TODO);\n"
    bench.write({"cart.js": f"{kept}/* ... remaining functions ... */\n"})
    (reason,) = findings(bench, {"placeholder": True})
    assert reason.startswith("cart.js:6 holds the placeholder '... remaining functions ...'")
