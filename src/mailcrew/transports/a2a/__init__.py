"""Mail over the Agent2Agent protocol. The SDK is imported only to serve or to deliver."""

from mailcrew.transports.a2a.audit import AuditEntry, read_audit
from mailcrew.transports.a2a.peers import Peer, Probe, known_peers, probe
from mailcrew.transports.a2a.transport import A2aTransport, in_transit, prune

__all__ = [
    "A2aTransport",
    "AuditEntry",
    "Peer",
    "Probe",
    "in_transit",
    "known_peers",
    "probe",
    "prune",
    "read_audit",
]
