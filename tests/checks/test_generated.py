import json

import jsonschema
import pytest

from mailcrew.checks.generate import generated
from mailcrew.checks.schemas import schema_text
from mailcrew.settings import jsonc
from tests.support.authoring import workflow
from tests.support.helpers import ROOT


def test_schemas_and_reference_tables_match_the_code():
    stale = [path.name for path, text in generated(ROOT).items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run: python -m mailcrew.checks.generate"


def shipped(name):
    return jsonc.loads((ROOT / name).read_text())


@pytest.mark.parametrize(
    ("name", "sound", "flaw"),
    [
        ("config", shipped("config.example.json") | {"manager": None}, {"colour": 1}),
        ("roles", shipped("roles.json"), {"writer": {"notYourJob": 1}}),
        ("custom-instructions", shipped("custom_instructions.example.json"), {"buildSystem": 1}),
        ("workflow", workflow(), {"states": {"A": {"score": {"scorers": [{"type": "nope"}]}}}}),
        ("manifest", {"workflowId": "w", "tasks": []}, {"tasks": [{}]}),
        ("roster", {"team": {"name": "t"}, "agents": []}, {"agents": [{}]}),
    ],
)
def test_a_schema_takes_a_sound_file_and_refuses_a_flawed_one(name, sound, flaw):
    validator = jsonschema.Draft202012Validator(json.loads(schema_text(name)))
    validator.validate(sound)
    assert not validator.is_valid(sound | flaw)
