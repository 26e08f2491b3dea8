import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.records.gates import ExitEvaluation
from mailcrew.workflow.verdicts.answers import judged, read_answer

BOOLEAN = ExitEvaluation(prompt="Done?", mapping={"true": "success", "false": "failure"})
REVIEW = ExitEvaluation(
    prompt="Well?",
    response_format="enum",
    choices=["approved", "approved_with_notes", "not approved", "needs-work"],
    mapping={"APPROVED": "success", "approved_with_notes": "success", "needs-work": "failure"},
)


@pytest.mark.parametrize(
    "reply",
    [
        "true", " TRUE. ", "**True**", "`true`", '"Yes!"', "yesyes", "true\ntrue", "```text\ntrue\n```",
        "Answer: true", "The answer is **true**.", '{"answer": true}', "<answer>true</answer>", "✅ True",
        "<think>Is it false? No.</think>\ntrue", "True. All 12 tests pass.", "Yes, with no errors.",
        "True: 0 tests failed.", "Based on the evidence, true.", "Yes, true.", "\\boxed{true}",
        "It could be true or false. The first run failed, but the last passed.\n\nFinal answer: true",
    ],
)  # fmt: skip
def test_a_clear_yes_passes_through_any_formatting(reply):
    assert read_answer(BOOLEAN, reply) == "true"
    assert judged(BOOLEAN, reply).passed


@pytest.mark.parametrize(
    "reply",
    [
        "false",
        "No.",
        "False. No file was written.",
        "false\nIt builds, but the tests do not pass.",
        "No it does not",
    ],
)
def test_a_no_stays_a_no_whatever_its_reasons_and_the_default(reply):
    assert not judged(BOOLEAN.model_copy(update={"default_outcome": "success"}), reply).passed


@pytest.mark.parametrize(
    "reply",
    [
        "", "!true", "not true", "That isn't true.", "Not false", "True, but tests failed",
        "True. Two tests failed.",
        "True\nHowever, nothing was pushed.", "Probably true", "true?", "I think it is true", "untrue",
        "true or false", "true/false", "True\nFalse", "Yes and no", "The function returns true",
        "I cannot say true.", "<think>true", "Answer: false\nAnswer: true", "False.\nAnswer: true",
        '{"answer": true, "reason": "although the tests fail"}', "Yes, if you ignore the tests",
        "True. The changes were not pushed.", "No idea", "No way to tell.",
    ],
)  # fmt: skip
def test_a_negated_hedged_double_or_missing_answer_gives_the_default(reply):
    assert read_answer(BOOLEAN, reply) is None
    assert "unclear" in judged(BOOLEAN, reply).reasons[0]
    assert not judged(BOOLEAN, reply).passed
    assert judged(BOOLEAN.model_copy(update={"default_outcome": "success"}), reply).passed


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Approved.", "approved"),
        ("The change is APPROVED_WITH_NOTES", "approved_with_notes"),
        ("Not approved.", "not approved"),
        ("**needs-work**\nThe parser might crash.", "needs-work"),
        ("It is never approved", None),
        ("approved or needs-work", None),
        ("disapproved", None),
    ],
)
def test_a_choice_is_read_whole(reply, answer):
    assert read_answer(REVIEW, reply) == answer


def test_the_mapping_decides():
    inverted = ExitEvaluation(prompt="Any blockers?", mapping={"Yes": "failure", "no": "success"})
    assert judged(inverted, "False. There are not any.").passed
    assert not judged(inverted, "true").passed
    assert judged(REVIEW, "approved").passed
    assert "'not approved' is not mapped" in judged(REVIEW, "not approved").reasons[0]


@given(st.text(max_size=60))
def test_nothing_passes_without_saying_yes(reply):
    letters = "".join(filter(str.isalpha, reply.casefold()))
    assert not judged(BOOLEAN, reply).passed or "true" in letters or "yes" in letters


@pytest.mark.parametrize(
    ("doubtful", "sound"),
    [
        ("True. No tests were run.", "True. All tests were run."),
        ("true (3/5 tests pass)", "true (5/5 tests pass)"),
        ("True. pytest exited with code 1.", "True. pytest exited with code 0."),
        ('{"answer": true, "tests_failed": 3}', '{"answer": true, "tests_failed": 0}'),
        ("true\nThe build has an error.", "true\nThe error handling was added."),
    ],
)
def test_a_success_is_taken_back_by_the_facts_given_for_it(doubtful, sound):
    assert (read_answer(BOOLEAN, doubtful), read_answer(BOOLEAN, sound)) == (None, "true")
