"""What one prompt to an ACP agent cost. Agents say so only at its end, each in its own way, if at all."""

from acp import schema

from mailcrew.llm.history import CHARACTERS_PER_TOKEN
from mailcrew.records.usage import Usage

_COUNTS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")


class Spending:
    """One conversation's account.

    `exact`: the agent is known to report every call. `running_totals`: its tokens cover the whole
    conversation, and not only the last prompt.
    """

    def __init__(self, *, exact: bool, running_totals: bool) -> None:
        self.usd = 0.0
        """The agent's running total."""
        self.context = 0
        """The size of the conversation in tokens, if the agent has said."""
        self._exact, self._running_totals = exact, running_totals
        self._characters = 0
        self._seen = Usage()
        self._reported = Usage()

    @property
    def replies(self) -> int:
        """The number of replies since `settle` was last called."""
        return self._seen.requests

    def sent(self, text: str) -> None:
        self._characters += len(text)

    def received(self, text: str, *, continues: bool = False) -> None:
        """`continues`: it is more of the last reply."""
        read, written = (size // CHARACTERS_PER_TOKEN for size in (self._characters, len(text)))
        self._seen += Usage(output_tokens=written)
        if not continues:
            self._seen += Usage(requests=1, input_tokens=max(read, self.context))
        self._characters += len(text)

    def loaded(self) -> None:
        """The cost replayed with an old conversation has been charged before."""
        self._reported.usd = self.usd

    def settle(self, report: schema.Usage | None) -> Usage:
        """What the agent has reported since the last time, but no less than the text that we saw go by."""
        seen, before = self._seen, self._reported
        total = _read(report) if report else before.model_copy()
        total.usd = self.usd
        self._seen, self._reported = Usage(), total
        if total.tokens < before.tokens or (report and not self._running_totals):
            before = Usage(usd=before.usd)
        grown = Usage(**{name: max(0, getattr(total, name) - getattr(before, name)) for name in _COUNTS})
        usage = grown if (self._exact and report) or grown.tokens >= seen.tokens else seen
        usage.requests = max(seen.requests, int(usage.tokens > 0))
        usage.usd = max(0.0, total.usd - before.usd)
        return usage


def _read(report: schema.Usage) -> Usage:
    """Some agents leave cached tokens out of the input count, but none leaves them out of the total."""
    rest = report.total_tokens - report.output_tokens - (report.thought_tokens or 0)
    read = max(report.input_tokens, rest)
    return Usage(
        input_tokens=read,
        cached_tokens=report.cached_read_tokens or 0,
        cache_write_tokens=report.cached_write_tokens or 0,
        output_tokens=max(report.output_tokens, report.total_tokens - read),
    )
