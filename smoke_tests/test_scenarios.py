"""Every scenario on the scripted model, the basic one on every back end, and `--live`."""

import json
import os
import subprocess
import sys

import pytest

from mailcrew.llm.scripted_server import ScriptedServer
from smoke_tests import harness, scenario
from tests.support.backends import NAMED, backend_setup
from tests.support.helpers import ROOT
from tests.support.isolated import isolated


@pytest.mark.parametrize("name", scenario.names())
def test_the_scenario_passes(name, tmp_path):
    with ScriptedServer() as model:
        result = harness.run(scenario.load(name), tmp_path, model)
    assert not result.faults, str(result)


def basic_passes_on(backend, root):
    with ScriptedServer() as model:
        llm, variables = backend_setup(backend, model)
        result = harness.run(scenario.load("basic"), root, model, {"llm": llm}, variables)
        assert not result.faults, str(result)
        return model.requests


def test_the_basic_scenario_passes_on_anthropic(tmp_path):
    assert {seen.path for seen in basic_passes_on("anthropic", tmp_path)} == {"/v1/messages"}


@pytest.mark.parametrize("backend", ["copilot", "acp"])
@isolated
def test_the_basic_scenario_passes_through_the_copilot_cli(backend, tmp_path):
    requests = basic_passes_on(backend, tmp_path)
    assert any("x-mailcrew-step" not in seen.headers or "copilot" in seen.text.lower() for seen in requests)


@pytest.mark.parametrize("agent", NAMED if os.environ.get("MAILCREW_TEST_WHOLE_CONTRACT") else ["codex"])
@isolated
def test_the_basic_scenario_passes_through_a_named_agent(agent, tmp_path):
    assert all("x-mailcrew-step" not in seen.headers for seen in basic_passes_on(agent, tmp_path))


def test_live_uses_the_configured_model_and_prints_the_pass_rate_tokens_and_cost(tmp_path):
    """The "user's model" is a scripted one that knows the basic scenario only, so the other fails."""
    with ScriptedServer(scenario.load("basic").script) as model:
        llm = model.llm(prices={"scripted": {"input": 1, "output": 2}})
        config = tmp_path / "config.json"
        config.write_text(json.dumps({"agent": {"role": "qa"}, "mailbox": {"repoPath": "."}, "llm": llm}))
        names = ["basic", "cheating", "git-history"]
        command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-m", "smoke_tests", "--live", "-c", config]
        done = subprocess.run([*command, *names], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "skip  cheating" in done.stdout
    assert "Not true: each file has its own commit" in done.stdout
    total = done.stdout.splitlines()[-1]
    assert total.startswith(f"1 of 2 passed (50%) on the configured model: {len(model.requests)} requests, ")
    assert "tokens, cost $0.0" in total
