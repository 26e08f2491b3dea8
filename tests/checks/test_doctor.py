"""`agent doctor`, against real folders, remotes and a scripted model."""

import json
from pathlib import Path

from mailcrew.checks.doctor import examine
from tests.support.helpers import program


def results(agent):
    return {found.check: found for found in examine(agent.path)}


def test_a_healthy_agent_passes_with_one_request_and_nothing_left_behind(crew):
    program("bwrap")
    dev = crew.agent(sandbox={"mode": "bubblewrap"}, workspace={"projectRepo": str(crew.origin())})
    found = {each["check"]: each["result"] for each in json.loads(dev.run("doctor", "--json").stdout)}
    assert {found[check] for check in ("mailbox", "project remote", "sandbox", "model")} == {"ok"}
    assert "disk" in found and len(crew.model.requests) == 1 and not dev.workspace.exists()


def test_each_fault_is_found_and_comes_with_its_fix(crew, tmp_path):
    crew.model.play([{"replies": [{"status": 401, "text": "Bad key"}]}])
    dev = crew.agent(workspace={"projectRepo": str(tmp_path / "gone.git")})
    found = results(dev)
    assert (found["model"].result, found["project remote"].result) == ("error", "error")
    assert "apiKeyEnv" in found["model"].fix and "workspace.projectRepo" in found["project remote"].fix
    assert found["sandbox"].result == "warning"
    assert "apiKeyEnv" in dev.run("doctor", code=1).stdout

    (tmp_path / "file").touch()
    dev.configure(logging={"path": str(tmp_path / "file" / "agent.log")})
    assert any(
        each.result == "error" and "logging.path" in each.detail + each.fix for each in examine(dev.path)
    )
    dev.configure(agent={"taskRetryCont": 1})
    assert any("taskRetryCount" in each.fix for each in examine(dev.path))
    assert results(dev)["the rest"].result == "skipped"


def test_the_embedded_model_is_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"agent": {"role": "qa"}, "mailbox": {"repoPath": "."}}))
    found = {each.check: each for each in examine(path)}
    assert (found["model"].result, found["git identity"].result) == ("skipped", "warning")
    assert list(Path.home().iterdir()) == [path]
