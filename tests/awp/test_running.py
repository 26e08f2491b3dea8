"""Imported packages, on the real command and daemon. The model is scripted."""

import json

from tests.support.awp import MANIFEST, delegation, evaluation, write_package
from tests.support.gates import agent, run_task


def finish(when, **outputs):
    return {
        "purpose": "work",
        "anywhere": when,
        "replies": [{"finish": {"summary": "Done.", "outputs": outputs}}],
    }


def test_a_package_of_three_agents_runs_to_its_end(tmp_path):
    claims = ["result.scout.confidence == 0.6", "result.analyst.confidence == 0.7", "result.writer.report"]
    metrics = [{"name": "each", "kind": "deterministic_assertion", "params": {"assertions": claims}}]
    write_package(tmp_path, evaluation(metrics=metrics))
    assert agent(tmp_path, "import-awp", "tide-report", "-o", "flow.json").returncode == 0
    # Each agent can answer only if its prompt holds what the one before it shared.
    runs = run_task(
        tmp_path,
        finish("### analyst.trend\nrising", report="High water.", confidence=0.8),
        finish("### scout.facts\nwet", trend="rising", confidence=0.7),
        finish("You are the scout.", facts="wet", confidence=0.6),
    )
    assert [(run.state, run.outcome) for run in runs] == [
        ("SCOUT", None),
        ("ANALYST", None),
        ("WRITER", "done"),
    ]
    assert [(verdict.gate, verdict.score) for verdict in runs[-1].verdicts] == [("expect", None), ("eval", 1)]


def test_a_delegation_loop_that_breaks_its_contract_escalates(tmp_path):
    write_package(tmp_path, delegation(max_depth=0))
    assert agent(tmp_path, "import-awp", "tide-report", "-o", "flow.json").returncode == 0
    (run,) = run_task(tmp_path, finish("You are the scout.", facts="wet"))
    assert run.outcome == "escalated"
    assert "$.confidence: required key is missing" in run.reason


def test_the_workflow_is_printed_apart_from_what_is_left_out(tmp_path):
    write_package(tmp_path, (MANIFEST, "memory", {"enabled": True}))
    done = agent(tmp_path, "import-awp", "tide-report", "--role", "qa")
    assert json.loads(done.stdout)["states"]["SCOUT"]["role"] == "qa"
    assert done.stderr == "Not carried over: memory\n"


def test_an_edited_workflow_is_not_overwritten(tmp_path):
    write_package(tmp_path)
    (tmp_path / "flow.json").write_text("mine")
    done = agent(tmp_path, "import-awp", "tide-report", "-o", "flow.json")
    assert (done.returncode, (tmp_path / "flow.json").read_text()) == (1, "mine")
    assert "already exists" in done.stderr
