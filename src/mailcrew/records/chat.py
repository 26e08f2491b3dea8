"""A conversation with a model, in a form that is the same for every provider."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Moment, Record
from mailcrew.records.errors import Declined
from mailcrew.records.usage import Usage
from mailcrew.text import line

Purpose = Literal["plan", "work", "evaluate", "judge", "summarize"]


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class ToolCall(Record):
    id: str
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    error: str | None = None
    """Why the arguments could not be read. Such a call is answered with this, and never run."""
    echo: dict[str, Any] = Field(default_factory=dict)
    """Whatever the provider wants back unchanged."""


class Image(Record):
    """A picture for the model. Its bytes are in a file beside the transcript."""

    name: str
    media_type: str
    file: str
    sha256: str


class Turn(Record):
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: list[ToolCall] = Field(default_factory=list)
    call_id: str | None = None
    """On a tool turn: the call that it answers."""
    echo: dict[str, Any] = Field(default_factory=dict)
    """Reasoning, signatures and whatever else the provider wants back unchanged."""
    images: list[Image] = Field(default_factory=list)
    """On a user or a tool turn."""


class Request(Record):
    purpose: Purpose
    """Sent as the header `X-Mailcrew-Step`."""
    turns: list[Turn]
    tools: list[ToolSpec] = Field(default_factory=list)
    answer_schema: dict[str, Any] | None = None
    """The JSON that is wanted. A client may use it to constrain the reply; callers still validate."""
    model: str | None = None
    """Overrides the configured model."""
    max_tokens: int | None = None
    timeout_ms: int = 300_000
    """How long the reply may go without progress."""
    charge: Callable[[str, Usage], object] = Field(lambda model, usage: None, exclude=True)
    """Takes the model and the cost of each reply that is not returned, such as one that broke off."""


class Reply(Record):
    turn: Turn
    usage: Usage
    model: str
    ending: Literal["complete", "cut_off", "refused"] = "complete"
    """Only a complete reply can count as an answer."""
    refusal: str = ""
    """The provider's reason, if it refused and gave one."""
    dropped: list[str] = Field(default_factory=list)
    """Keys of `llm` that the model rejects, and that were left out of the request."""

    def raise_if_refused(self) -> None:
        """A refusal would be repeated for as long as the conversation is, so nobody asks again."""
        if self.ending == "refused":
            reason = line(self.refusal or self.turn.text, 1000) or "It gave no reason."
            raise Declined(f"The model {self.model} refused this conversation. {reason}")


class Entry(Record):
    """One line of a run's transcript."""

    at: Moment
    purpose: Purpose
    item: int | None = None
    """The work item's number."""
    turn: Turn
    marks: dict[str, Any] = Field(default_factory=dict)
    """A coder's own bookkeeping, for picking the conversation up after a restart."""
