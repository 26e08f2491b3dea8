"""An external agent as the coder. It runs the loop; tools, permissions and metering run on our thread.

The transcript is kept in the built-in coder's form, so either can take a conversation over from the other.
"""

from pathlib import Path

from mailcrew.coders import prompting
from mailcrew.coders.attempt import ItemAttempt, command_failed, missed_twice, out_of_turns
from mailcrew.coders.conversation import Conversation, Marks
from mailcrew.coders.external.driver import Driver, Talk
from mailcrew.coders.external.llm import AgentLLM
from mailcrew.coders.external.session import Ask, Call, Event, Ran, Result, Said, Setup, Spent
from mailcrew.coders.prompting import Note, note
from mailcrew.llm.images import encoded
from mailcrew.records.chat import Request, ToolCall, Turn
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.message import Order
from mailcrew.records.stop import Stop
from mailcrew.records.work import Brief, Finish


class _Marks(Marks):
    session: str | None = None
    """The agent's own id for the conversation, noted once the model has answered in it."""


class AgentCoder:
    def __init__(self, driver: Driver, max_turns: int) -> None:
        self._driver, self._max_turns = driver, max_turns

    def work(self, brief: Brief, cwd: Path, stop: Stop) -> Finish:
        loop = _Loop(brief, cwd, stop, self._max_turns)
        trial = Request(
            purpose="summarize",
            turns=[],
            model=brief.model,
            timeout_ms=brief.timeout_ms,
            charge=brief.meter.charge,
        )
        try:
            with AgentLLM(self._driver).sorting_refusals(trial, stop):
                return loop.run(self._driver)
        finally:
            loop.save()

    def close(self) -> None:
        self._driver.close()


class _Loop(ItemAttempt):
    def __init__(self, brief: Brief, cwd: Path, stop: Stop, max_turns: int) -> None:
        super().__init__(brief, cwd, stop, Conversation(brief.transcript))
        self.max_turns = max_turns
        self.session: str | None = None
        self.open_calls: list[ToolCall] = []
        self.telling: list[Order] = []
        """Orders that were sent to the agent. They count as delivered only once the model has replied."""

    def run(self, driver: Driver) -> Finish:
        brief, conversation = self.brief, self.conversation
        task, key = self.task_key, self.attempt_key
        known = conversation.task == task
        if known and conversation.attempt.key == key and conversation.attempt.finish and not self.unheard():
            return conversation.attempt.finish
        setup = Setup(
            purpose="work",
            cwd=self.cwd,
            instructions=prompting.system_prompt(brief, self.cwd),
            model=brief.meter.approve(brief.model),
            tools=[tool.spec for tool in self.tools.values()],
            policy=self.policy,
            resume=self.last_session() if known else None,
        )
        with driver.talk(setup, self.stop, brief.timeout_ms, self.record) as talk:
            self.session = talk.id
            texts = []
            if fresh := talk.id != setup.resume:
                self.add(Turn(role="system", text=setup.instructions), Marks(opens=task))
                texts.append(self.say(prompting.task_prompt(brief)))
            # A resumed attempt repeats its prompt: the agent may have been killed before it saved it.
            begins = Marks(attempt=None if conversation.attempt.key == key else key)
            texts.append(self.say(prompting.item_prompt(brief, recap=fresh), begins))
            if brief.resumed:
                texts.append(self.say(note("resumed"), Marks(resumed=True)))
            finish = self.converse(talk, texts)
        finish.said = self.said()
        self.say(f"This attempt is over ({finish.status}). {finish.summary}", Marks(finish=finish))
        return finish

    def last_session(self) -> str | None:
        for entry in reversed(self.brief.transcript.entries()):
            if entry.marks.get("session") or entry.marks.get("opens"):
                return entry.marks.get("session")
        return None

    def converse(self, talk: Talk, texts: list[str]) -> Finish:
        reminded = False
        while True:
            self.save()
            self.open_calls.clear()
            if finish := self.follow(talk, "\n\n".join([*texts, *self.orders()])):
                return finish
            miss: Note = "no_call" if talk.ending == "complete" else talk.ending
            if reminded:
                words = "".join(self.conversation.attempt.said[-1:])
                return Finish(status="failed", summary=missed_twice(miss, words))
            self.brief.meter.approve(self.brief.model)
            reminded, texts = True, [self.say(note(miss))]

    def follow(self, talk: Talk, text: str) -> Finish | None:
        """Send a prompt and handle its events. Limits are checked while the agent waits for an answer."""
        waiting: Call | None = None
        for event in talk.prompt(text):
            if self.accepted:
                if isinstance(event, Call | Ask):
                    break
            elif isinstance(event, Call) and event.name == "finish":
                waiting = event
            elif isinstance(event, Call):
                result = self.perform(event)
                if not self.ends_reply() and (spent := self.before_next_turn(talk)):
                    return spent
                event.answer.set_result(result)
            elif isinstance(event, Ask):
                if not self.ends_reply() and (spent := self.before_next_turn(talk)):
                    return spent
                event.answer.set_result(event.decide(self.policy))
            elif isinstance(event, Said) and self.conversation.attempt.turns > self.max_turns:
                return self.out_of_turns()
            elif isinstance(event, Said) and event.turn.role == "tool" and not self.ends_reply():
                # For the tools that an agent uses without asking.
                self.brief.meter.approve(self.brief.model)
            # A finish is judged only when the calls before it in its reply have their results.
            if waiting and self.is_next(waiting):
                result = self.perform(waiting)
                if not self.accepted and (spent := self.before_next_turn(talk)):
                    return spent
                waiting.answer.set_result(result)
                waiting = None
        return self.accepted

    def is_next(self, call: Call) -> bool:
        return all(first.name == call.name or first.id == call.id for first in self.open_calls[:1])

    def ends_reply(self) -> bool:
        return any(call.name == "finish" for call in self.open_calls)

    def before_next_turn(self, talk: Talk) -> Finish | None:
        if self.conversation.attempt.turns >= self.max_turns:
            return self.out_of_turns()
        self.brief.meter.approve(self.brief.model)
        for text in self.orders():
            talk.steer(text)
        return None

    def out_of_turns(self) -> Finish:
        return Finish(status="failed", summary=out_of_turns(self.max_turns))

    def perform(self, call: Call) -> Result:
        found = None
        try:
            tool = self.tool(call.name)
            if not isinstance(call.arguments, dict):
                raise Refused("The arguments must be one JSON object.")
            (text, images), failed = self.use(tool, call.arguments), False
            found = self.new_instructions(call.name, call.arguments)
        except (Refused, Unavailable) as error:
            text, images, failed = f"Error: {error}", (), True
        self.failed_in_reply |= failed or command_failed(call.name, text)
        text = self.shown(text) or "Done."
        return Result(f"{text}\n\n{found.text}" if found else text, failed, encoded(images))

    def calls_follow(self) -> bool:
        return len(self.open_calls) > 1

    def record(self, event: Event) -> None:
        match event:
            case Spent(model, usage):
                self.brief.meter.charge(model, usage)
            case Ran(command, output):
                self.failed_in_reply |= not output.ok
                self.brief.ran(command, output)
            case Said(turn, continues=continues) if turn.role == "assistant":
                if self.telling and not self.open_calls:
                    self.say(
                        prompting.told_prompt(self.telling), Marks(told=[order.id for order in self.telling])
                    )
                    self.telling = []
                self.failed_in_reply &= continues or bool(self.open_calls)
                self.open_calls += turn.calls
                self.add(turn, _Marks(session=self.session))
                self.save()
            case Said(turn, failed):
                self.failed_in_reply |= failed
                self.open_calls = [call for call in self.open_calls if call.id != turn.call_id]
                self.add(turn.model_copy(update={"text": self.shown(turn.text)}))

    def orders(self) -> list[str]:
        orders = [order for order in self.unheard() if order not in self.telling]
        self.telling += orders
        return [prompting.told_prompt(orders)] if orders else []
