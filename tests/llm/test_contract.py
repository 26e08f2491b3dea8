"""What every HTTP client promises, in each dialect, against the scripted server."""

import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from mailcrew.llm.history import NO_RESULT
from mailcrew.records.chat import ToolCall, Turn
from mailcrew.records.errors import (
    ContextOverflow,
    Misconfigured,
    ModelError,
    ModelTimeout,
    Stopped,
    Unavailable,
)
from mailcrew.records.stop import Stop
from mailcrew.records.usage import Usage
from mailcrew.system.clock import now
from tests.support.helpers import until
from tests.support.models import GO, SHELL, answered, ask, opened, request, talking

STALLS = ["headers", "stream", "keepalive"]


@pytest.fixture(params=["openai", "responses", "anthropic"])
def talk(request):
    return partial(talking, dialect=request.param)


@pytest.mark.parametrize("options", [{}, {"stream": False}], ids=["streamed", "whole"])
def test_a_tool_call_goes_there_and_back(talk, options):
    first = {"text": "Voilà \u2028 🙂", "reasoning": "Hm.", "shell": "echo '\"é\"'"}
    with talk(first, "Done.", options=options) as (server, llm):
        reply = ask(llm)
        assert (reply.turn.text, reply.ending, reply.model) == (first["text"], "complete", "scripted")
        assert [(call.name, call.arguments) for call in reply.turn.calls] == [
            ("shell", {"command": first["shell"]})
        ]
        stored = Turn.model_validate_json(reply.turn.model_dump_json())
        assert ask(llm, *answered(reply.model_copy(update={"turn": stored}))).turn.text == "Done."
    seen = server.requests[1]
    assert seen.request.turns == answered(
        reply.model_copy(update={"turn": stored.model_copy(update={"echo": {}})})
    )
    assert seen.request.tools == [SHELL]
    assert "Hm." in str(seen.body)


def test_the_step_and_the_model_are_named_and_no_sampling_setting_is_sent_unasked(talk):
    with talk("true") as (server, llm):
        assert ask(llm, purpose="judge", model="other", answer_schema={"type": "object"}).model == "other"
    [seen] = server.requests
    assert (seen.headers["x-mailcrew-step"], seen.body["model"]) == ("judge", "other")
    assert not {"temperature", "top_p", "response_format", "tool_choice"} & seen.body.keys()


def test_configured_settings_are_sent(talk):
    with talk("ok", temperature=0, maxTokens=900, options={"seed": 7}) as (server, llm):
        ask(llm, max_tokens=5000)
    [seen] = server.requests
    assert (seen.body["temperature"], seen.body["seed"], seen.request.max_tokens) == (0, 7, 900)


def test_input_tokens_include_cached_ones(talk):
    usage = Usage(requests=1, input_tokens=1000, cached_tokens=900, output_tokens=20)
    with talk({"text": "ok", "usage": usage}) as (_, llm):
        assert ask(llm).usage == usage


def test_missing_usage_is_estimated(talk):
    with talk({"text": "word " * 400, "usage": False}) as (_, llm):
        usage = ask(llm, Turn(role="user", text="x" * 4000), tools=[]).usage
    assert (usage.requests, usage.input_tokens) == (1, 1000)
    assert 500 <= usage.output_tokens <= 1000


def test_a_call_cut_off_is_neither_run_nor_replayed(talk):
    cut = {"calls": [{"name": "shell", "arguments": '{"command": "rm -rf /tm'}], "ending": "cut_off"}
    with talk(cut, "ok") as (server, llm):
        reply = ask(llm)
        ask(llm, *answered(reply))
    assert reply.ending == "cut_off"
    assert "token limit" in reply.turn.calls[0].error
    assert reply.usage.output_tokens
    assert "rm -rf" not in str(server.requests[1].body)


def test_a_call_that_reaches_the_cap_is_cut_off_whatever_its_label(talk):
    with talk({"shell": "ls", "usage": {"inputTokens": 9, "outputTokens": 600}}, maxTokens=600) as (_, llm):
        reply = ask(llm)
    assert (reply.ending, reply.turn.calls[0].arguments) == ("cut_off", {})


def test_a_refusal_is_no_answer(talk):
    with talk({"text": "No.", "shell": "ls", "ending": "refused"}) as (_, llm):
        reply = ask(llm)
    assert (reply.ending, reply.turn.calls) == ("refused", [])


def test_reasoning_alone_is_an_empty_turn_that_is_charged_and_never_sent_back(talk):
    with talk({"reasoning": '{"name": "shell", "arguments": {"command": "ls"}}'}, "ok") as (server, llm):
        reply = ask(llm)
        ask(llm, GO, reply.turn, Turn(role="user", text="Well?"))
    assert (reply.turn.text, reply.turn.calls, reply.usage.requests) == ("", [], 1)
    assert server.requests[1].request.turns == [Turn(role="user", text="Go.\n\nWell?")]


def test_a_broken_history_is_repaired_and_foreign_ids_are_replaced(talk):
    calls = [ToolCall(id=f"functions.shell:{n}", name="shell", echo={"secret_sign": "x"}) for n in (0, 1)]
    with talk("ok") as (server, llm):
        ask(
            llm,
            Turn(role="system", text="One."),
            Turn(role="tool", call_id="orphan", text="lost"),
            GO,
            Turn(role="assistant", calls=calls, echo={"origin": "another", "reasoning": "secret_sign"}),
            Turn(role="system", text="Two."),
            Turn(role="tool", call_id=calls[1].id, text="\0 \ud800 insufficient_quota"),
        )
    system, user, assistant, *results = server.requests[0].request.turns
    assert (system.text, user) == ("One.\n\nTwo.", GO)
    assert [result.text for result in results] == [NO_RESULT, "\0 ? insufficient_quota"]
    assert [result.call_id for result in results] == [call.id for call in assistant.calls]
    assert all(call.id.isalnum() and len(call.id) == 9 for call in assistant.calls)
    assert "secret_sign" not in str(server.requests[0].body)


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (401, "Wrong key.", "credentials"),
        (403, "Forbidden.", "credentials"),
        (402, "Pay.", "credit"),
        (429, "insufficient_quota", "credit"),
        (400, "Your credit balance is too low.", "credit"),
    ],
)
def test_a_bad_key_or_spent_credit_is_a_wait_and_is_not_retried(talk, status, message, cause):
    with talk({"status": status, "text": message}) as (server, llm), pytest.raises(Unavailable) as raised:
        ask(llm)
    assert (raised.value.cause, len(server.requests)) == (cause, 1)
    assert message in str(raised.value)


def test_a_short_outage_is_retried_and_what_broke_off_is_charged(talk):
    charged = []
    with talk({"status": 529}, {"text": "half of it", "drop": True}, "whole") as (_, llm):
        reply = ask(llm, charge=lambda model, usage: charged.append((model, usage)))
    [(model, broken)] = charged
    assert (reply.turn.text, reply.usage.requests) == ("whole", 1)
    assert (model, broken.requests, broken.input_tokens > 0, broken.output_tokens > 0) == (
        "scripted",
        0,
        True,
        True,
    )


def test_a_lasting_outage_is_a_wait(talk):
    with talk({"status": 503}) as (server, llm), pytest.raises(Unavailable) as raised:
        ask(llm)
    assert (raised.value.cause, len(server.requests)) == ("outage", 3)


def test_nothing_is_sent_before_a_stated_reset(talk):
    with talk({"status": 429, "headers": {"Retry-After": "3600"}}, "ok") as (server, llm):
        for _ in range(2):
            with pytest.raises(Unavailable) as raised:
                ask(llm)
            assert raised.value.cause == "rate_limit"
            assert timedelta(minutes=50) < raised.value.until - now() <= timedelta(hours=1)
    assert len(server.requests) == 1


def test_an_overflow_is_told_apart(talk):
    with talk({"status": 400, "text": "prompt is too long"}) as (_, llm), pytest.raises(ContextOverflow):
        ask(llm)


@pytest.mark.parametrize("body", ["<html>Hello</html>", "", "{}", '{"a": ', b"\xff\x00", "data: {oops\n\n"])
def test_garbage_is_a_wrong_address_or_from_a_server_that_has_answered_a_failed_attempt(talk, body):
    with talk({"raw": body}) as (_, llm), pytest.raises(Misconfigured, match="did not send a model's reply"):
        ask(llm)
    with talk("ok", {"raw": body}) as (_, llm):
        ask(llm)
        with pytest.raises(ModelError, match="did not send a model's reply"):
            ask(llm)


@pytest.mark.parametrize("stall", STALLS)
def test_a_stall_ends_by_the_deadline_and_the_client_lives_on(talk, stall):
    with talk({"text": "never", "stall": stall}) as (server, llm):
        server.play(lambda asked: "ok" if asked.purpose == "judge" else {"text": "never", "stall": stall})
        ask(llm, purpose="judge")
        with pytest.raises(ModelTimeout):
            ask(llm, timeout_ms=300)
        assert ask(llm, purpose="judge").turn.text == "ok"


@pytest.mark.parametrize("stall", STALLS)
def test_a_stop_ends_a_blocked_call(talk, stall):
    stop = Stop()
    with talk({"text": "never", "stall": stall}) as (server, llm), ThreadPoolExecutor() as pool:
        call = pool.submit(llm.complete, request(), stop)
        until(lambda: server.requests)
        stop.set("cancel")
        with pytest.raises(Stopped):
            call.result(timeout=60)
        until(lambda: server.connections[0].fileno() == -1, "the server to see the connection close")


def test_the_connection_is_reused(talk):
    with talk("ok") as (server, llm):
        for _ in range(20):
            ask(llm)
    assert len(server.connections) < 5


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_server_that_is_not_there_is_an_outage(provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        block = {"provider": provider, "baseUrl": f"http://me:hidden@127.0.0.1:{closed.getsockname()[1]}"}
        with opened(block) as llm, pytest.raises(Unavailable, match="cannot be reached") as raised:
            ask(llm)
    assert raised.value.cause == "outage"
    assert "hidden" not in str(raised.value)


def test_a_providers_key_does_not_go_to_another_server(talk, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-one")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key-two")
    with talk("ok") as (server, llm):
        ask(llm)
    assert "test-key" not in str(server.requests[0].headers)


def test_a_named_key_is_sent_and_never_shown(talk, monkeypatch):
    monkeypatch.setenv("MY_KEY", " test-key-one\r\n")
    refusal = {"status": 401, "text": "test-key-one is wrong"}
    with (
        talk(refusal, apiKeyEnv="MY_KEY") as (server, llm),
        pytest.raises(Unavailable, match="MY_KEY") as raised,
    ):
        ask(llm)
    assert {"test-key-one", "Bearer test-key-one"} & set(server.requests[0].headers.values())
    assert "test-key-one" not in str(raised.value)
