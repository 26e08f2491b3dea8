"""The A2A server and client."""

from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Closed, Open


class Tls(Open):
    enabled: bool = False
    """Serve HTTPS."""
    cert_path: str | None = None
    """The server's certificate chain, in PEM."""
    key_path: str | None = None
    """Its private key, in PEM, without a password."""
    ca_path: str | None = None
    """Further certificates to trust when calling peers."""


class Authentication(Open):
    scheme: Literal["none", "bearer", "apiKey"] = "none"
    """How the token is presented."""
    token: str | None = None
    """The token itself. `tokenEnv` wins if its variable is set."""
    token_env: str | None = None
    """The name of the variable that holds the token."""
    header_name: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]*$")
    """With `apiKey`: the header. Default: `X-API-Key`."""


class PushNotifications(Open):
    enabled: bool = False
    """Post each change of a task's state to the webhook."""
    webhook_url: str | None = None
    """The only address that is ever notified."""


class CardSkill(Open):
    id: str = ""
    name: str = ""
    description: str = ""
    tags: list[str] = Field(default_factory=list)
    examples: list[str] = Field(default_factory=list)


class CardProvider(Open):
    organization: str = ""
    url: str = ""


class CardConfig(Open):
    name: str | None = None
    """Default: the agent's id."""
    description: str | None = None
    """Default: the roster's description, else one made from the role."""
    version: str = "1.0.0"
    """Your agent's version."""
    provider: CardProvider | None = None
    """Who runs the agent."""
    skills: list[CardSkill] = Field(default_factory=list)
    """Added to those from the roster and the role."""
    input_modes: list[str] = Field(default_factory=list)
    """Default: text, JSON and files."""
    output_modes: list[str] = Field(default_factory=list)
    """Default: text."""
    extensions: list[Any] | dict[str, Any] = Field(default_factory=list)
    """A2A extensions: a list of `{uri, description, params}`, or parameters by URI."""


class A2aConfig(Closed):
    listen: bool = True
    """False: only send."""
    host: str = "127.0.0.1"
    """Any address but loopback needs authentication."""
    server_port: int = Field(4000, ge=0, le=65535)
    """0 lets the system choose."""
    public_url: str | None = Field(None, pattern=r"^https?://[^\s/]+")
    """The address that the card advertises. Default: the one at which the card was asked for."""
    agent_card_path: str = "/.well-known/agent-card.json"
    """The card is served here, and at the default path too."""
    audit_dir: str = "audit/a2a"
    """Below `mailbox.repoPath`."""
    transport: Literal["jsonrpc", "json-rpc", "rest", "grpc"] = "jsonrpc"
    """The preferred binding. JSON-RPC and REST are both served; gRPC is refused."""
    agent_card: CardConfig = Field(default_factory=CardConfig.model_construct)
    known_agent_urls: list[str] = Field(default_factory=list)
    """Agents that join the team as their cards describe them."""
    mdns: bool = False
    """Announce this agent on the local network, and let those found there join the team."""
    registry_url: str | None = None
    tls: Tls = Field(default_factory=Tls.model_construct)
    authentication: Authentication = Field(default_factory=Authentication.model_construct)
    peer_authentication: dict[str, Authentication] = Field(default_factory=dict)
    """By agent id: what to present to that peer, in place of `authentication`."""
    team_token_env: str | None = None
    """The variable with the team's secret, which approve, reject, retry, pause and resume need."""
    push_notifications: PushNotifications = Field(default_factory=PushNotifications.model_construct)
    max_body_mb: int = Field(20, ge=1, le=200, alias="maxBodyMB")
    """A larger request is refused."""
    max_queued: int = Field(1000, ge=1)
    """With this many tasks waiting in `a2a_inbox/`, further ones are refused."""

    @property
    def token_variables(self) -> list[str]:
        names = [each.token_env for each in (self.authentication, *self.peer_authentication.values())]
        return [name for name in (*names, self.team_token_env) if name]
