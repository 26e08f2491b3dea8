from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.records.errors import Refused
from mailcrew.workflow.expressions import holds

OUTPUTS = {"count": 3, "code": "0", "items": [{"ok": True}], "version": "1.10", "note": "a && b", "n": [1, 2]}
CONTEXT = {
    "score.combined": "0.95",
    "score.verdict": "pass",
    "score.results.0.passed": "false",
    "planner.steps": '["a", "b"]',
    "ticket": "42",
    "coverage": "0.90",
}


@pytest.mark.parametrize(
    "expr",
    [
        "score.combined >= 0.9 and score.verdict == 'pass'",
        "not score.results.0.passed && !score.results[0].passed",
        "result.count * 2 - 1 == 5 || false",
        "result.code == 0 and result.code === '0'",
        "result.items.0.ok == true and len(result.items) == 1",
        "result.version == '1.10' and result.version != '1.1'",
        "state.coverage >= 0.9 and state.ticket.startswith('4')",
        "'b' in state.planner.steps and state['planner.steps'][1] == 'b'",
        "result.note == 'a && b'",
        "'error' not in result and result.get('error', 1) == 1",
        "state.ticket in ['41', '42']\n and sum(result.n) == 3",
    ],
)
def test_a_true_expression_holds_and_its_negation_does_not(expr):
    assert holds(expr, OUTPUTS, CONTEXT)
    assert not holds(f"not ({expr})", OUTPUTS, CONTEXT)


@pytest.mark.parametrize(
    ("expr", "complaint"),
    [
        ("result.absent > 1", "no value named 'absent'"),
        ("count > 1", "unknown name 'count'"),
        ("result.count >", "not an expression"),
        ("result.count = 1", "not an expression"),
        ("result.note > 1", "cannot be evaluated"),
        ("1 / result.code", "division by zero"),
        ("result.__class__", "no value named '__class__'"),
        ("open('x')", "may call only"),
        ("result.n.append(1)", "may call only"),
        ("9 ** 9 ** 9", "Pow"),
        ("'a' * 99999999999", "cannot be evaluated"),
        ("[x for x in result.n]", "ListComp"),
        ("-" * 1900 + "1", "nested|recursion|not an expression"),
        ("1 + " * 600 + "1", "may have 2,000 characters"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_with_the_cause(expr, complaint):
    with pytest.raises(Refused, match=complaint):
        holds(expr, OUTPUTS, CONTEXT)


WORDS = "result state score . n count ( ) [ ] , 0 -1 1e999 'a' + / % < == in not and len max round get"


@given(
    st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join),
    st.dictionaries(st.text(".ab"), st.text()),
)
def test_any_expression_gives_a_boolean_or_a_refusal(expr, context):
    with suppress(Refused):
        assert holds(expr, OUTPUTS, context) in (True, False)
