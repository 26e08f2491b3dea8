"""Configs, requests and raw streams for the tests of the model clients."""

import json
from contextlib import closing, contextmanager

from mailcrew.llm.providers.choose import open_llm
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import Request, ToolSpec, Turn
from mailcrew.records.config.root import Config
from mailcrew.records.stop import Stop

SHELL = ToolSpec(
    name="shell",
    description="Run a command.",
    parameters={
        "type": "object",
        "properties": {"command": {"type": "string"}, "seconds": {"type": "integer"}},
    },
)
GO = Turn(role="user", text="Go.")


def configured(**blocks):
    return Config.model_validate({"agent": {"role": "developer"}, "mailbox": {"repoPath": "mail"}, **blocks})


def opened(block):
    config = configured(llm=block)
    return closing(open_llm(config.llm, config))


def request(*turns, **fields):
    return Request(**{"purpose": "work", "turns": list(turns) or [GO], "tools": [SHELL], **fields})


def ask(llm, *turns, **fields):
    return llm.complete(request(*turns, **fields), Stop())


def answered(reply, text="ok"):
    """The conversation after the reply's calls were run."""
    return [GO, reply.turn, *(Turn(role="tool", call_id=call.id, text=text) for call in reply.turn.calls)]


def in_order(*answers):
    """A script that gives each answer once, and the last one from then on."""
    return [{"times": 1, "replies": [answer]} for answer in answers[:-1]] + [{"replies": [answers[-1]]}]


@contextmanager
def talking(*answers, dialect="openai", **settings):
    with ScriptedServer(in_order(*answers)) as server:
        block = server.llm("anthropic" if dialect == "anthropic" else "openai", **settings)
        if dialect == "responses":
            block["baseUrl"] += "/responses"
        with opened(block) as llm:
            yield server, llm


def sse(*events):
    return {
        "raw": [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events]
    }


def deltas(*pieces, reason="stop", **last):
    """A stream of chat completion chunks."""
    chunks = [{"choices": [{"delta": piece}]} for piece in pieces]
    return sse(*chunks, {"choices": [{"delta": {}, "finish_reason": reason}], **last}, "[DONE]")
