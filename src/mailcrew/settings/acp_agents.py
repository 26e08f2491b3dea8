"""The ACP agents that `llm.agent` can name: how each is installed, started and logged in."""

from typing import NamedTuple


class NamedAgent(NamedTuple):
    title: str
    command: tuple[str, ...]
    package: str
    """On npm."""
    keys: tuple[str, ...]
    """The variables that it reads a key from. The first is the usual one."""
    login: str
    """How a person logs in instead."""

    @property
    def install(self) -> str:
        return f"npm install -g {self.package}"


NAMED_AGENTS = {
    "claude": NamedAgent(
        "Claude Code",
        ("claude-agent-acp",),
        "@agentclientprotocol/claude-agent-acp",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        "Run `claude` and log in",
    ),
    "codex": NamedAgent(
        "Codex",
        ("codex-acp",),
        "@agentclientprotocol/codex-acp",
        ("OPENAI_API_KEY", "CODEX_API_KEY"),
        "Run `codex login`",
    ),
    "gemini": NamedAgent(
        "Gemini CLI",
        ("gemini", "--acp"),
        "@google/gemini-cli",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "Run `gemini` and log in",
    ),
}


def provider_keys(choice: str) -> dict[str, str]:
    """The `llm` keys for what a person chose, which is a provider or a named agent."""
    return {"provider": "acp", "agent": choice} if choice in NAMED_AGENTS else {"provider": choice}
