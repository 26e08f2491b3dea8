"""Whatever a file holds, the answer is findings, and never a traceback."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.checks.config import check_config
from mailcrew.checks.workflow import check_workflow_text
from mailcrew.settings import jsonc
from tests.support.authoring import config_file, merged, nested, save, workflow
from tests.support.helpers import ROOT

MEMBER = {"hostname": "h", "role": "qa", "uri": "a2a://h:1"}
CONFIG = {
    "agent.workflowFile": "a.workflow.json",
    "mailbox.repoPath": "mail",
    "teamMembers": [MEMBER],
    "llm": {
        "provider": "local",
        "model": "a/b",
        "fallbacks": [{"baseUrl": "http://h", "script": "config.json"}],
    },
    "workspace": {"projectRepo": "x", "workingFolder": "p"},
    "quota": {"enabled": True, "overrides": {"limits": {"daily": 1}}},
    "communication.a2a": {"host": "::1", "tls": {"certPath": "c"}},
    "sandbox.writable": ["w"],
}
STATE = {
    "onExitCommands": [{"command": "git push {{x}} || true", "captureAs": "x"}],
    "exitActions": [{"type": "set_context", "params": {"key": "k", "value": "v"}}],
    "exitEvaluation": {"prompt": "?", "mapping": {"true": "success"}},
    "expect": {"required": ["x"], "properties": {"x": {}}},
    "score": {"target": {"file": "f"}, "scorers": [{"type": "regex", "pattern": "a"}]},
    "completionGates": {"deliverables": ["a"], "file": {"minBytes": 1}},
    "transitions": {"when": [{"if": "true", "to": "DONE"}]},
    "variables": [{"name": "v", "default": 1}],
}
FILES = {
    "config.json": merged(jsonc.loads((ROOT / "config.example.json").read_text()), nested(CONFIG)),
    "a.workflow.json": workflow({"BUILD": STATE}),
    "a.task-manifest.json": {"workflowId": "flow", "tasks": [{"taskId": "a", "spec": "s", "dependsOn": []}]},
    "roles.json": {"developer": {"name": "D", "notYourJob": ["x"], "whatBelongsOnTheBranch": {"a": ["b"]}}},
    "custom_instructions.json": jsonc.loads((ROOT / "custom_instructions.example.json").read_text()),
    "mail/mailbox/team.json": {"team": {"name": "t"}, "agents": [MEMBER]},
}
ODD = [
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    " ",
    "~nobody/x",
    "//[",
    "é" * 300,
    "{{x}} '",
    "(",
    [],
    [None],
    [[]],
    {},
    {"": {}},
]


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return config_file(tmp_path_factory.mktemp("fuzz")).parent


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=40)
@given(data=st.data())
def test_a_damaged_value_gives_findings(folder, name, data):
    damaged = deepcopy(FILES[name])
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(damaged))), min_size=1, max_size=3)):
        holder[key] = deepcopy(data.draw(st.sampled_from(ODD)))
    for other, content in (FILES | {name: damaged}).items():
        save(folder / other, content)
    loaded, findings = check_config(folder / "config.json")
    assert (loaded is None) == any(finding.severity == "error" for finding in findings)


@given(st.binary(max_size=30))
def test_any_bytes_give_an_error(folder, content):
    loaded, findings = check_config(save(folder / "bytes.json", content))
    assert loaded is None
    assert any(finding.severity == "error" for finding in findings)


@given(st.integers(0, 400), st.integers(0, 5), st.text('{}[],:"\\/*\n u0e-“\0\ud800', max_size=5))
def test_damaged_text_gives_findings_that_can_be_printed(start, length, noise):
    text = json.dumps(workflow())
    for finding in check_workflow_text(text[:start] + noise + text[start + length :], "w.json"):
        assert str(finding).encode().startswith(b"w.json")
