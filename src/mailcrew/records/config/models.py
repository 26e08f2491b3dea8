"""Which model does the work."""

from typing import Any, Literal

from pydantic import Field

from mailcrew.records.base import Closed
from mailcrew.records.permissions import Permissions


class CopilotConfig(Closed):
    model: str = "auto"
    """The Copilot model."""
    temperature: float | None = Field(None, ge=0, le=2)
    streaming: bool = True
    allowed_tools: list[str] | Literal["all"] = Field(default_factory=lambda: ["all"])
    """Copilot's own tools that the model may use."""
    permissions: Permissions = Field(default_factory=Permissions)
    """What the model's tools may do, on every back end."""


class Endpoint(Closed):
    provider: str = "auto"
    """`auto`, `openai`, `anthropic`, `copilot`, `acp`, `local`, `scripted`, or a plug-in's name."""
    base_url: str | None = None
    model: str | None = None
    """For `local`: a name on huggingface.co, or a path."""
    api_key_env: str | None = None
    """The name of the variable that holds the key."""
    tool_mode: Literal["auto", "native", "json"] = "auto"
    """`json`: one schema-constrained action per reply, for models without tool calls."""
    context_window: int | None = Field(None, ge=512)
    """In tokens. The conversation is compacted near it."""
    max_tokens: int | None = Field(None, ge=1)
    """The cap on one reply."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Sent only when set."""
    command: list[str] | str | None = None
    """For `acp`: the agent to start."""
    script: str | None = None
    """For `scripted`: the file that holds the replies."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Passed to the provider as they are."""


class StepModels(Closed):
    plan: str | None = None
    """The model that plans."""
    judge: str | None = None
    """The model that evaluates and judges."""


class Price(Closed):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    """Reading from the prompt cache. Default: as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """Writing to it. Default: as `input`."""


class LlmConfig(Endpoint):
    models: StepModels = Field(default_factory=StepModels)
    fallbacks: list[Endpoint] = Field(default_factory=list)
    """Tried in order on a lasting outage."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name; these win over the built-in prices."""
    max_turns: int = Field(60, ge=1)
    """Model turns in one attempt at a work item."""


class McpServer(Closed):
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
