"""The habits of Anthropic's Messages API, played by the scripted server."""

import json

import pytest

from mailcrew.records.chat import Turn
from mailcrew.records.errors import ContextOverflow
from mailcrew.records.usage import Usage
from tests.support.models import GO, answered, ask, sse, talking


def claude(*answers, **settings):
    return talking(*answers, dialect="anthropic", **settings)


def whole(*blocks, reason="end_turn"):
    return {"raw": json.dumps({"content": blocks, "stop_reason": reason})}


def test_thinking_goes_back_unchanged_and_in_its_place():
    blocks = [
        {"type": "thinking", "thinking": " First. ", "signature": "one"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "toolu_1", "name": "shell", "input": {"command": "ls"}},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "text", "text": "And."},
        {"type": "tool_use", "id": "toolu_2", "name": "shell", "input": {}},
    ]
    with claude(whole(*blocks, reason="tool_use"), "ok") as (server, llm):
        ask(llm, *answered(ask(llm)), GO)
    _, assistant, user = server.requests[1].body["messages"]
    assert assistant["content"] == blocks
    assert [block["type"] for block in user["content"]] == ["tool_result", "tool_result", "text"]


def test_thinking_that_is_no_longer_valid_is_left_out():
    no = {"status": 400, "text": "Invalid `signature` in `thinking` block"}
    with claude({"shell": "ls", "reasoning": "Hm."}, no, "ok") as (server, llm):
        assert ask(llm, *answered(ask(llm))).turn.text == "ok"
    assert ["scripted-signature" in str(seen.body) for seen in server.requests] == [False, True, False]


def test_only_the_tool_loop_writes_to_the_cache():
    system = Turn(role="system", text="Rules.")
    with claude({"shell": "ls"}) as (server, llm):
        ask(llm, system, *answered(ask(llm, system, GO, purpose="plan")))
    plan, work = (seen.body for seen in server.requests)
    assert "cache_control" not in str(plan)
    assert "cache_control" in work["system"][-1]
    assert ["cache_control" in message["content"][-1] for message in work["messages"]] == [True, False, True]


def test_cache_reads_and_writes_are_added_to_the_input():
    counts = {"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95}
    events = sse(
        {"type": "message_start", "message": {"usage": {**counts, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 30, "input_tokens": None}},
        {"type": "message_stop"},
    )
    with claude(events) as (_, llm):
        usage = ask(llm).usage
    assert usage == Usage(
        requests=1, input_tokens=1000, cached_tokens=900, cache_write_tokens=95, output_tokens=30
    )


@pytest.mark.parametrize("reason", ["pause_turn", "refusal", "model_context_window_exceeded", "a_new_reason"])
def test_no_other_stop_reason_is_a_success(reason):
    with claude(whole({"type": "text", "text": "true"}, reason=reason)) as (_, llm):
        assert ask(llm).ending != "complete"


@pytest.mark.parametrize("tail", [[], [{"type": "error", "error": {"type": "overloaded_error"}}]])
def test_a_stream_without_its_end_marker_is_retried(tail):
    broken = sse(
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "true"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        *tail,
    )
    with claude(broken, "false") as (_, llm):
        assert ask(llm).turn.text == "false"


def test_a_request_past_the_size_limit_is_an_overflow():
    with claude({"status": 413}) as (_, llm), pytest.raises(ContextOverflow):
        ask(llm)


def test_a_cap_above_the_models_is_lowered_for_good():
    no = {"status": 400, "text": "max_tokens: 32000 > 16384, which is the maximum allowed"}
    with claude(no, "ok") as (server, llm):
        ask(llm)
        ask(llm)
    assert [seen.body["max_tokens"] for seen in server.requests] == [32_000, 16_000, 16_000]
