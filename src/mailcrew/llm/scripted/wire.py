"""The server's side of the OpenAI and Anthropic formats, for the scripted model."""

import json
import secrets
from typing import Any, cast, get_args

from mailcrew.llm.calls import read_call
from mailcrew.llm.providers import loose
from mailcrew.llm.scripted import gemini
from mailcrew.llm.scripted.script import MODEL, Answer, Call, offered
from mailcrew.records.chat import Purpose, Request, ToolSpec, Turn

Json = dict[str, Any]


def read_request(body: Json, step: str | None) -> Request:
    """Any of the formats. Other programs send no step header, so their purpose is guessed."""
    system = loose.prose(body.get("system"))
    turns = [Turn(role="system", text=system)] if system else []
    for message in loose.mappings(body.get("messages")) or map(
        _as_message, loose.mappings(body.get("input"))
    ):
        for turn in _turns(message):
            if "input" in body and turn.calls and turns[-1].role == "assistant":
                turns[-1].calls += turn.calls
            else:
                turns.append(turn)
    functions = [function for tool in loose.mappings(body.get("tools")) for function in _functions(tool)]
    request = Request(
        purpose="work",
        turns=turns,
        tools=[
            ToolSpec(
                name=tool.get("name", ""),
                description=tool.get("description") or "",
                parameters=tool.get("parameters") or tool.get("input_schema") or {},
            )
            for tool in functions
        ],
        answer_schema=loose.mapping(loose.mapping(body.get("response_format")).get("json_schema")).get(
            "schema"
        ),
        model=body.get("model"),
        max_tokens=body.get("max_tokens")
        or body.get("max_completion_tokens")
        or body.get("max_output_tokens"),
    )
    if step in get_args(Purpose):
        request.purpose = cast(Purpose, step)
    elif not offered("finish", request):
        asked = next((turn.text for turn in reversed(turns) if turn.role == "user"), "")
        request.purpose = "plan" if '"items"' in asked else "evaluate"
    return request


def _functions(tool: Json) -> list[Json]:
    """The Responses format groups tools in namespaces. Here such a tool is called `NAMESPACE::NAME`."""
    if tool.get("type") == "namespace":
        return [{**inner, "name": f"{tool['name']}::{inner['name']}"} for inner in tool["tools"]]
    return [tool.get("function", tool)]


def _as_message(item: Json) -> Json:
    """An item of the Responses format."""
    if item.get("type") == "function_call":
        function = {**item, "name": "::".join(filter(None, (item.get("namespace"), item["name"])))}
        return {"role": "assistant", "tool_calls": [{"id": item["call_id"], "function": function}]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": _plain(item["output"])}
    return {**item, "content": _plain(item.get("content"))}


def _plain(content: object) -> str:
    return loose.string(content) or "".join(
        loose.string(part.get("text")) for part in loose.mappings(content)
    )


def _turns(message: Json) -> list[Turn]:
    if "role" not in message:
        return []
    role = "system" if message["role"] == "developer" else message["role"]
    blocks = loose.mappings(message.get("content"))
    results = [
        Turn(role="tool", call_id=block["tool_use_id"], text=loose.prose(block.get("content")))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    calls = [read_call(b["id"], b["name"], b["input"]) for b in blocks if b.get("type") == "tool_use"] + [
        read_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in loose.mappings(message.get("tool_calls"))
    ]
    text = loose.prose(message.get("content"))
    turn = Turn(role=role, text=text, calls=calls, call_id=message.get("tool_call_id"))
    return results if results and not text else [*results, turn]


def error(answer: Answer) -> list[bytes]:
    message = answer.text or "A scripted error."
    return [json.dumps({"type": "error", "error": {"type": "scripted", "message": message}}).encode()]


def openai(answer: Answer, request: Request, *, stream: bool) -> list[bytes]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
        for call in answer.calls_for(request)
    ]
    reason = {"complete": "tool_calls" if calls else "stop", "cut_off": "length", "refused": "content_filter"}
    spent = answer.spent(request)
    counts = {
        "prompt_tokens": spent.input_tokens,
        "completion_tokens": spent.output_tokens,
        "total_tokens": spent.tokens,
        "prompt_tokens_details": {"cached_tokens": spent.cached_tokens},
    }
    usage = {} if answer.usage is False else {"usage": counts}
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": 1, "model": request.model or MODEL}
    reasoning = {"reasoning_content": answer.reasoning} if answer.reasoning else {}
    if not stream:
        message: Json = {"role": "assistant", "content": answer.content() or None, **reasoning}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": reason[answer.ending]}
        return [json.dumps({**head, "object": "chat.completion", "choices": [choice], **usage}).encode()]

    def chunk(delta: Json, finish_reason: str | None = None, **more: object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        data = {**head, "object": "chat.completion.chunk", "choices": [choice], **more}
        return f"data: {json.dumps(data)}\n\n".encode()

    return [
        chunk({"role": "assistant", "content": "", **reasoning}),
        *(chunk({"content": half}) for half in _halves(answer.content())),
        *(chunk({"tool_calls": [{"index": index, **call}]}) for index, call in enumerate(calls)),
        chunk({}, reason[answer.ending], **usage) + b"data: [DONE]\n\n",
    ]


def responses(answer: Answer, request: Request, *, stream: bool) -> list[bytes]:
    items: list[Json] = []
    if answer.reasoning:
        items.append({"type": "reasoning", "summary": [], "encrypted_content": answer.reasoning})
    if text := answer.content():
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        )
    for call in answer.calls_for(request):
        namespace, _, name = call.name.rpartition("::")
        item = {"type": "function_call", "call_id": call.id, "name": name, "arguments": _arguments(call)}
        items.append(item | ({"namespace": namespace} if namespace else {}))
    spent = answer.spent(request)
    counts = {
        "input_tokens": spent.input_tokens,
        "input_tokens_details": {"cached_tokens": spent.cached_tokens},
        "output_tokens": spent.output_tokens,
        "total_tokens": spent.tokens,
    }
    why = {"cut_off": "max_output_tokens", "refused": "content_filter"}.get(answer.ending)
    whole = {
        "id": f"resp_{secrets.token_hex(8)}",
        "model": request.model or MODEL,
        "status": "incomplete" if why else "completed",
        "incomplete_details": {"reason": why} if why else None,
        "output": items,
        "usage": None if answer.usage is False else counts,
    }
    if not stream:
        return [json.dumps(whole).encode()]
    return [
        _event("response.created", response={"status": "in_progress"}),
        *(_event("response.output_text.delta", delta=half) for half in _halves(text)),
        *(_event("response.output_item.done", item=item) for item in items),
        _event(f"response.{whole['status']}", response=whole),
    ]


def anthropic(answer: Answer, request: Request, *, stream: bool) -> list[bytes]:
    calls = answer.calls_for(request)
    blocks: list[Json] = []
    if answer.reasoning:
        blocks.append({"type": "thinking", "thinking": answer.reasoning, "signature": "scripted-signature"})
    if answer.content():
        blocks.append({"type": "text", "text": answer.content()})
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls]
    reasons = {"complete": "tool_use" if calls else "end_turn", "cut_off": "max_tokens", "refused": "refusal"}
    end = {"stop_reason": reasons[answer.ending], "stop_sequence": None}
    spent = answer.spent(request)
    counts = {
        "input_tokens": spent.input_tokens - spent.cached_tokens - spent.cache_write_tokens,
        "cache_read_input_tokens": spent.cached_tokens,
        "cache_creation_input_tokens": spent.cache_write_tokens,
        "output_tokens": spent.output_tokens,
    }
    usage = {} if answer.usage is False else counts
    head = {"id": f"msg_{secrets.token_hex(8)}", "type": "message", "role": "assistant"}
    head["model"] = request.model or MODEL
    if not stream:
        return [json.dumps({**head, "content": blocks, **end, "usage": usage}).encode()]
    opening: Json = {
        **head,
        "content": [],
        "stop_reason": None,
        "usage": usage and {**usage, "output_tokens": 0},
    }
    events = [_event("message_start", message=opening)]
    for index, block in enumerate(blocks):
        empty, deltas = _streamed(block)
        events.append(_event("content_block_start", index=index, content_block=empty))
        events += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(_event("content_block_stop", index=index))
    closing = _event("message_delta", delta=end, usage=usage and {"output_tokens": spent.output_tokens})
    return [*events, closing + _event("message_stop")]


def _streamed(block: Json) -> tuple[Json, list[Json]]:
    if block["type"] == "text":
        return {**block, "text": ""}, [
            {"type": "text_delta", "text": half} for half in _halves(block["text"])
        ]
    if block["type"] == "thinking":
        return {"type": "thinking", "thinking": ""}, [
            {"type": "thinking_delta", "thinking": block["thinking"]},
            {"type": "signature_delta", "signature": block["signature"]},
        ]
    text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    return {**block, "input": {}}, [
        {"type": "input_json_delta", "partial_json": half} for half in _halves(text)
    ]


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


ROUTES = {
    "completions": openai,
    "responses": responses,
    "messages": anthropic,
    "generateContent": gemini.reply,
    "streamGenerateContent": gemini.reply,
}
