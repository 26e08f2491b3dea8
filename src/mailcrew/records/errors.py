"""Errors that cross layers. Each message says what is wrong, where, and what to do."""

from datetime import datetime
from typing import Literal

from mailcrew.records.finding import Finding

WaitCause = Literal["outage", "rate_limit", "credentials", "credit", "config", "quota", "backoff"]
StopReason = Literal["shutdown", "pause", "cancel", "timeout", "stuck"]


class MailcrewError(Exception):
    """A fault that a person can act on: shown without a traceback."""


class Invalid(MailcrewError):
    """A file that a person wrote cannot be used."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("\n".join(str(finding) for finding in findings))
        self.findings = findings


class Refused(MailcrewError):
    """A value, command or message is past a limit or against a policy. Trying again will not help."""


class Unavailable(MailcrewError):
    """Something needed is away for now. The run waits; no attempt is counted."""

    def __init__(self, cause: WaitCause, problem: str, until: datetime | None = None) -> None:
        super().__init__(problem)
        self.cause: WaitCause = cause
        self.until = until


class OverBudget(MailcrewError):
    """The task has reached its own cap. The run is held for a person."""


class Misconfigured(Unavailable):
    """Any task would meet this, such as a wrong model name. The agent waits, and a person is told once."""

    def __init__(self, problem: str) -> None:
        super().__init__("config", problem)


class Declined(MailcrewError):
    """The provider will not go on with this conversation. The run is held, and nothing is sent again."""


class ModelError(MailcrewError):
    """The model's answer was unusable. It counts as a failed attempt."""


class ModelTimeout(ModelError):
    """The model made no progress within the turn's timeout."""


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


class Superseded(MailcrewError):
    """Another agent has taken this run's task over, so its result must not leave this machine."""


class Stopped(Exception):
    """Raised inside a step whose `Stop` was set."""

    def __init__(self, reason: StopReason) -> None:
        super().__init__(reason)
        self.reason: StopReason = reason
