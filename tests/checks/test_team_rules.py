import pytest

from mailcrew.checks.config import examine
from mailcrew.checks.team import check_team
from mailcrew.settings.rules import Rule
from tests.support.authoring import codes, config_file, save, workflow

CASES = {
    "T01": {"agent.role": "developer"},
    "T02": {"agent.workflowFile": "../other.json"},
    "T03": {"agent.role": "researcher"},
    "T04": {"teamMembers": [{"hostname": "bx", "role": "developer"}]},
    "T05": {"workspace.path": "../developer/workspace"},
}


def team(folder, **changes):
    """A developer and a qa, whose config takes the changes."""
    save(folder / "flow.json", workflow({"CHECK.role": "qa"}))
    save(folder / "copy.json", workflow({"CHECK.role": "qa"}))
    save(folder / "other.json", workflow({"CHECK.role": "qa", "CHECK.prompt": "Look."}))
    qa = {
        "agent.role": "qa",
        "agent.workflowFile": "../copy.json",
        "teamMembers": [{"hostname": "box", "role": "developer"}],
    }
    return [
        examine(config_file(folder / "developer", {"agent.workflowFile": "../flow.json"}))[0],
        examine(config_file(folder / "qa", qa | changes))[0],
    ]


def test_a_sound_team_keeps_every_rule(tmp_path):
    assert check_team(team(tmp_path)) == []
    assert set(CASES) == {rule.code for rule in Rule if rule.code[0] == "T"}


@pytest.mark.parametrize("code", CASES)
def test_a_team_rule_is_broken(tmp_path, code):
    # Without the one qa, that role is unfilled too.
    assert codes(check_team(team(tmp_path, **CASES[code]))) == ([code, "T03"] if code == "T01" else [code])


def test_nobody_is_called_missing_while_a_config_is_unreadable(tmp_path):
    assert check_team(team(tmp_path)[:1], complete=False) == []
