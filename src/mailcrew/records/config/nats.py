"""Agent pools on NATS JetStream."""

from pydantic import Field

from mailcrew.records.base import Closed


class NatsConfig(Closed):
    servers: list[str] = Field(min_length=1)
    team: str = "team"
    """Teams on one server do not see each other."""
