"""What an earlier release stored is resumed, and what a later one stored is left alone."""

import json
import shutil

import pytest

from tests.proof.make_format_1 import KEPT, WORKFLOW, script


@pytest.fixture
def dev(crew):
    shutil.copytree(KEPT, crew.folder, dirs_exist_ok=True)
    crew.model.play(script({"finish": "Wrote the second."}))
    return crew.agent(workflow=WORKFLOW)


def test_a_task_stopped_in_format_1_goes_on_where_it_was(crew, dev, launcher):
    launcher.once(dev)
    assert (dev.project / "steps.txt").read_text().split() == ["entered", "first", "second", "left"]
    [request] = crew.model.requests
    assert "Wrote the first." in json.dumps(request.body) and "This item was interrupted" in request.text
    assert sorted(message.subject for message in crew.mail()) == [
        "Assignment 001 completed: Ended",
        "[Workflow] DONE: queued",
        "[Workflow] DONE: tides",
    ]
    assert [run.id for run in dev.runs()] == ["001", "002", "003", "004"]
    assert not dev.events("history_rebuilt")


@pytest.mark.parametrize("name", ["runs/002/run.json", "notebook.json", "quota_state.json"])
def test_a_newer_format_is_refused_with_every_byte_untouched(crew, dev, launcher, name):
    def stored():
        files = [
            path for folder in (dev.workspace, crew.repo) for path in folder.rglob("*") if path.is_file()
        ]
        return {path: path.read_bytes() for path in files if path.name != "agent.lock"}

    path = dev.workspace / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"formatVersion": 2, "id": ["another shape"]}))
    before = stored()
    refusal = launcher.once(dev, code=1).output
    assert path.name in refusal and "Upgrade" in refusal
    assert stored() == before and not crew.model.requests
