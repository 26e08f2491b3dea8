"""Tools for a model that cannot call them: each reply is one action, held to a JSON Schema."""

import json
from collections.abc import Sequence
from typing import Any

from mailcrew.llm.calls import read_call
from mailcrew.llm.history import repair
from mailcrew.llm.providers import loose
from mailcrew.records.chat import Reply, Request, ToolSpec, Turn
from mailcrew.records.protocols import LLM
from mailcrew.records.stop import Stop
from mailcrew.system.resources import render
from mailcrew.workflow.verdicts.replies import find_json, json_in_prose, without_reasoning

_SEVERAL = "The reply held several actions. Send one, and wait for its result."


class JsonMode:
    def __init__(self, llm: LLM) -> None:
        self._llm = llm

    def complete(self, request: Request, stop: Stop) -> Reply:
        if not request.tools:
            return self._llm.complete(request.model_copy(update={"turns": _plain(request.turns)}), stop)
        tools = [(tool, _dump(tool.parameters)) for tool in request.tools]
        guide = Turn(role="system", text=render("llm/prompts/json_mode.md", tools=tools))
        schema = {"type": "object", "anyOf": [_action(tool) for tool in request.tools]}
        plain = {"turns": _plain([*request.turns, guide]), "tools": [], "answer_schema": schema}
        reply = self._llm.complete(request.model_copy(update=plain), stop)
        if reply.ending != "complete" or reply.turn.calls:
            return reply
        return reply.model_copy(update={"turn": _read(reply.turn)})

    def close(self) -> None:
        self._llm.close()


def exactly(**properties: object) -> dict[str, Any]:
    """The schema of an object with these properties, in this order, and no other."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _action(tool: ToolSpec) -> dict[str, Any]:
    # A reference points from the root of its schema, so it would dangle inside ours.
    nests = tool.parameters and '"$ref"' not in _dump(tool.parameters)
    return exactly(tool={"const": tool.name}, arguments=tool.parameters if nests else {"type": "object"})


def _plain(turns: Sequence[Turn]) -> list[Turn]:
    """Calls and results as alternating text. Earlier turns come out the same each time, for caches."""
    names: dict[str | None, str] = {}
    plain = []
    for turn in repair(turns):
        if turn.role == "tool":
            text = render("llm/prompts/json_result.md", name=names[turn.call_id], text=turn.text)
            plain.append(Turn(role="user", text=text, images=turn.images))
        else:
            names.update((call.id, call.name) for call in turn.calls)
            actions = [_dump({"tool": call.name, "arguments": call.arguments}) for call in turn.calls]
            text = "\n".join(filter(None, [turn.text, *actions]))
            plain.append(turn.model_copy(update={"text": text, "calls": []}))
    return repair(plain)


def _read(turn: Turn) -> Turn:
    """A server may ignore the schema. A reply that holds no action stays prose."""
    try:
        action = loose.mapping(find_json(turn.text, _is_action))
    except ValueError:
        return turn
    name = action.pop("tool")
    call = read_call(None, name, action.get("arguments", action))
    if sum(map(_is_action, json_in_prose(without_reasoning(turn.text)))) > 1:
        call.error = _SEVERAL
    return turn.model_copy(update={"text": "", "calls": [call]})


def _is_action(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("tool"), str)


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
