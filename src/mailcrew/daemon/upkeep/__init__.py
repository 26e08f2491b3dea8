"""The duties of a daemon that runs for months: notifications, metrics and retention."""

from mailcrew.daemon.desk import Desk, Duty


def duties(desk: Desk, *, working: bool) -> list[Duty]:
    return []
