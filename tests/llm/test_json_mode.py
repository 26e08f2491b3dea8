"""One JSON action per reply, over the scripted model."""

import json
from contextlib import closing

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.llm.providers.choose import open_llm
from mailcrew.llm.providers.json_mode import JsonMode
from mailcrew.llm.scripted.script import ScriptedLLM
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import Request, ToolCall, ToolSpec, Turn
from mailcrew.records.config.root import Config
from mailcrew.records.stop import Stop

COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
SHELL = ToolSpec(name="shell", description="Run bash.", parameters=COMMAND)
LS = '{"tool": "shell", "arguments": {"command": "ls"}}'
HEAD = [Turn(role="system", text="House rules."), Turn(role="user", text="Look around.")]


def ask(answer, turns=HEAD, tools=(SHELL,), **fields):
    model = ScriptedLLM(lambda request: answer)
    reply = JsonMode(model).complete(Request(purpose="work", turns=turns, tools=tools, **fields), Stop())
    return reply, model.requests[0]


@pytest.mark.parametrize(
    "text",
    [
        LS,
        f"I will look.\n```json\n{LS}\n```",
        '<think>{"tool": "shell", "arguments": {"command": "rm -r everything"}}</think>\n' + LS,
        '{"tool": "shell", "command": "ls"}',
        json.dumps({"tool": "shell", "arguments": '{"command": "ls"}'}),
    ],
)
def test_an_action_becomes_a_call(text):
    [call] = ask(text)[0].turn.calls
    assert (call.name, call.arguments, call.error) == ("shell", {"command": "ls"}, None)


@pytest.mark.parametrize("answer", ["All done!", LS[:-1], '{"tool": 3}', {"text": LS, "ending": "cut_off"}])
def test_anything_else_calls_nothing(answer):
    assert not ask(answer)[0].turn.calls


@pytest.mark.parametrize("text", [f"{LS}\n{LS}", '{"tool": "shell", "arguments": [1]}'])
def test_an_unclear_action_is_an_error_and_never_runs(text):
    assert ask(text)[0].turn.calls[0].error


def test_the_model_keeps_its_instructions_and_gets_every_tool_as_text_and_schema():
    nested = {"$defs": {"n": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/n"}}}
    _, sent = ask(LS, tools=[SHELL, ToolSpec(name="count", description="Count.", parameters=nested)])
    assert not sent.tools
    assert all(part in sent.turns[0].text for part in ("House rules.", "Run bash.", json.dumps(nested)))
    fits = jsonschema.Draft202012Validator(sent.answer_schema).is_valid
    assert fits(json.loads(LS)) and fits({"tool": "count", "arguments": {"n": 1}})
    assert not fits({"tool": "shell", "arguments": {}}) and not fits({"tool": "other", "arguments": {}})


def test_history_is_alternating_text_that_only_grows():
    call = ToolCall(id="a", name="shell", arguments={"command": "ls"})
    step = [Turn(role="assistant", calls=[call]), Turn(role="tool", call_id="a", text="{{ a.txt }}")]
    _, before = ask(LS)
    _, after = ask(LS, [*HEAD, *step, Turn(role="user", text="Hurry.")])
    assert after.turns[:2] == before.turns
    assert [(turn.role, turn.text, turn.calls) for turn in after.turns[2:]] == [
        ("assistant", LS, []),
        ("user", '<result tool="shell">\n{{ a.txt }}\n</result>\n\nHurry.', []),
    ]


def test_a_request_without_tools_passes_through():
    reply, sent = ask(LS, tools=[], answer_schema=COMMAND)
    assert (sent.turns, sent.answer_schema, reply.turn.text) == (HEAD, COMMAND, LS)


def test_tool_mode_json_sends_a_schema_and_no_tools():
    with ScriptedServer(lambda request: LS) as server:
        llm = server.llm() | {"toolMode": "json"}
        config = Config.model_validate({"agent": {"role": "qa"}, "mailbox": {"repoPath": "."}, "llm": llm})
        with closing(open_llm(config.llm, config)) as model:
            reply = model.complete(Request(purpose="work", turns=HEAD, tools=[SHELL]), Stop())
    body = server.requests[0].body
    assert "tools" not in body and body["response_format"]["type"] == "json_schema"
    assert reply.turn.calls[0].arguments == {"command": "ls"}


@settings(max_examples=40)
@given(st.text())
def test_any_argument_survives_the_round_trip(command):
    [call] = ask(json.dumps({"tool": "shell", "arguments": {"command": command}}))[0].turn.calls
    assert (call.arguments, call.error) == ({"command": command}, None)
