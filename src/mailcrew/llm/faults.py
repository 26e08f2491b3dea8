"""Whose error a server has sent: the config's or the account's, this conversation's, or a passing one."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from mailcrew.llm.providers import loose
from mailcrew.records.base import stamp
from mailcrew.records.errors import (
    ContextOverflow,
    Declined,
    MailcrewError,
    Misconfigured,
    ModelError,
    Unavailable,
)
from mailcrew.system.clock import now
from mailcrew.text import line

LONGEST_WAIT = timedelta(days=32)

_OVERFLOW = re.compile(
    r"maximum context length|exceeds the available context size|context_length_exceeded|prompt is too long"
    r"|exceeds? (the )?context (limit|window)|exceed_context_size|request_too_large|input is too long"
    r"|maximum (prompt|model) length|exceeds the maximum number of tokens|request too large"
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|credit balance|billing_(error|hard_limit)"
    r"|specified (api|workspace api) usage limits|enforced_spend_limit_reached"
)
_FLAGGED = re.compile(
    r"was flagged|guardrail|content_filter|content_policy|policy_violation|(bio|cyber)_policy|invalid_prompt"
)
_ADVICE_BY_WORDS = {
    "anthropic-workspace-id": "Set ANTHROPIC_WORKSPACE_ID, or add that header to `llm.headers`.",
    "model_not_found": "Check `llm.model`, and any model that `llm.models` or the workflow names.",
    "data_residency_mismatch": "Set `llm.baseUrl` to the address of the account's region.",
}
_BAD_KEY = re.compile(r"invalid_api_key|api_key_invalid|api key not valid|incorrect api key")
_TOOL_PARSER = re.compile(
    r"tool_use_failed|(pars(e|ing)|invalid|malformed)[ _](the )?(tool|function)[ _]call|failed to parse input"
)
_NO_TOOLS = re.compile(
    r"(does not|doesn't) support (tool|function)|enable-auto-tool-choice|tools param requires --jinja"
    r"|(tools?|tool use|function calling) (is|are) not (supported|enabled)"
    r"|no endpoints found that support tool"
)
# Marks where an error starts to quote the request or the model. Quoted text must not decide its kind.
_QUOTATION = re.compile(r"""(['"]input['"]:|input_value=|raw=| at pos \d).*""")
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_SPAN = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)(ms|s|m|h|)")
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}


class ToolsUnsupported(Misconfigured):
    """The server says that this model takes no tools."""


class Unexplained(Misconfigured):
    """A refusal in words that we do not know. It counts as the config's until another request succeeds."""

    def __init__(self, problem: str, said: str) -> None:
        super().__init__(problem)
        self.said = said


class Fault(Exception):
    """An error as the server sent it. `kind` holds its type and code; status 0 means no answer at all."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, kind: str = ""
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = line(message, 500)
        self.words = _QUOTATION.sub("", f"{kind} {self.message}".lower())
        self.until = _reset({name.lower(): value for name, value in (headers or {}).items()})

    @classmethod
    def read(cls, status: int, body: object, headers: Mapping[str, str] | None = None) -> "Fault":
        """Read any usual shape of error. One sent with status 200 is classified by its type or code."""
        outer = next(iter(loose.mappings(body)), {})
        inner = loose.mapping(outer.get("error")) or outer
        places = [inner.get("message"), outer.get("error"), outer.get("detail"), body]
        message = next((text for text in map(loose.string, places) if text), str(body or ""))
        if upstream := loose.string(loose.mapping(inner.get("metadata")).get("raw")):
            message = f"{message}: {upstream}"
        if why := loose.string(loose.mapping(inner.get("misalignment")).get("detailed_explanation")):
            message = f"{message} {why}"
        kinds = [loose.string(inner.get(key)) for key in ("code", "type", "param")]
        kinds.append(loose.string(loose.mapping(inner.get("details")).get("error_code")))
        if status == 200:
            code = loose.number(inner.get("code"))
            named = next((_STATUS_BY_TYPE[kind] for kind in kinds if kind in _STATUS_BY_TYPE), 500)
            status = code if 400 <= code < 600 else named
        return cls(status, message, headers, " ".join(kinds)[:200])

    @property
    def is_tool_parser(self) -> bool:
        """The server could not read its own model's tool call, and would fail the same way again."""
        return bool(_TOOL_PARSER.search(self.words))

    @property
    def said(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.message else f"HTTP {self.status}"

    def error(self, who: str, key_advice: str = "Check its API key.") -> MailcrewError:
        """The error to raise. Its cause comes first, because `agent status` shows only a few words."""
        if not self.status:
            return Unavailable("outage", f"Outage. {who} cannot be reached: {self.message}")
        said = self.said
        if self.status == 402 or _NO_CREDIT.search(self.words):
            return Unavailable(
                "credit", f"No credit. {who} says that the credit is spent ({said}). Add credit."
            )
        # With a 404, OpenRouter says that the account's guardrails leave no model to ask.
        if self.status != 404 and _FLAGGED.search(self.words):
            return Declined(f"{who} refused this conversation ({said}).")
        refused = f"Check the config. {who} refused the request ({said})."
        if advice := next((text for words, text in _ADVICE_BY_WORDS.items() if words in self.words), None):
            return Misconfigured(f"{refused} {advice}")
        if self.status in (401, 403, 407) or _BAD_KEY.search(self.words):
            return Unavailable(
                "credentials", f"No access. {who} refused the credentials ({said}). {key_advice}"
            )
        if self.status == 413 or _OVERFLOW.search(self.words):
            return ContextOverflow(f"{who} says that the request is too long ({said}).")
        if self.status == 429:
            when = f" until {stamp(self.until)}" if self.until else " for now"
            return Unavailable(
                "rate_limit", f"Rate limit. {who} takes no requests{when} ({said}).", self.until
            )
        if _NO_TOOLS.search(self.words):
            return ToolsUnsupported(f'No tools. {who} takes none ({said}). Set `llm.toolMode` to "json".')
        if self.is_tool_parser:
            return ModelError(f"{who} could not read its model's tool call ({said}).")
        if self.status >= 500 or self.status in (408, 409, 425):
            return Unavailable("outage", f"Outage. {who} is failing ({said}).", self.until)
        if self.status in (404, 405) or self.status < 400:
            return Misconfigured(f"{refused} Check `llm.baseUrl` and `llm.model`.")
        return Unexplained(refused, said)


def _reset(headers: dict[str, str]) -> datetime | None:
    """`Retry-After`, or else the latest reset among the limits that are used up."""
    if milliseconds := headers.get("retry-after-ms"):
        return _moment(f"{milliseconds}ms") or _moment(headers.get("retry-after", ""))
    if stated := _moment(headers.get("retry-after", "")):
        return stated
    resets = [
        _moment(value)
        for name, value in headers.items()
        if "ratelimit" in name
        and "reset" in name
        and headers.get(name.replace("reset", "remaining"), "0") == "0"
    ]
    return max(filter(None, resets), default=None)


def _moment(text: str) -> datetime | None:
    """Seconds, a span such as `6m0s`, a Unix time, an HTTP date or an ISO date."""
    from email.utils import parsedate_to_datetime

    text, start = text.strip()[:64], now()
    if text.isdecimal() and int(text) > 1e9:
        seconds = int(text) / (1000 if int(text) > 1e12 else 1) - start.timestamp()
    elif text and not _SPAN.sub("", text):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(text))
    else:
        try:
            moment = datetime.fromisoformat(text) if text[:1].isdigit() else parsedate_to_datetime(text)
        except (ValueError, OverflowError):
            return None
        seconds = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - start).total_seconds()
    return start + timedelta(seconds=min(seconds, LONGEST_WAIT.total_seconds())) if seconds > 0 else None
