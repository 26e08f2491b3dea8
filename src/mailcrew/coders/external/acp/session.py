"""One conversation with an ACP agent: translates its updates and requests into our events.

ACP has no way to give a reason for a refusal or to speak in the middle of a turn. For both, the turn is
ended and the agent is prompted again, so that one of our prompts may be several of the agent's.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from acp import RequestError, schema
from acp.client.connection import ClientSideConnection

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
from mailcrew.llm.faults import Fault
from mailcrew.records.chat import ToolCall, ToolSpec, Turn
from mailcrew.records.errors import MailcrewError, ModelError, Unavailable
from mailcrew.system import secrets
from mailcrew.text import line

AUTH_REQUIRED = -32000
REPLIES_PER_REPORT = 10
"""Under a cap, a turn is ended after this many replies: only then does the agent say what it spent."""
KEY_ADVICE = "Log in with the agent's own command, or name its key's variable in `llm.apiKeyEnv`."

_ENDINGS: dict[str, Ending] = {"max_tokens": "cut_off", "max_turn_requests": "cut_off", "refusal": "refused"}
_STATUS = re.compile(r"(?:^|HTTP |status(?: code)?\W{1,3}|error: )([45]\d\d)\b", re.IGNORECASE)
_STATUS_BY_WORDS = {"rate limit": 429, "too many requests": 429, "unauthorized": 401, "authentication": 401}


def failure(name: str, message: str, code: int | None = None) -> MailcrewError:
    """Classify a provider's error, which agents pass on as prose. An unknown cause counts as an outage."""
    message = secrets.mask(message[:4000])
    if code == AUTH_REQUIRED:
        return Unavailable("credentials", f"{name} is not logged in: {line(message)}. {KEY_ADVICE}")
    stated = _STATUS.search(message)
    worded = (status for words, status in _STATUS_BY_WORDS.items() if words in message.lower())
    if not (status := int(stated[1]) if stated else next(worded, None)):
        error = Fault(500, message).error(name, KEY_ADVICE)
        is_outage = isinstance(error, Unavailable) and error.cause == "outage"
        return Unavailable("outage", f"{name} is failing: {line(message, 500)}") if is_outage else error
    return Fault(status, message).error(name, KEY_ADVICE)


class AcpSession:
    def __init__(
        self,
        connection: ClientSideConnection,
        setup: Setup,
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
        self._is_copilot = name == "Copilot"
        self.spending = Spending(exact=self._is_copilot)
        self.unsaid = [setup.instructions]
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
        while True:
            text, self.unsaid, self._again = "\n\n".join(self.unsaid), [], False
            reason = await self._turn(text)
            if self._error:
                raise self._error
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
        try:
            response = await self._connection.prompt(
                session_id=self.id, prompt=[schema.TextContentBlock(text=text)]
            )
            usage = response.usage
            return response.stop_reason
        except RequestError as error:
            raise failure(self._name, f"{error} {error.data or ''}", error.code) from error
        finally:
            self._rested.set()
            self._report_reply()
            for use in list(self._uses.values()):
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
        self._report_reply()
        result = await self.setup.events.call(name, arguments)
        if name == "finish" and not result.failed:
            # Answering would cost one more model call, and let the model act after it has finished.
            await self.abort()
            self.unsaid = [remark("finish_recorded")]
            await self._rested.wait()
        return result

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
        """Ask the step for permission. An abort ends the wait, or the agent could never end its turn."""
        answer = asyncio.ensure_future(self.setup.events.ask(decide))
        aborted = asyncio.ensure_future(self._aborted.wait())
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
        self.setup.events.put(Progress())
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            use = self._use(update)
            if update.status in ("completed", "failed"):
                await self._conclude(use, failed=update.status == "failed")

    def _hear_usage(self, update: schema.UsageUpdate) -> None:
        # Copilot gives the size before each call, and shows a retry after a rate limit in no other way.
        if self._is_copilot and update.used == self.spending.context:
            self.setup.events.put(Trouble(Unavailable("outage", "Copilot keeps retrying its model.")))
        self.spending.context = update.used
        if update.cost and update.cost.currency == "USD":
            self.spending.usd = update.cost.amount

    def _hear_text(self, text: str) -> None:
        if self._is_copilot and text.startswith("Error: "):
            self._error = failure(self._name, text.removeprefix("Error: "))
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
            self.spending.received(text + "".join(str(call.arguments) for call in calls))
            self.setup.events.put(Said(Turn(role="assistant", text=text, calls=calls)))

    def _report_result(self, use: Use, *, failed: bool) -> None:
        del self._uses[use.id]
        self.spending.sent(use.text)
        if use.command and (output := use.output):
            self.setup.events.put(Ran(use.command, output))
        self.setup.events.put(Said(Turn(role="tool", call_id=use.id, text=use.text), failed=failed))
