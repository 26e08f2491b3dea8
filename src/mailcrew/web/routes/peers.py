"""Routes about A2A peers. Only an address that a config names is ever called."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Query

from mailcrew.ops.views import masked
from mailcrew.records.settings import Settings
from mailcrew.text import line
from mailcrew.transports import a2a
from mailcrew.web.errors import NotFound
from mailcrew.web.routes import TheTeam
from mailcrew.web.team import Team

router = APIRouter(tags=["a2a"])


class KnownPeer(a2a.Peer):
    id: str


def _known(team: Team) -> dict[str, tuple[Settings, a2a.Peer]]:
    """The peers by id, each with the first agent that knows it. A probe uses that agent's TLS setup."""
    pairs = [(agent, peer) for agent in reversed(team.agents()) for peer in a2a.known_peers(agent)]
    return {hashlib.sha256(peer.url.encode()).hexdigest()[:12]: (agent, peer) for agent, peer in pairs}


@router.get("/peers")
def list_peers(team: TheTeam) -> list[KnownPeer]:
    """The peers that the configs name. None is contacted."""
    return [masked(KnownPeer(id=key, **dict(peer))) for key, (_, peer) in _known(team).items()]


@router.post("/peers/{peer}/probe")
def probe_peer(team: TheTeam, peer: str) -> a2a.Probe:
    """Fetch its card."""
    if not (found := _known(team).get(peer)):
        raise NotFound(f"There is no peer {line(peer)!r}.")
    return masked(a2a.probe(found[0], found[1].url))


@router.get("/audit")
def list_audit(team: TheTeam, limit: Annotated[int, Query(ge=1, le=1000)] = 30) -> list[a2a.AuditEntry]:
    """A2A calls to and from the agents on this machine, newest first."""
    entries = [entry for agent in team.agents() for entry in a2a.read_audit(agent.config, limit)]
    return [masked(entry) for entry in sorted(entries, key=lambda each: each.timestamp, reverse=True)[:limit]]
