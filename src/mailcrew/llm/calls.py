"""Reads tool calls leniently: models send malformed arguments, or write a call as plain text."""

import json
import re
from collections.abc import Sequence
from typing import Any

from mailcrew.llm.history import call_id
from mailcrew.llm.providers import loose
from mailcrew.records.chat import ToolCall, ToolSpec
from mailcrew.text import line

CUT_OFF = "The reply reached the token limit in the middle of this call. Do it in smaller steps."

_WRAPPING = re.compile(
    r"(?:[\s,;\[\]]|```(?:json|tool_call|tool_code)?|</?tool_calls?>|TOOL_CALLS|<\|\w+\|>)*+"
)
_OPENING = re.compile(r"^```json|^```\n(?=\{)|<tool_call>|\[TOOL_CALLS\]|^\{", re.MULTILINE)
_FUNCTION = re.compile(r"(?<!`)<function=([\w.-]{1,128})>")
_PARAMETER = re.compile(r"\s*+<parameter=([\w.-]{1,128})>\n?")
_FUNCTION_END = re.compile(r"\s*+</function>")


def read_call(identifier: object, name: object, arguments: object) -> ToolCall:
    """Arguments may be an object, JSON in a string (once or twice over), or absent."""
    call = ToolCall(id=loose.string(identifier) or call_id(), name=loose.string(name).strip() or "unnamed")
    value = {} if arguments is None else arguments
    for _ in range(2):
        if isinstance(value, str):
            value = loose.parse(value) if value.strip() else {}
    if isinstance(value, dict) and loose.is_shallow(value):
        call.arguments = value
    else:
        sent = line(arguments) if isinstance(arguments, str) else type(arguments).__name__
        call.error = f"The arguments must be one JSON object. They were: {sent}"
    return call


def cut_off(call: ToolCall) -> ToolCall:
    return call.model_copy(update={"arguments": {}, "error": CUT_OFF})


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning that a server left at the head of the text, and the rest."""
    for tag in ("think", "thinking"):
        head, end, rest = text.partition(f"</{tag}>")
        opened = head.lstrip().startswith(f"<{tag}>")
        # Some chat templates open the block in the prompt, so that only its end is in the reply.
        if opened or (end and f"<{tag}>" not in head and (not head or head.endswith("\n"))):
            return head, rest.lstrip()
    return "", text


def recover(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """The prose, and the calls to offered tools that were written as text."""
    by_name = {tool.name: tool for tool in tools}
    return _from_json(text, by_name) or _from_xml(text, by_name) or (text, [])


def _from_json(text: str, tools: dict[str, ToolSpec]) -> tuple[str, list[ToolCall]] | None:
    """Calls must run to the end of the reply: JSON with prose after it is an example, not a call."""
    opening = _OPENING.search(text)
    for start in (0, opening.start()) if opening else (0,):
        if calls := _json_calls(text, start, tools):
            return text[:start].strip(), calls
    return None


def _json_calls(text: str, at: int, tools: dict[str, ToolSpec]) -> list[ToolCall]:
    calls = []
    decoder = json.JSONDecoder(strict=False)
    while (gap := _WRAPPING.match(text, at)) and gap.end() < len(text):
        try:
            at = decoder.raw_decode(text, gap.end())[1]
        except (ValueError, RecursionError):
            return []
        call = _json_call(loose.mapping(loose.parse(text[gap.end() : at])))
        if call.error or call.name not in tools:
            return []
        calls.append(call)
    return calls


def _json_call(value: dict[str, Any]) -> ToolCall:
    fields = dict(loose.mapping(value.get("function")) or value)
    name = fields.pop("name", None) or fields.pop("tool", None)
    key = next((key for key in ("arguments", "parameters", "input") if key in fields), None)
    return read_call(None, name, fields[key] if key else fields)


def _from_xml(text: str, tools: dict[str, ToolSpec]) -> tuple[str, list[ToolCall]] | None:
    """Qwen3-Coder's form. One that is broken becomes a call with an error, never a final answer."""
    first = _FUNCTION.search(text)
    if not first or first[1] not in tools or text.count("```", 0, first.start()) % 2:
        return None
    calls, at = [], first.start()
    while function := _FUNCTION.search(text, at):
        call = ToolCall(id=call_id(), name=function[1])
        calls.append(call)
        schemas = loose.mapping(tools[call.name].parameters.get("properties")) if call.name in tools else {}
        at = function.end()
        while (parameter := _PARAMETER.match(text, at)) and (end := text.find("</parameter>", at)) >= 0:
            value = text[parameter.end() : end].removesuffix("\n")
            call.arguments[parameter[1]] = _typed(value, loose.mapping(schemas.get(parameter[1])))
            at = end + len("</parameter>")
        if not _FUNCTION_END.match(text, at) or not loose.is_shallow(call.arguments):
            call.arguments, call.error = {}, "This call is not complete. Send it again."
            break
    return text[: first.start()].rstrip().removesuffix("<tool_call>").strip(), calls


def _typed(value: str, schema: dict[str, Any]) -> object:
    if schema.get("type") in ("integer", "number", "boolean", "object", "array"):
        parsed = loose.parse(value.lower() if schema["type"] == "boolean" else value)
        return value if parsed is None else parsed
    return value
