"""The A2A server and client."""

from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Closed, Open


class Tls(Open):
    enabled: bool = False
    cert_path: str | None = None
    key_path: str | None = None


class Authentication(Open):
    scheme: Literal["none", "bearer", "apiKey"] = "none"
    token: str | None = None
    token_env: str | None = None
    """The name of the variable that holds the token."""
    header_name: str | None = None


class PushNotifications(Open):
    enabled: bool = False
    webhook_url: str | None = None


class A2aConfig(Closed):
    host: str = "127.0.0.1"
    """Any address but loopback needs authentication."""
    server_port: int = Field(4000, ge=0, le=65535)
    """0 lets the system choose."""
    public_url: str | None = None
    """The address that the card advertises."""
    agent_card_path: str = "/.well-known/agent-card.json"
    audit_dir: str = "audit/a2a"
    """Below `mailbox.repoPath`."""
    transport: Literal["jsonrpc", "json-rpc", "rest", "grpc"] = "jsonrpc"
    agent_card: dict[str, Any] = Field(default_factory=dict)
    known_agent_urls: list[str] = Field(default_factory=list)
    registry_url: str | None = None
    tls: Tls = Field(default_factory=Tls)
    authentication: Authentication = Field(default_factory=Authentication)
    push_notifications: PushNotifications = Field(default_factory=PushNotifications)
