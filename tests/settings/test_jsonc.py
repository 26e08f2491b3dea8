import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.records.errors import MailcrewError
from mailcrew.settings import jsonc

words = st.text('ab/*,]}"\\\n é😀', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


def test_comments_and_trailing_commas_are_read_but_strings_stay_whole():
    text = '\ufeff// top\n{"url": "http://x/*y*/", /* "a": 1, */ "b": [1, ",]", ], // end\n\u00a0}'
    assert jsonc.loads(text) == {"url": "http://x/*y*/", "b": [1, ",]"]}


def test_whole_numbers_may_be_spelled_as_in_javascript():
    assert [repr(number) for number in jsonc.loads("[6e4, 5.0, 1.5]")] == ["60000", "5", "1.5"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ('{\n"a": 1\n"b": 2}', 3, "Add a comma"),
        ("{\n“a”: 1}", 2, "Curly quotes"),
        ('{"a": "b”,\n"c": 1}', 1, "Curly quotes"),
        ("{'a': 1}", 1, "double quotes"),
        ('{"a": "C:\\work"}', 1, "backslash"),
        ('{\n"a": [1,\n', 2, "ends too early"),
        ("{\n/* open", 2, "never closed"),
        ("{\n# note\n}", 2, "Comments start with //"),
        ("{\n<<<<<<< HEAD\n}", 2, "merge conflict"),
        ("```json\n{}\n```", 1, "Markdown fence"),
        ('{"a": NaN}', 1, "not a usable number"),
        ('{"a": 1e999}', 1, "not a usable number"),
        pytest.param("9" * 5000, 1, "not a usable number", id="digits"),
        ('{"a": "\\ud800"}', 1, "not a character"),
        ('{"a": "\\u0000"}', 1, "not a character"),
        pytest.param("[" * 101 + "]" * 101, 1, "more than 100 deep", id="deep"),
    ],
)
def test_a_syntax_error_names_its_line_and_cause(text, line, cause):
    with pytest.raises(jsonc.InvalidJson, match=cause) as caught:
        jsonc.loads(text)
    assert caught.value.line == line


@pytest.mark.parametrize("part", ["1,", '"",', "[],", "/**/", "]"])
def test_a_flood_of_small_parts_is_refused(part):
    with pytest.raises(jsonc.JsonTooBig, match="more than 200,000"):
        jsonc.loads(f"[{part * jsonc.MAX_PARTS}]")


def test_nesting_up_to_the_limit_is_read():
    assert json.dumps(jsonc.parse("[" * 100 + "]" * 100)[0]).count("[") == 100


@given(values, st.booleans())
def test_plain_json_reads_as_itself(value, escaped):
    assert jsonc.parse(json.dumps(value, ensure_ascii=escaped))[0] == value


@pytest.mark.parametrize(
    ("before", "path", "after"),
    [
        ('{"a": /* x */ 1, // y\n}', ["a"], '{"a": /* x */ 7, // y\n}'),
        ('{\n  "a": 1 // one, two\n}', ["b"], '{\n  "a": 1, // one, two\n  "b": 7\n}'),
        ('{\r\n\t"a": 1,\r\n}', ["b", "c"], '{\r\n\t"a": 1,\r\n\t"b": {"c": 7}\r\n}'),
        ("{\n  // none\n}", ["a"], '{\n  // none\n  "a": 7\n}'),
        ('{"a": 1}', ["b"], '{"a": 1, "b": 7}'),
        ('{"a": null}', ["a", "b"], '{"a": {"b": 7}}'),
        ('{"a": [1]}', ["a", 1], '{"a": [1, 7]}'),
        ('{"a": 1, "a": 2}', ["a"], '{"a": 1, "a": 7}'),
    ],
)
def test_setting_a_value_keeps_all_else_as_written(before, path, after):
    assert jsonc.set_value(before, path, 7) == after


def test_setting_past_the_end_of_a_list_is_refused():
    with pytest.raises(MailcrewError, match="no place 5"):
        jsonc.set_value("[1]", [5], 0)


@given(st.dictionaries(words, values, max_size=3), words, values, st.sampled_from([None, 2]))
def test_a_set_value_reads_back(data, key, value, indent):
    text = json.dumps(data, indent=indent).replace("\n", " // a, b\n")
    changed = jsonc.set_value(text, [key], value)
    assert jsonc.loads(changed) == data | {key: value}
    assert changed.count("// a, b") >= (key not in data) * text.count("// a, b")
