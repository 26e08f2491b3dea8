"""An ACP agent's errors, in our terms. Agents pass their provider's errors on, mostly as prose."""

import json
import re
from contextlib import suppress

from acp import RequestError

from mailcrew.llm.faults import Fault
from mailcrew.llm.providers import loose
from mailcrew.records.errors import Declined, MailcrewError, Unavailable
from mailcrew.system import secrets
from mailcrew.text import line

AUTH_REQUIRED = -32000

_STATUS = re.compile(r"(?:^|HTTP |status(?: code)?\W{1,3}|error: )([45]\d\d)\b", re.IGNORECASE)
_STATUS_BY_WORDS = {
    "rate limit": 429,
    "too many requests": 429,
    "unauthorized": 401,
    "authentication": 401,
    "at capacity": 503,
    "high demand": 503,
    "is not found for api version": 404,
    "requested entity was not found": 404,
}
# Claude Code's `errorKind` and Codex's `codexErrorInfo`.
_STATUS_BY_KIND = {
    "authentication_failed": 401,
    "billing_error": 402,
    "invalid_request": 400,
    "model_not_found": 404,
    "rate_limit": 429,
    "usageLimitExceeded": 429,
}


def request_failure(name: str, error: RequestError, key_advice: str) -> MailcrewError:
    data = loose.mapping(error.data)
    kind = loose.string(data.get("errorKind") or data.get("codexErrorInfo"))
    message = f"{error} {loose.string(data.get('message')) if kind else error.data or ''}".strip()
    if error.code == AUTH_REQUIRED:
        problem = line(secrets.mask(message[:4000])).rstrip(".")
        return Unavailable("credentials", f"{name} is not logged in: {problem}. {key_advice}")
    # Gemini gives the HTTP status as the error's code, and 500 where it has lost it.
    status = error.code if 400 <= error.code < 500 else _STATUS_BY_KIND.get(kind)
    return failure(name, message, key_advice, status)


def failure(
    name: str, message: str, key_advice: str = "", likely: int | None = None, *, final: bool = False
) -> MailcrewError:
    """`likely` is the HTTP status if the message shows none.

    An error that shows no cause is an outage, unless it is `final`: the agent itself would not try again.
    """
    message, body = secrets.mask(message[:4000]), None
    with suppress(ValueError, RecursionError):
        body = json.loads(message)
    if isinstance(body, dict):
        return Fault.read(likely or (400 if final else 200), body).error(name, key_advice)
    stated = _STATUS.search(message)
    worded = (status for words, status in _STATUS_BY_WORDS.items() if words in message.lower())
    if not (status := int(stated[1]) if stated else next(worded, likely)):
        error = Fault(500, message).error(name, key_advice)
        is_outage = isinstance(error, Unavailable) and error.cause == "outage"
        if is_outage and final:
            return Declined(f"{name} will not go on with this conversation: {line(message, 500)}")
        return Unavailable("outage", f"{name} is failing: {line(message, 500)}") if is_outage else error
    return Fault(status, message).error(name, key_advice)
