"""Reads a reply in OpenAI's chat format, including the quirks of compatible servers."""

import json

from mailcrew.llm.faults import Fault
from mailcrew.llm.providers import loose
from mailcrew.llm.providers.partial_reply import DraftCall, Json, PartialReply
from mailcrew.llm.providers.stream import DONE, Garbage
from mailcrew.records.usage import Usage

REASONING = ("reasoning_content", "reasoning")
DETAILS = "reasoning_details"


class ChatDraft(PartialReply):
    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[list[Json]] = []
        self._by_index: dict[int, DraftCall] = {}

    def take(self, event: Json) -> None:
        if event is DONE:
            if not self.begun:
                raise Garbage(b"a stream without a reply")
            self.ended = True
            return
        choice = next(iter(loose.mappings(event.get("choices"))), {})
        for place in (event, choice):
            if place.get("error") or place.get("object") == "error":
                raise Fault.read(200, place)
        self.model = loose.string(event.get("model"))[:200] or self.model
        self._usage = loose.mapping(event.get("usage")) or self._usage
        self.begun = self.begun or bool(choice)
        self._take_message(loose.mapping(choice.get("delta")) or loose.mapping(choice.get("message")))
        if self.size:
            self.stop_thinking()
        if self.reason != "refusal":
            self.reason = loose.string(choice.get("finish_reason")).lower() or self.reason

    def take_whole(self, document: Json) -> None:
        self.take(document)
        if not self.begun:
            raise Garbage(json.dumps(document).encode())
        self.ended = True

    def _take_message(self, message: Json) -> None:
        if text := loose.prose(message.get("content")):
            self.text.append(self.count(text))
        if refusal := loose.string(message.get("refusal")):
            self.text.append(self.count(refusal))
            self.reason = "refusal"
        for name in REASONING:
            if isinstance(message.get(name), str):
                said = self._reasoning.setdefault(name, [])
                said += [self.count(message[name])] if message[name] else []
        for detail in loose.mappings(message.get(DETAILS)):
            self._take_detail(detail)
        pieces = loose.mappings(message.get("tool_calls"))
        for position, piece in enumerate(pieces or loose.mappings(message.get("function_call"))):
            self._take_call(piece, position)

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        if not loose.is_shallow(detail):
            return
        last = self._details[-1][0] if self._details else {}
        key = _text_key(last)
        if not key or any(last.get(name) != detail.get(name) for name in ("type", "index")):
            self.count(detail)
            self._details.append([detail])
        elif self.count(loose.string(detail.get(key)) + loose.string(detail.get("signature"))):
            self._details[-1].append(detail)

    def _take_call(self, piece: Json, position: int) -> None:
        function = loose.mapping(piece.get("function", piece))
        identifier, name = loose.string(piece.get("id")), loose.string(function.get("name"))
        arguments = function.get("arguments")
        index = loose.number(piece.get("index", position))
        call = self._by_index.get(index)
        if call is None and not (name or identifier or arguments):
            return
        if call is None or _is_another(call, identifier, name, arguments):
            call = self._by_index[index] = DraftCall()
            self.calls.append(call)
        call.id = call.id or self.count(identifier)
        call.name = call.name or self.count(name)
        if text := self.count(arguments):
            call.arguments.append(text)
        for key in piece.keys() - {"index", "id", "type", "function", "name", "arguments"} - call.echo.keys():
            if self.count(piece[key]):
                call.echo[key] = piece[key]

    def reported(self) -> Usage:
        usage = self._usage
        details = loose.mapping(usage.get("prompt_tokens_details"))
        prompt, cost = loose.number(usage.get("prompt_tokens")), usage.get("cost")
        # Gemini counts its reasoning in the total alone.
        rest = loose.number(usage.get("total_tokens")) - prompt if prompt else 0
        return Usage(
            requests=1,
            input_tokens=prompt,
            cached_tokens=loose.number(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=loose.number(details.get("cache_write_tokens")),
            output_tokens=max(loose.number(usage.get("completion_tokens")), rest),
            usd=cost if isinstance(cost, float) and 0 < cost < 1e6 else 0,
        )

    def echo(self) -> Json:
        """The reasoning under one field name only: a server may send two, but refuse to get both back."""
        texts = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        name = max(texts, key=lambda name: len(texts[name]), default=None)
        echo: Json = {name: texts[name]} if name else {}
        return echo | {DETAILS: [_whole(pieces) for pieces in self._details]} if self._details else echo


def _text_key(detail: Json) -> str | None:
    return next((key for key in ("text", "summary") if isinstance(detail.get(key), str)), None)


def _whole(pieces: list[Json]) -> Json:
    whole = pieces[0] | {name: value for piece in pieces for name, value in piece.items() if value}
    if key := _text_key(pieces[0]):
        whole[key] = "".join(loose.string(piece.get(key)) for piece in pieces)
    return whole


def _is_another(call: DraftCall, identifier: str, name: str, arguments: object) -> bool:
    """Some servers give every call index 0. Others repeat the name, or make up an id, for each piece."""
    if identifier and call.id and identifier != call.id:
        return bool(name or not arguments)
    whole = len(call.arguments) == 1 and bool(name and arguments)
    return whole and isinstance(loose.parse(call.arguments[0]), dict)
