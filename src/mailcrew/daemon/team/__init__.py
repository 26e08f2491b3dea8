"""An agent's duties towards its team."""

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.team.backlog import Backlog
from mailcrew.daemon.team.expiry import Expiry
from mailcrew.daemon.team.presence import Heartbeat
from mailcrew.daemon.team.silence import Silence


def side_jobs(desk: Desk, *, working: bool) -> list[SideJob]:
    """The backlog comes before the heartbeat, so that an agent never looks idle with a task to dispatch."""
    backlog = Backlog(desk, working=working)
    return [backlog, Heartbeat(desk), Silence(desk), Expiry(desk, backlog)] if working else [backlog]
