"""The server's side of Gemini's `generateContent` format, for the scripted model."""

import json
from typing import Any

from mailcrew.llm.providers import loose
from mailcrew.llm.scripted.script import MODEL, Answer
from mailcrew.records.chat import Request

Json = dict[str, Any]

_REASONS = {"complete": "STOP", "cut_off": "MAX_TOKENS", "refused": "SAFETY"}


def as_messages(body: Json, route: str) -> Json:
    """The request in Anthropic's format. `route` is the end of its path: `MODEL:METHOD`."""
    model, _, method = route.rpartition(":")
    declared = [
        tool for group in loose.mappings(body.get("tools")) for tool in group.get("functionDeclarations", ())
    ]
    return {
        "model": model,
        "stream": method.startswith("stream"),
        "system": [*map(_block, loose.mapping(body.get("systemInstruction")).get("parts", ()))],
        "messages": [
            {
                "role": "assistant" if content.get("role") == "model" else "user",
                "content": [*map(_block, content.get("parts", ()))],
            }
            for content in loose.mappings(body.get("contents"))
        ],
        "tools": [{**tool, "input_schema": tool.get("parametersJsonSchema")} for tool in declared],
    }


def _block(part: Json) -> Json:
    if call := part.get("functionCall"):
        return {"type": "tool_use", "id": call.get("id", ""), "name": call["name"], "input": call.get("args")}
    if result := part.get("functionResponse"):
        text = "\n".join(map(str, result["response"].values()))
        return {"type": "tool_result", "tool_use_id": result.get("id", ""), "content": text}
    return {"type": "text", "text": part.get("text", "")}


def error(answer: Answer) -> list[bytes]:
    return [json.dumps({"error": {"code": answer.status, "message": answer.text}}).encode()]


def reply(answer: Answer, request: Request, *, stream: bool) -> list[bytes]:
    parts: list[Json] = [{"text": answer.reasoning, "thought": True}] if answer.reasoning else []
    if text := answer.content():
        parts.append({"text": text})
    parts += [
        {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}
        for call in answer.calls_for(request)
    ]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": _REASONS[answer.ending]}
    whole: Json = {"candidates": [candidate], "modelVersion": request.model or MODEL}
    if answer.usage is not False:
        spent = answer.spent(request)
        whole["usageMetadata"] = {
            "promptTokenCount": spent.input_tokens,
            "cachedContentTokenCount": spent.cached_tokens,
            "candidatesTokenCount": spent.output_tokens,
            "totalTokenCount": spent.tokens,
        }
    return [(f"data: {json.dumps(whole)}\n\n" if stream else json.dumps(whole)).encode()]
