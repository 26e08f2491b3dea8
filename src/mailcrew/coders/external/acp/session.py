"""One conversation with an ACP agent: translates its updates and requests into our events.

ACP has no way to give a reason for a refusal, to speak in the middle of a turn or to make an agent wait
for a long call. For all three the turn is ended and the agent is prompted again, so that one of our
prompts may be several of the agent's.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from acp import RequestError, schema
from acp.client.connection import ClientSideConnection

from mailcrew.coders.external.acp.failures import failure, request_failure
from mailcrew.coders.external.acp.profiles import Copilot, Profile
from mailcrew.coders.external.acp.spending import Spending
from mailcrew.coders.external.acp.uses import Use
from mailcrew.coders.external.session import (
    Ending,
    Progress,
    Ran,
    Result,
    Said,
    Setup,
    Spent,
    Trouble,
    remark,
)
from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.llm.providers import loose
from mailcrew.records.chat import ToolCall, ToolSpec, Turn
from mailcrew.records.errors import MailcrewError, Misconfigured, ModelError, Unavailable
from mailcrew.text import line

T = TypeVar("T")

REPLIES_PER_REPORT = 10
"""Under a cap, a turn is ended after this many replies: only then does the agent say what it spent."""
LONG_CALL_SECONDS = 50
"""Agents give up on a tool of ours after a minute or more, so a call that takes this long ends the turn."""

_ENDINGS: dict[str, Ending] = {"max_tokens": "cut_off", "max_turn_requests": "cut_off", "refusal": "refused"}


class AcpSession:
    def __init__(
        self,
        connection: ClientSideConnection,
        setup: Setup,
        profile: Profile,
        *,
        name: str,
        release: Callable[["AcpSession"], Awaitable[None]],
    ) -> None:
        self.id = ""
        self.setup = setup
        self.model = "unknown"
        self.options: Sequence[object] = ()
        """The agent's settings for this conversation, among them its choice of models."""
        self._connection, self._name, self._release = connection, name, release
        # Copilot sends its notices and errors as if the model had said them.
        self._is_copilot = isinstance(profile, Copilot)
        self._profile = profile
        self.spending = Spending(exact=profile.exact_usage, running_totals=profile.running_totals)
        self.unsaid = [setup.instructions]
        self.has_listed_tools = False
        self._late: list[tuple[Use, asyncio.Future[Result]]] = []
        self._same_reply = False
        """No new reply has begun since the last result."""
        self._retrying = self._turn_failed = False
        self._chunks: list[str] = []
        self._uses: dict[str, Use] = {}
        self._unreported: list[Use] = []
        self._error: MailcrewError | None = None
        self._again = False
        self._rested = asyncio.Event()
        self._rested.set()
        self._aborted = asyncio.Event()

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.setup.tools

    async def prompt(self, text: str) -> Ending:
        self.unsaid.append(text)
        self._aborted, self._error = asyncio.Event(), None
        self._late, self._uses = [], {}
        while True:
            text, self.unsaid, self._again = "\n\n".join(self.unsaid), [], False
            reason = await self._turn(text)
            if self._error:
                raise self._error
            await self._await_late_calls()
            if self._aborted.is_set() or not self._again:
                return _ENDINGS.get(reason, "complete")
            # The step checks its limits before it answers.
            await self._ask(lambda policy: None)
            self.unsaid = self.unsaid or [remark("go_on")]
            if self._aborted.is_set():
                return "complete"

    async def _turn(self, text: str) -> str:
        self.spending.sent(text)
        self._rested.clear()
        usage = None
        self._same_reply = self._retrying = self._turn_failed = False
        try:
            response = await self._connection.prompt(
                session_id=self.id, prompt=[schema.TextContentBlock(text=text)]
            )
            usage = response.usage
            if self._turn_failed:
                self._error = self._error or self._codex_failure()
            self._check_tools_listed()
            return response.stop_reason
        except RequestError as error:
            self._chunks = []  # the error again, as if the model had said it
            raise request_failure(self._name, error, self._profile.key_advice) from error
        finally:
            self._rested.set()
            self._report_reply()
            for use in [use for use in self._uses.values() if not use.late]:
                self._report_result(use, failed=True)
            if (spent := self.spending.settle(usage)).requests:
                self.setup.events.put(Spent(self.model, spent))

    async def steer(self, text: str) -> None:
        self.unsaid.append(text)
        self._again = True

    async def abort(self) -> None:
        self._aborted.set()
        self.unsaid = []
        await self._connection.cancel(session_id=self.id)

    async def close(self) -> None:
        await self._release(self)

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        if self._error or self._aborted.is_set() or self._rested.is_set():
            return Result(remark("over"), failed=True)
        use = self._arrival(name, arguments)
        self._report_reply()
        running = asyncio.ensure_future(self.setup.events.call(name, arguments, use.id if use else None))
        done, _ = await asyncio.wait([running], timeout=LONG_CALL_SECONDS if use else None)
        if use and not done and not self._rested.is_set():
            use.late = self._again = True
            self._late.append((use, running))
            await self._connection.cancel(session_id=self.id)
            return await asyncio.shield(running)
        result = await running
        if use:
            use.text = result.text
        if name == "finish" and not result.failed:
            # Answering would cost one more model call, and let the model act after it has finished.
            await self.abort()
            self.unsaid = [remark("finish_recorded")]
            await self._rested.wait()
        return result

    def _arrival(self, name: str, arguments: dict[str, Any]) -> Use | None:
        """The announced call that this is. An agent may have announced it in a way that we do not know."""
        waiting = [use for use in self._uses.values() if not use.arrived and use.kind == "other"]
        named = [use for use in waiting if use.lent == name]
        same = [use for use in named if use.arguments == arguments]
        unknown = [use for use in waiting if use.lent is None]
        if use := next(iter(same or named or unknown), None):
            use.lent, use.arguments, use.arrived = name, arguments, True
        return use

    async def _await_late_calls(self) -> None:
        while self._late:
            use, running = self._late.pop(0)
            if not (result := await self._unless_aborted(running)):
                return
            use.text = result.text
            self._report_result(use, failed=result.failed)
            self.unsaid.append(remark("late_result", tool=use.name, result=result.text))

    def _check_tools_listed(self) -> None:
        """Without our tools no item can end, and each attempt would be paid for in vain."""
        if self.tools and not (self.has_listed_tools or self._error or self._aborted.is_set()):
            self._error = Misconfigured(
                f"{self._name} never asked for mailcrew's tools, so it cannot finish an item. "
                "Allow it to use MCP servers on 127.0.0.1, and check that it trusts the project's folder."
            )

    async def permit(
        self, request: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption]
    ) -> schema.AllowedOutcome | schema.DeniedOutcome:
        if self._error or self._aborted.is_set() or self._rested.is_set():
            return schema.DeniedOutcome()
        use = self._use(request)
        use.asked, refusal = True, None
        if not use.is_ours:
            use.lent = None
            self._report_reply()
            refusal = await self._ask(use.refusal)
        if self._aborted.is_set():
            return schema.DeniedOutcome()
        if refusal:
            await self.steer(remark("refused", reason=refusal))
        # Never "always": the next call may be one that the policy refuses.
        kind = "reject_once" if refusal else "allow_once"
        chosen = next((option.option_id for option in options if option.kind == kind), None)
        return schema.AllowedOutcome(option_id=chosen) if chosen else schema.DeniedOutcome()

    async def _ask(self, decide: Callable[[ToolPolicy], str | None]) -> str | None:
        return await self._unless_aborted(asyncio.ensure_future(self.setup.events.ask(decide)))

    async def _unless_aborted(self, answer: asyncio.Future[T]) -> T | None:
        """An agent that waits for an answer cannot end its turn, so an abort ends the wait."""
        aborted: asyncio.Future[Any] = asyncio.ensure_future(self._aborted.wait())
        try:
            await asyncio.wait([answer, aborted], return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        finally:
            answer.cancel()
            aborted.cancel()

    async def hear(self, update: object) -> None:
        if isinstance(update, schema.UsageUpdate):
            self._hear_usage(update)
            return
        if self._rested.is_set():
            return  # the replay of an old conversation
        if isinstance(update, schema.AgentMessageChunk) and update.content.type == "text":
            self._hear_text(update.content.text)
            return
        if isinstance(update, schema.SessionInfoUpdate):
            self._hear_codex(loose.mapping((update.field_meta or {}).get("codex")))
            return
        self.setup.events.put(Progress())
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            use = self._use(update)
            if update.status in ("completed", "failed") and not use.late:
                await self._conclude(use, failed=update.status == "failed")

    def _hear_usage(self, update: schema.UsageUpdate) -> None:
        # Copilot gives the size before each call, and shows a retry after a rate limit in no other way.
        if self._is_copilot and update.used == self.spending.context:
            self.setup.events.put(Trouble(Unavailable("outage", "Copilot keeps retrying its model.")))
        self.spending.context = update.used
        self._same_reply = self._retrying = False
        if update.cost and update.cost.currency == "USD":
            self.spending.usd = update.cost.amount

    def _hear_codex(self, news: dict[str, Any]) -> None:
        self._turn_failed |= loose.mapping(news.get("threadStatus")).get("type") == "systemError"
        if error := loose.mapping(news.get("error")):
            self._retrying = True
            message = loose.string(error.get("additionalDetails") or error.get("message"))
            self.setup.events.put(Trouble(failure(self._name, message, self._profile.key_advice)))

    def _codex_failure(self) -> MailcrewError:
        """Codex ends a failed turn like any other, with the error as its last words."""
        message = self._chunks.pop().strip() if self._chunks else "It gave no reason."
        return failure(self._name, message, self._profile.key_advice, final=not self._retrying)

    def _hear_text(self, text: str) -> None:
        if self._is_copilot and text.startswith("Error: "):
            self._error = failure(self._name, text.removeprefix("Error: "), self._profile.key_advice)
        elif self._is_copilot and text.startswith(("Info: ", "Warning: ")):
            if "retrying" in text.lower():
                self.setup.events.put(Trouble(failure(self._name, text)))
        else:
            self._chunks.append(text)
            self.setup.events.put(Progress())

    async def _conclude(self, use: Use, *, failed: bool) -> None:
        self._report_reply()
        self._report_result(use, failed=failed)
        policy = self.setup.policy
        unasked = not (use.asked or use.lent or failed or use.kind == "other")
        if policy and unasked and (refusal := use.refusal(policy)):
            self._error = ModelError(
                f"{self._name} used {line(use.title)} without asking, against the permissions. "
                f"Set the agent up to ask before each tool. {refusal}"
            )
        if policy and self.spending.replies >= REPLIES_PER_REPORT:
            self._again |= policy.brief.meter.capped
        if self._error or (self._again and not self._uses):
            await self._connection.cancel(session_id=self.id)

    def _use(self, news: schema.ToolCall | schema.ToolCallUpdate) -> Use:
        if not (use := self._uses.get(news.tool_call_id)):
            use = self._uses[news.tool_call_id] = Use(news.tool_call_id)
            self._unreported.append(use)
        use.update(news, [spec.name for spec in self.tools])
        return use

    def _report_reply(self) -> None:
        """ACP does not mark a reply's end, so it counts as over when one of its calls is about to run."""
        text, uses, self._chunks, self._unreported = "".join(self._chunks), self._unreported, [], []
        if text or uses:
            calls = [ToolCall(id=use.id, name=use.name, arguments=use.arguments) for use in uses]
            continues = self._same_reply or len(self._uses) > len(uses)
            self.spending.received(text + "".join(str(call.arguments) for call in calls), continues=continues)
            self.setup.events.put(Said(Turn(role="assistant", text=text, calls=calls), continues=continues))

    def _report_result(self, use: Use, *, failed: bool) -> None:
        del self._uses[use.id]
        self._same_reply = self._profile.marks_replies and use.name != "finish"
        self.spending.sent(use.text)
        if not use.is_ours and use.command and (output := use.output):
            self.setup.events.put(Ran(use.command, output))
        self.setup.events.put(Said(Turn(role="tool", call_id=use.id, text=use.text), failed=failed))
