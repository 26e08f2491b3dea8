"""The official SDKs as the judge of our requests, and as the author of replies and errors."""

import json
from functools import cache

import anthropic.types as claude
import openai.types.responses as responses
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from jsonschema import Draft202012Validator
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.shared import ErrorObject
from pydantic import TypeAdapter

from tests.support.models import sse

REQUESTS = {
    "messages": MessageCreateParamsStreaming,
    "completions": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}
adapter = cache(TypeAdapter)


@cache
def validator(route):
    schema = adapter(REQUESTS[route]).json_schema()
    for shape in (schema, *schema["$defs"].values()):
        if "properties" in shape:
            shape.setdefault("additionalProperties", False)
    if route == "responses":
        # The server looks an id up among stored items, and we store none.
        schema["$defs"]["ResponseReasoningItemParam"]["required"].remove("id")
    return Draft202012Validator(schema)


def validate(seen):
    """A field that the SDK does not know counts as a fault."""
    validator(seen.path.rpartition("/")[2]).validate(seen.body)


def typed(kind, value):
    """As the SDK's type writes it, with a null for each field that is not given."""
    return adapter(kind).validate_python(value).model_dump(mode="json", by_alias=True)


def claude_stream(*blocks, stop="end_turn", details=None, tokens=50_000):
    """Each block is its start and then its deltas. With no `stop`, it hangs inside the last block."""
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "content": []}
    events = [
        {
            "type": "message_start",
            "message": message | {"usage": {"input_tokens": tokens, "output_tokens": 1}},
        }
    ]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if stop:
        delta = {"stop_reason": stop, "stop_details": details}
        events += [
            {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 40}},
            {"type": "message_stop"},
        ]
    stream = sse(*(typed(claude.RawMessageStreamEvent, event) for event in events))
    return stream if stop else stream | {"stall": "keepalive"}


def response_stream(*items, error=None):
    usage = {
        "input_tokens": 50_000,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 40,
        "output_tokens_details": {"reasoning_tokens": 30},
        "total_tokens": 50_040,
    }
    status = "failed" if error else "completed"
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "gpt",
        "status": status,
        "usage": usage,
    }
    response |= {
        "output": items,
        "error": error,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    events = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(items)
        for stage in ("added", "done")
    ]
    events.append({"type": f"response.{status}", "response": response})
    return sse(
        *(
            typed(responses.ResponseStreamEvent, event | {"sequence_number": at})
            for at, event in enumerate(events)
        )
    )


def chat_stream(*deltas, reason="stop"):
    head = {"id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": "gpt"}
    choices = [
        *({"index": 0, "delta": delta} for delta in deltas),
        {"index": 0, "delta": {}, "finish_reason": reason},
    ]
    chunks = [head | {"choices": [choice]} for choice in choices]
    chunks.append(
        head
        | {"choices": [], "usage": {"prompt_tokens": 50_000, "completion_tokens": 40, "total_tokens": 50_040}}
    )
    return sse(*(typed(ChatCompletionChunk, chunk) for chunk in chunks), "[DONE]")


def claude_error(status, kind, message, **more):
    body = typed(claude.ErrorResponse, {"type": "error", "error": {"type": kind, "message": message, **more}})
    return {"status": status, "raw": json.dumps(body)}


def openai_error(status, code, message, **more):
    error = typed(ErrorObject, {"type": "invalid_request_error", "code": code, "message": message, **more})
    return {"status": status, "raw": json.dumps({"error": error})}
