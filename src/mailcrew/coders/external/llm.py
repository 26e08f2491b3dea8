"""An agent as a plain model, for planning and judging: one fresh conversation a request, with no tools."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mailcrew.coders.external.driver import Driver
from mailcrew.coders.external.session import Ask, Ending, Event, Said, Setup, Spent
from mailcrew.llm.faults import Unexplained
from mailcrew.llm.history import estimate_usage
from mailcrew.records.chat import Reply, Request, Turn
from mailcrew.records.errors import Declined, MailcrewError, ModelError, Stopped
from mailcrew.records.stop import Stop
from mailcrew.records.usage import Usage
from mailcrew.system.resources import render

MAX_TOOL_ATTEMPTS = 5
_PROMPTS = "coders/external/prompts"


class AgentLLM:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def complete(self, request: Request, stop: Stop) -> Reply:
        with self.sorting_refusals(request, stop):
            return self._complete(request, stop)

    @contextmanager
    def sorting_refusals(self, like: Request, stop: Stop) -> Iterator[None]:
        """Where an error does not say whose it is, a request with another conversation finds out."""
        try:
            yield
        except Unexplained as error:
            trial = like.model_copy(
                update={"turns": [Turn(role="user", text="Say OK.")], "answer_schema": None}
            )
            reply = self._complete(trial, stop)
            like.charge(reply.model, reply.usage)
            name = self._driver.agent.name
            raise Declined(
                f"{name} answers other requests, but refused this conversation ({error.said})."
            ) from None

    def _complete(self, request: Request, stop: Stop) -> Reply:
        spent: list[Spent] = []
        replies: list[Turn] = []

        def note(event: Event) -> None:
            if isinstance(event, Spent):
                spent.append(event)
            elif isinstance(event, Said) and event.turn.role == "assistant":
                replies.append(event.turn)

        try:
            ending = self._ask(request, stop, note)
        except (MailcrewError, Stopped):
            for part in spent:
                request.charge(part.model, part.usage)
            raise
        # Text that comes with a tool call is not the model's answer.
        turn = replies[-1] if replies and not replies[-1].calls else Turn(role="assistant")
        usage = sum((part.usage for part in spent), Usage()) if spent else estimate_usage(request, turn)
        model = spent[-1].model if spent else request.model or self._driver.agent.model or "unknown"
        return Reply(turn=turn, usage=usage, model=model, ending=ending)

    def close(self) -> None:
        self._driver.close()

    def _ask(self, request: Request, stop: Stop, note: Callable[[Event], object]) -> Ending:
        system = [turn.text for turn in request.turns if turn.role == "system"]
        turns = [turn for turn in request.turns if turn.role != "system"]
        schema = request.answer_schema and json.dumps(request.answer_schema)
        instructions = render(f"{_PROMPTS}/answer.md", system=system, schema=schema)
        attempts = 0
        # The folder is empty, so an agent that reads files without asking finds nothing.
        with tempfile.TemporaryDirectory(prefix="mailcrew-", ignore_cleanup_errors=True) as folder:
            setup = Setup(
                purpose=request.purpose, cwd=Path(folder), instructions=instructions, model=request.model
            )
            with self._driver.talk(setup, stop, request.timeout_ms, note) as talk:
                for event in talk.prompt(render(f"{_PROMPTS}/turns.md", turns=turns)):
                    attempts += isinstance(event, Said) and bool(event.turn.calls)
                    if attempts > MAX_TOOL_ATTEMPTS:
                        name = self._driver.agent.name
                        raise ModelError(f"{name} kept calling tools instead of answering.")
                    if isinstance(event, Ask):
                        event.answer.set_result(render(f"{_PROMPTS}/answer.md", system=[], schema=None))
        return talk.ending
