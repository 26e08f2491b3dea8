"""Mail on NATS JetStream, with a pool of agents for each role. `claims` says why a task ends once."""

from mailcrew.transports.nats.transport import NatsTransport

__all__ = ["NatsTransport"]
