"""Mail on NATS JetStream, with a pool of agents for each role. Start reading at `claims`."""

from mailcrew.transports.nats.transport import NatsTransport

__all__ = ["NatsTransport"]
