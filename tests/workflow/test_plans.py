import json

import pytest

from mailcrew.workflow.verdicts import plans


def read(reply):
    return plans.read(reply if isinstance(reply, str) else json.dumps(reply), 5, may_be_empty=False)


@pytest.mark.parametrize(
    "reply",
    [
        ["Dig", "Plant"],
        '```json\n["Dig", "Plant"]\n```',
        {"tasks": [{"name": "Dig"}, {"title": "Plant"}]},
        {"plan": {"steps": ["Dig", "Plant"]}},
    ],
)
def test_common_outer_shapes_are_read(reply):
    assert [item.title for item in read(reply)] == ["Dig", "Plant"]


@pytest.mark.parametrize("reply", ['I would look at ["a.py", "b.py"] first.', [1, 2], [""], {"tasks": "Dig"}])
def test_other_lists_are_not_plans(reply):
    with pytest.raises(ValueError, match=r"no JSON list|neither"):
        read(reply)


def test_further_keys_are_kept_for_the_coder():
    entry = {"id": 7, "title": "Dig", "content": "A bed.", "description": "By hand.", "details": ["Deep"]}
    assert read([entry | {"risks": []}])[0].content == 'A bed.\ndescription: By hand.\ndetails: ["Deep"]'
