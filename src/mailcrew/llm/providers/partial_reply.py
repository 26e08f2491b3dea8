"""Collects a reply as it arrives, and checks that it is complete."""

import json
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from mailcrew.llm import calls
from mailcrew.llm.history import CHARACTERS_PER_TOKEN, call_id, estimate_usage
from mailcrew.llm.providers import loose
from mailcrew.llm.providers.stream import TooLarge
from mailcrew.records.chat import Reply, Request, ToolCall, Turn
from mailcrew.records.usage import Usage

MAX_CHARACTERS = 2_000_000
MAX_PARTS = 256
THINKING_TOKENS_A_SECOND = 100
"""For the bill of a reply that is cut while the model thinks unseen. It errs on the high side."""

Json = dict[str, Any]
Ending = Literal["complete", "cut_off", "refused"]

# Any other reason, such as `length` or `pause_turn`, means that the reply is not whole.
_COMPLETE = {
    "",
    "stop",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "tool_calls",
    "tool_use",
    "function_call",
}
_REFUSED = {"refusal", "content_filter", "safety", "recitation", "prohibited_content"}


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    echo: Json = field(default_factory=dict)


class PartialReply(ABC):
    def __init__(self) -> None:
        self.size = 0
        """How much the model has said. Only its growth counts as progress."""
        self.begun = False
        self.ended = False
        self.reason = ""
        self.refusal = ""
        self.model = ""
        self.text: list[str] = []
        self.calls: list[DraftCall] = []
        self.thinks_first = False
        """The model is known to think before it speaks, in a format that does not announce it."""
        self._thinking_since: float | None = None
        self._thought_seconds = 0.0

    @abstractmethod
    def take(self, event: Json) -> None:
        """One event of a stream. Raises `Fault` if it is an error."""

    @abstractmethod
    def take_whole(self, document: Json) -> None:
        """A reply that was not streamed."""

    @abstractmethod
    def reported(self) -> Usage:
        """The usage as the server counted it, with zero for what it left out."""

    @abstractmethod
    def echo(self) -> Json:
        """What the server wants back with this turn."""

    def count(self, value: object) -> str:
        """Add text to the reply's size. All kept text passes here, so an endless reply is cut off."""
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        self.size += len(text)
        if self.size > MAX_CHARACTERS or len(self.calls) > MAX_PARTS:
            raise TooLarge
        return text

    @property
    def thinking(self) -> bool:
        """The model is at work, though nothing may arrive."""
        return self._thinking_since is not None

    def start_thinking(self) -> None:
        if self._thinking_since is None:
            self._thinking_since = time.monotonic()

    def stop_thinking(self) -> None:
        if (since := self._thinking_since) is not None:
            self._thought_seconds += time.monotonic() - since
            self.size += 1  # it is progress, even if none of it was shown
            self._thinking_since = None

    @property
    def lost_its_call(self) -> bool:
        """The server says that the model called a tool, and shows no call."""
        return self.reason in ("tool_calls", "tool_use", "malformed_function_call") and not self.calls

    def reply(self, request: Request, model: str | None, cap: int | None) -> Reply:
        text = calls.split_reasoning("".join(self.text))[1]
        made = self._tool_calls()
        ending: Ending = "complete" if self.reason in _COMPLETE else "cut_off"
        if self.reason in _REFUSED:
            ending, made = "refused", []
        elif made and (ending == "cut_off" or (cap and self.reported().output_tokens >= cap)):
            ending, made[-1] = "cut_off", calls.cut_off(made[-1])
        elif ending == "complete" and request.tools and not made:
            text, made = calls.recover(text, request.tools)
        turn = Turn(role="assistant", text=text, calls=made, echo=self.echo())
        return Reply(
            turn=turn,
            usage=self.usage(request),
            model=model or self.model or "unknown",
            ending=ending,
            refusal=self.refusal,
        )

    def usage(self, request: Request) -> Usage:
        usage = self.reported()
        usage.input_tokens = (
            usage.input_tokens or estimate_usage(request, Turn(role="assistant")).input_tokens
        )
        usage.output_tokens = usage.output_tokens or -(-self.size // CHARACTERS_PER_TOKEN)
        usage.cached_tokens = min(usage.cached_tokens, usage.input_tokens)
        return usage

    def unfinished_usage(self, request: Request, cap: int | None) -> Usage | None:
        """A provider bills a reply that has begun. It counts in tokens, but not as an answered request."""
        self.stop_thinking()
        if not (self.size or self.reported().input_tokens):
            return None
        usage = self.usage(request)
        # The count that a stream opens with is only that of its first token.
        guess = max(self.size // CHARACTERS_PER_TOKEN, int(self._thought_seconds * THINKING_TOKENS_A_SECOND))
        output = max(usage.output_tokens, min(guess, cap or guess))
        return usage.model_copy(update={"requests": 0, "output_tokens": output})

    def _tool_calls(self) -> list[ToolCall]:
        made: dict[str, ToolCall] = {}
        for draft in self.calls:
            if not (draft.name or draft.arguments):
                continue
            identifier = draft.id if draft.id and draft.id not in made else call_id()
            made[identifier] = calls.read_call(identifier, draft.name, "".join(draft.arguments))
            made[identifier].echo = draft.echo if loose.is_shallow(draft.echo) else {}
        return list(made.values())
