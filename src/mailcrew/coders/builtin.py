"""The built-in coder: ask the model, run its calls, and repeat until it calls `finish`.

A reply is saved before its calls run, and each result before the next call or request, so after a kill
the transcript says which calls are in doubt.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import structlog

from mailcrew.coders import compaction, prompting
from mailcrew.coders.conversation import HEAD, Conversation, Marks, interrupted, size
from mailcrew.coders.policy import Policy
from mailcrew.coders.prompting import Note, note
from mailcrew.coders.tools import OUTPUT_LIMIT, finish_tool, lent_tools, work_tools
from mailcrew.records.chat import Entry, Reply, Request, ToolCall, Turn
from mailcrew.records.config.root import Config
from mailcrew.records.errors import ContextOverflow, Refused, Unavailable
from mailcrew.records.message import Order
from mailcrew.records.protocols import LLM
from mailcrew.records.stop import Stop
from mailcrew.records.work import Brief, Finish
from mailcrew.system import clock, secrets
from mailcrew.workflow.text import count, cut, line

log = structlog.get_logger()

WARN_AT_REPEAT = 3
STOP_AT_REPEAT = 5
MAX_OVERFLOWS = 3

_EMPTY = "(no reply)"
"""Providers refuse a history that holds an empty turn."""
_MISSES: dict[Note, str] = {
    "no_call": "The model stopped without calling finish",
    "cut_off": "The model's reply was cut off again; llm.maxTokens may be too low",
    "refused": "The model refused to answer",
}


@dataclass
class _Memory:
    run_id: str
    conversation: Conversation
    window: compaction.Window
    waiting: bool = False
    """The last attempt ended in a wait, which is nothing that the model needs to hear of."""


class BuiltinCoder:
    """Remembers only the run that it last worked on. Any other is read back from its transcript."""

    def __init__(self, llm: LLM, config: Config) -> None:
        self._llm = llm
        self._config = config.llm
        self._memory: _Memory | None = None

    def work(self, brief: Brief, cwd: Path, stop: Stop) -> Finish:
        if self._memory is None or self._memory.run_id != brief.run_id:
            tokens = self._config.context_window or compaction.DEFAULT_WINDOW
            window = compaction.Window(tokens, self._config.max_tokens or 0)
            self._memory = _Memory(brief.run_id, Conversation(brief.transcript), window)
        memory = self._memory
        resumed, memory.waiting = brief.resumed and not memory.waiting, False
        try:
            return _Loop(self._llm, memory, brief, cwd, stop, self._config.max_turns).run(resumed)
        except Unavailable:
            memory.waiting = True
            raise
        finally:
            memory.conversation.save(brief.transcript)

    def close(self) -> None:
        self._memory = None


class _Loop:
    def __init__(
        self, llm: LLM, memory: _Memory, brief: Brief, cwd: Path, stop: Stop, max_turns: int
    ) -> None:
        self.llm, self.brief, self.cwd, self.stop, self.max_turns = llm, brief, cwd, stop, max_turns
        self.conversation, self.window = memory.conversation, memory.window
        self.limit = max(1000, min(OUTPUT_LIMIT, self.window.tokens // 2))
        tools = [*work_tools(brief, cwd, stop, self.limit), finish_tool(self.accept), *lent_tools(brief, cwd)]
        self.tools = {tool.spec.name: tool for tool in tools}
        self.failed_in_reply = False
        self.stuck_on: str | None = None
        self.accepted: Finish | None = None

    def run(self, resumed: bool) -> Finish:
        self.open(resumed)
        attempt = self.conversation.attempt
        while not attempt.finish:
            if attempt.turns >= self.max_turns:
                self.give_up(f"Not finished after {count(attempt.turns, 'model turn')} (llm.maxTurns).")
            else:
                self.pass_on_orders()
                self.answer(self.ask())
        return attempt.finish

    def open(self, resumed: bool) -> None:
        brief, conversation = self.brief, self.conversation
        for call in list(conversation.unanswered):
            self.add(interrupted(call))
        task = _digest(brief.task)
        if conversation.task != task or len(conversation.turns) < HEAD:
            rules = prompting.system_prompt(brief, self.cwd, min(prompting.AGENTS_LIMIT, self.limit))
            self.add(Turn(role="system", text=rules), Marks(opens=task))
            self.say(prompting.task_prompt(brief))
        key = f"{brief.item}/{brief.attempt}/{_digest(brief.title, brief.content)}"
        if conversation.attempt.key != key:
            recap = len(conversation.turns) == HEAD
            self.say(prompting.item_prompt(brief, recap=recap), Marks(attempt=key))
        elif conversation.attempt.finish:
            # It stands, unless a person has spoken since.
            self.pass_on_orders()
            return
        if resumed and not conversation.attempt.knows_resumed:
            self.say(note("resumed"), Marks(resumed=True))

    def add(self, turn: Turn, marks: Marks | None = None) -> None:
        self.conversation.add(self.brief.item, turn, marks)

    def say(self, text: str, marks: Marks | None = None) -> None:
        self.add(Turn(role="user", text=text), marks)

    def unheard(self) -> list[Order]:
        return [order for order in self.brief.told() if order.text and order.id not in self.conversation.told]

    def pass_on_orders(self) -> None:
        if orders := self.unheard():
            self.say(prompting.told_prompt(orders), Marks(told=[order.id for order in orders]))

    def ask(self) -> Reply:
        if self.window.crowded(self.conversation):
            self.compact(with_model=True)
        specs = [tool.spec for tool in self.tools.values()]
        overflows, believed = 0, self.window.tokens
        while True:
            try:
                reply = self.complete(Request(purpose="work", turns=self.conversation.turns, tools=specs))
            except ContextOverflow:
                overflows += 1
                self.window.overflowed(self.conversation)
                if overflows > MAX_OVERFLOWS or not self.compact(with_model=False):
                    self.window.tokens = believed  # no smaller window helped, so none was learned
                    raise
            else:
                self.window.measure(self.conversation, reply)
                return reply

    def complete(self, request: Request) -> Reply:
        self.stop.check()
        self.conversation.save(self.brief.transcript)
        request.model = self.brief.meter.approve(self.brief.model)
        request.timeout_ms = self.brief.timeout_ms
        reply = self.llm.complete(request, self.stop)
        self.brief.meter.charge(reply.model, reply.usage)
        if request.purpose != "work":
            entry = Entry(at=clock.now(), purpose=request.purpose, item=self.brief.item, turn=reply.turn)
            self.brief.transcript.append(entry)
        return reply

    def compact(self, *, with_model: bool) -> bool:
        """False if nothing would be gained."""
        conversation = self.conversation
        text = compaction.shorten(
            conversation, self.brief, self.window, self.complete if with_model else None
        )
        gains = len(text) < sum(map(size, conversation.turns[HEAD:]))
        if gains:
            self.say(text, Marks(compacted=True))
            self.window.uncounted = 0
            log.info("conversation_compacted", text="Shortened the conversation to fit the model's window.")
        self.window.floor = conversation.characters
        return gains

    def answer(self, reply: Reply) -> None:
        turn, attempt = reply.turn, self.conversation.attempt
        if reply.ending != "complete" or not turn.calls:
            self.miss(turn, "no_call" if reply.ending == "complete" else reply.ending)
            return
        self.add(turn)
        self.failed_in_reply = False
        for call in turn.calls:
            self.perform(call, last=call is turn.calls[-1])
        if attempt.finish:
            return
        if self.stuck_on:
            self.give_up(f"The same call failed in the same way {STOP_AT_REPEAT} times. {self.stuck_on}")
        elif attempt.turns == self.max_turns - 1:
            self.say(note("last_turn"))

    def miss(self, turn: Turn, kind: Note) -> None:
        empty = not turn.text.strip() and not turn.calls
        self.add(Turn(role="assistant", text=_EMPTY) if empty else turn, Marks(missed=True))
        for call in turn.calls:
            self.add(Turn(role="tool", call_id=call.id, text=f"Error: {note(kind)}"))
        if self.conversation.attempt.misses > 1:
            self.give_up(f"{_MISSES[kind]}. Its last words: {line(turn.text, 500) or _EMPTY}")
        elif not turn.calls:
            self.say(note(kind))

    def perform(self, call: ToolCall, *, last: bool) -> None:
        self.accepted = None
        try:
            text = self.call(call, last=last)
            failed = call.name == "shell" and not text.startswith("exit 0")
            polling = failed and bool(re.search(r"\bsleep\s", call.arguments["command"]))
        except (Refused, Unavailable) as error:
            text, failed, polling = f"Error: {error}", True, False
        self.failed_in_reply |= failed
        text = cut(_without_secrets(text), self.limit + 1000) or "Done."
        marks = Marks(finish=self.accepted)
        if failed and not polling:
            marks.failure = _digest(call.name, call.arguments, text)
            times = self.conversation.attempt.failures[marks.failure] + 1
            if times >= STOP_AT_REPEAT and not self.stuck_on:
                self.stuck_on = f"{_describe(call)}: {line(text, 300)}"
            if times >= WARN_AT_REPEAT:
                text += f"\n{note('repeating')}"
        else:
            marks.progress = call.name not in ("read_file", "search", "finish")
        self.add(Turn(role="tool", call_id=call.id, text=text), marks)

    def call(self, call: ToolCall, *, last: bool) -> str:
        if call.name not in self.tools:
            policy = Policy(self.brief, self.cwd)
            lent = any(tool.spec.name == call.name for tool in self.brief.tools)
            refusal = policy.custom_tool(call.name) if lent else policy.tool(call.name)
            raise Refused(refusal or f"There is no tool {line(call.name)}. Use {', '.join(self.tools)}.")
        if call.error:
            raise Refused(f"The call was not run: {call.error}")
        if call.name != "finish":
            self.stop.check()
            self.conversation.save(self.brief.transcript)
            log.info("tool_called", text=_describe(call), tool=call.name)
        elif not last:
            raise Refused(note("finish_not_last"))
        return self.tools[call.name].call(call.arguments)

    def accept(self, finish: Finish) -> None:
        if finish.status == "done" and self.failed_in_reply:
            raise Refused(note("finish_after_failure"))
        if self.unheard():
            raise Refused(note("finish_before_told"))
        self.accepted = finish.model_copy(update={"said": self.said()})

    def give_up(self, reason: str) -> None:
        finish = Finish(status="failed", summary=reason, said=self.said())
        self.say(f"This attempt is over. {reason}", Marks(finish=finish))

    def said(self) -> str:
        texts = (text.strip() for text in self.conversation.attempt.said if text != _EMPTY)
        return "\n\n".join(filter(None, texts))


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _without_secrets(text: str) -> str:
    """Ours only. A project's own `db://user:password@host` must stay, or the model writes the mask back."""
    return secrets.mask_known(text.encode(errors="replace").decode())


def _describe(call: ToolCall) -> str:
    subject = next(
        (call.arguments[key] for key in ("command", "pattern", "path") if key in call.arguments), ""
    )
    return line(secrets.mask(f"{call.name} {subject}"), 120)
