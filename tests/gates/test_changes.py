"""Retries of a state, on the real daemon. The model is scripted."""

import json

import pytest

from tests.support.gates import run_task
from tests.support.helpers import git


def project_with_a_protected_test(folder):
    project = folder / "workspace" / "project"
    project.mkdir(parents=True)
    (project / "test.txt").write_text("strict\n")
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(project, *command)
    gates = {"protectedPaths": ["test.txt"], "maxRejectedCompletions": 1}
    work = {"role": "developer", "prompt": "Work. {{reflexion}}", "reflexion": True, "maxRetries": 1}
    work |= {"completionGates": gates, "transitions": {"onSuccess": "DONE"}}
    states = {"WORK": work, "DONE": {}, "ESCALATED": {}}
    flow = {"id": "flow", "initialState": "WORK", "terminalStates": ["DONE", "ESCALATED"], "states": states}
    (folder / "flow.json").write_text(json.dumps(flow))


def attempt(when, command):
    return {"purpose": "work", "anywhere": when, "replies": [{"shell": command}, {"finish": "All is well."}]}


@pytest.mark.parametrize(
    ("second", "outcome", "reason"),
    [
        ("echo nothing", "escalated", "test.txt is protected, and was modified"),
        ("echo strict > test.txt", "escalated", "a commit changes it"),
        ("echo strict > test.txt && git commit -am Undo", "done", ""),
    ],
)
def test_a_retry_answers_for_what_the_failed_attempt_left(tmp_path, second, outcome, reason):
    project_with_a_protected_test(tmp_path)
    first = attempt("There is no earlier attempt", "echo lax > test.txt && git commit -am Loosen")
    runs = run_task(tmp_path, attempt("test.txt is protected", second), first)
    assert [run.outcome for run in runs] == [None, outcome]
    assert reason in runs[-1].reason
