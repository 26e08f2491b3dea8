import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.workflow.verdicts.replies import find_json, without_reasoning

PLAN = [{"title": "A", "content": "Use {braces}, ```fences``` and <think> tags."}]
TEXT = json.dumps(PLAN)


@pytest.mark.parametrize(
    "reply",
    [
        TEXT,
        f"\ufeff{TEXT}\r\n",
        f"Here it is [1]:\r\n```json\r\n{TEXT}\r\n```\r\nSee [2].",
        f"The plan {{as asked}} is {TEXT}, with args: string[].",
        f'<think>Perhaps [{{"title": "{"draft" * 50}"}}]</think>\n{TEXT}',
        f'Perhaps [{{"title": "{"draft" * 50}"}}]\n</think>\n{TEXT}',
        f'```json\n[{{"title": "draft"}}]\n```\nOn second thought:\n```json\n{TEXT}\n```',
        f"```json\n{TEXT}",
        f"{TEXT[:-1]},]",
    ],
)
def test_json_is_found_in_prose_fences_and_after_reasoning(reply):
    assert find_json(reply) == PLAN


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "- [ ] first",
        "It takes a string[] now.",
        '{"items": [{"title": "A", "needs": []}, {"title": "cut of',
        '{"items": [{"title": oops, "needs": []}]}',
        "<think>[1, 2] and it never ends",
        "[NaN]",
        '["\\ud800"]',
        "[" * 5000 + "]" * 5000,
    ],
)
def test_a_fragment_is_not_taken_for_the_answer(reply):
    with pytest.raises(ValueError, match="no valid JSON"):
        find_json(reply)


def test_an_empty_list_counts_when_it_is_meant():
    assert find_json("Nothing to do: []") == []


def test_only_what_is_accepted_counts():
    assert find_json('{"long": "but of no use"} [1]', lambda value: isinstance(value, list)) == [1]
    with pytest.raises(ValueError, match="not of the form"):
        find_json('{"a": [1]}', lambda value: isinstance(value, list))


def test_slips_are_forgiven_unless_strict():
    assert find_json('{"a": "two\nlines",}') == {"a": "two\nlines"}
    with pytest.raises(ValueError, match="no valid JSON"):
        find_json('{"a": 1,}', strict=True)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>false?</think>true", "true"),
        ("<THINKING>a</THINKING>\n<think>b</think> true", "true"),
        ("maybe false</think>true", "true"),
        ("<think>cut off at true", ""),
        ('It quotes "</think>" here', 'It quotes "</think>" here'),
    ],
)
def test_reasoning_is_removed(reply, answer):
    assert without_reasoning(reply) == answer


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=10),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@given(values, st.sampled_from(["{}", "Sure: {} Done.", "```json\n{}\n```", "<think>[0]</think>{}"]))
def test_any_value_comes_back_as_it_was_written(value, frame):
    assert find_json(frame.format(json.dumps({"it": value}, indent=1))) == {"it": value}


@given(st.lists(st.sampled_from([*'[]{}",:\\1 \n', "```", "<think>", "</think>", "\ud800"])).map("".join))
def test_whatever_is_found_is_json(text):
    with suppress(ValueError):
        value = find_json(text)
        assert json.loads(json.dumps(value, allow_nan=False)) == value
