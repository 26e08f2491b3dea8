"""An agent's duties towards its team."""

from mailcrew.daemon.desk import Desk, Duty
from mailcrew.daemon.team.presence import Heartbeat


def duties(desk: Desk, *, working: bool) -> list[Duty]:
    return [Heartbeat(desk)] if working else []
