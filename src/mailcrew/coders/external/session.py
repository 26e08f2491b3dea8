"""What an adapter for an agent provides, and what it reports. Adapters run on a private event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, Protocol

from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.records.chat import Purpose, ToolSpec, Turn
from mailcrew.records.errors import MailcrewError
from mailcrew.records.usage import Usage
from mailcrew.records.work import Output
from mailcrew.system.resources import render

Ending = Literal["complete", "cut_off", "refused"]


@dataclass(frozen=True)
class Progress:
    """A sign of life from the model or from one of the agent's own tools."""


@dataclass(frozen=True)
class Trouble:
    """A model call failed, and the agent may be trying again."""

    error: MailcrewError


@dataclass(frozen=True)
class Said:
    """A reply of the model, or the result of one of its calls."""

    turn: Turn
    failed: bool = False
    continues: bool = False
    """More of the last reply: some agents tell of each call only when it is about to run."""


@dataclass(frozen=True)
class Spent:
    model: str
    usage: Usage


@dataclass(frozen=True)
class Ran:
    """A command that the agent's own shell ran."""

    command: str
    output: Output


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False
    images: Sequence[tuple[str, str]] = ()
    """The media type and the Base64 of each."""


@dataclass(frozen=True)
class Call:
    """The model calls one of our tools."""

    name: str
    arguments: object
    id: str | None = None
    """The call's id in the reply, where the agent may have shown it under another name."""
    answer: Future[Result] = field(default_factory=Future)


@dataclass(frozen=True)
class Ask:
    """The agent wants to use one of its own tools. The answer is None, or the reason why it may not."""

    decide: Callable[[ToolPolicy], str | None]
    answer: Future[str | None] = field(default_factory=Future)


Event = Progress | Trouble | Said | Spent | Ran | Call | Ask


class Events(SimpleQueue[Event | None]):
    """Carries events from the loop to the step's thread. None only wakes the reader."""

    async def call(self, name: str, arguments: Any, call_id: str | None = None) -> Result:
        self.put(call := Call(name, arguments, call_id))
        return await asyncio.shield(asyncio.wrap_future(call.answer))

    async def ask(self, decide: Callable[[ToolPolicy], str | None]) -> str | None:
        self.put(ask := Ask(decide))
        return await asyncio.shield(asyncio.wrap_future(ask.answer))


@dataclass(frozen=True, kw_only=True)
class Setup:
    purpose: Purpose
    cwd: Path
    instructions: str
    model: str | None
    tools: Sequence[ToolSpec] = ()
    policy: ToolPolicy | None = None
    """None: the conversation has no tools, and is thrown away when it is closed."""
    resume: str | None = None
    """The id of a conversation to go on with, if the agent still has it."""
    events: Events = field(default_factory=Events)


class Session(Protocol):
    id: str

    async def prompt(self, text: str) -> Ending:
        """Returns when the agent stops working: by itself, after `finish`, or after `abort`."""

    async def steer(self, text: str) -> None:
        """Tell the model something in the middle of a prompt."""

    async def abort(self) -> None: ...

    async def close(self) -> None: ...


class Agent(Protocol):
    name: str
    """The agent's name in error messages."""
    model: str | None
    """The configured model."""

    async def start(self) -> None:
        """Start the agent unless it is running. Raises `MailcrewError`."""

    async def open(self, setup: Setup) -> Session: ...

    async def end(self) -> None:
        """End the agent at once, with all that it started. It may be started again."""


def first_refusal(*refusals: str | None) -> str | None:
    return next(filter(None, refusals), None)


def remark(name: str, **values: object) -> str:
    """One of the short notes in prompts/notes.md."""
    return render("coders/external/prompts/notes.md", note=name, **values)
