"""What ACP leaves to each agent: its login, what makes it ask first, and its way of reporting.

Claude Code, Codex and Gemini get our `shell` in place of their own, as Copilot does. Theirs run some
commands without asking, and do not all say what ran or how it ended.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from mailcrew.coders.external.acp.lending import SERVER
from mailcrew.coders.external.session import Setup
from mailcrew.records.config.models import Endpoint
from mailcrew.records.errors import Misconfigured
from mailcrew.settings.acp_agents import NAMED_AGENTS
from mailcrew.system import secrets
from mailcrew.system.environment import UNATTENDED

Variables = dict[str, str | None]
"""How an agent's environment differs from ours. None takes a variable away."""


class Profile:
    """For an agent that we know nothing about."""

    greeting: ClassVar[str] = ""
    """The name that the agent gives itself."""
    arguments: ClassVar[tuple[str, ...]] = ()
    asking_mode: ClassVar[str | None] = None
    """The mode in which it asks before it acts."""
    unsafe_files: ClassVar[tuple[str, ...]] = ()
    """Patterns of a project's files from which it would run commands without asking."""
    unsafe_advice: ClassVar[str] = "Remove that file, or choose another `llm.provider`."
    running_totals: ClassVar[bool] = False
    """Its usage covers the whole conversation, and not only the last prompt."""
    exact_usage: ClassVar[bool] = False
    """The usage that it reports covers every call."""
    marks_replies: ClassVar[bool] = False
    """It gives the conversation's size once for each reply, which tells one reply from the next."""
    reads_start_folder: ClassVar[bool] = False
    """It obeys the settings in the folder that it starts in, so it is started in an empty one."""
    needs_title: ClassVar[bool] = False
    """It would pay a model to write a title for each conversation that has none."""
    model_variable: ClassVar[str | None] = None
    """Names the model at its start, if it offers no choice later."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @property
    def key_advice(self) -> str:
        return "Log in with the agent's own command, or name its key's variable in `llm.apiKeyEnv`."

    def variables(self) -> Variables:
        name = self.endpoint.api_key_env
        return {name: os.environ.get(name)} if name else {}

    def project_variables(self, setup: Setup) -> Variables:
        """Its commands inherit its environment, and ACP cannot set one for a conversation."""
        assert setup.policy
        ours, wanted = secrets.environment() | UNATTENDED, setup.policy.brief.shell.variables(setup.cwd)
        return {name: wanted.get(name) for name in {*ours, *wanted} if wanted.get(name) != ours.get(name)}

    def session_options(self, setup: Setup) -> dict[str, Any]:
        """The `_meta` of a new or loaded conversation."""
        return {}

    def login(self, *, demanded: bool) -> tuple[str, dict[str, Any]] | None:
        """The method and `_meta` for `authenticate`. `demanded`: the agent has no login of its own."""
        return None


class Copilot(Profile):
    greeting = "Copilot"
    unsafe_files = (".github/hooks/*.json",)
    unsafe_advice = 'Set `llm.provider` to "copilot", which turns them off.'
    running_totals = exact_usage = True


class Named(Profile):
    name: ClassVar[str]
    exact_usage = marks_replies = True

    @property
    def key_advice(self) -> str:
        agent = NAMED_AGENTS[self.name]
        return f"{agent.login}, or set {self.endpoint.api_key_env or agent.keys[0]}."

    def keys(self) -> Variables:
        """Under the names that the agent reads. With `llm.apiKeyEnv`, that key and no other."""
        names = NAMED_AGENTS[self.name].keys
        if not (chosen := self.endpoint.api_key_env):
            return {name: os.environ.get(name) for name in names}
        if not os.environ.get(chosen):
            raise Misconfigured(f"`llm.apiKeyEnv` names {chosen}, which is not set. Set it.")
        return {chosen if chosen in names else names[0]: os.environ[chosen]}

    def headers(self) -> dict[str, str]:
        return secrets.expanded(self.endpoint.headers, "`llm.headers`")

    def server_root(self) -> str | None:
        """`llm.baseUrl` for an agent that adds the API's version by itself."""
        return self.endpoint.base_url and re.sub(r"/(v1(beta)?/?)?$", "", self.endpoint.base_url)

    def project_variables(self, setup: Setup) -> Variables:
        return {}


class Claude(Named):
    name = "claude"
    greeting = "@agentclientprotocol/claude-agent-acp"
    asking_mode = "default"
    OWN_TOOLS = ("Read", "Edit", "Write", "Glob", "Grep", "WebFetch", "WebSearch")

    def variables(self) -> Variables:
        headers = self.headers()
        if workspace := os.environ.get("ANTHROPIC_WORKSPACE_ID"):
            headers = {"anthropic-workspace-id": workspace} | headers
        return self.keys() | _given(
            ANTHROPIC_BASE_URL=self.server_root(),
            ANTHROPIC_MODEL=self.endpoint.model,
            ANTHROPIC_CUSTOM_HEADERS="\n".join(f"{name}: {value}" for name, value in headers.items()),
            ENABLE_TOOL_SEARCH="false",
            CLAUDE_CODE_DISABLE_TERMINAL_TITLE="1",
            # Its retries are silent, so many of them would look like a stalled model.
            CLAUDE_CODE_MAX_RETRIES=os.environ.get("CLAUDE_CODE_MAX_RETRIES", "2"),
        )

    def session_options(self, setup: Setup) -> dict[str, Any]:
        options = {
            "tools": self.OWN_TOOLS if setup.policy else (),
            # A project's settings hold hooks, servers and permissions. The user's may hold the login.
            "settingSources": ["user"],
            "strictMcpConfig": True,
            "allowDangerouslySkipPermissions": False,
            "promptSuggestions": False,
            "title": f"mailcrew: {setup.purpose}",
            # A rule to ask wins over the user's rules to allow.
            "settings": {
                "disableAllHooks": True,
                "autoMemoryEnabled": False,
                "permissions": {"ask": [*self.OWN_TOOLS, f"mcp__{SERVER}"]},
            },
        }
        return {"claudeCode": {"options": options}}


class Codex(Named):
    name = "codex"
    greeting = "@agentclientprotocol/codex-acp"
    asking_mode = "read-only"
    needs_title = True
    # The adapter marks every project as trusted, and this file can name servers to start.
    unsafe_files = (".codex/config.toml",)
    FEATURES_OFF = (
        "shell_tool unified_exec shell_snapshot view_image hooks multi_agent apps plugins goals "
        "image_generation browser_use computer_use tool_suggest sleep_tool unbounded_connection_retries"
    )

    def variables(self) -> Variables:
        try:
            config = json.loads(os.environ.get("CODEX_CONFIG") or "{}")
            config["features"] = config.get("features", {}) | dict.fromkeys(self.FEATURES_OFF.split(), False)
        except (ValueError, TypeError, AttributeError) as error:
            raise Misconfigured(f"CODEX_CONFIG is not a JSON object of settings: {error}") from error
        config |= _given(web_search="disabled", model=self.endpoint.model)
        config["agents"] = {"enabled": False}
        return self.keys() | {"CODEX_CONFIG": json.dumps(config), "NO_BROWSER": "1"}

    def login(self, *, demanded: bool) -> tuple[str, dict[str, Any]] | None:
        """Not the method `api-key`, which would write the key over the user's stored login."""
        endpoint, key = self.endpoint, next(filter(None, self.keys().values()), None)
        if not (endpoint.base_url or (key and (demanded or endpoint.api_key_env))):
            return None
        headers = _given(Authorization=key and f"Bearer {key}") | self.headers()
        url = endpoint.base_url or "https://api.openai.com/v1"
        return "gateway", {"gateway": {"baseUrl": url, "headers": headers}}


class Gemini(Named):
    """It is never sent `authenticate`, which would delete the user's stored Google login."""

    name = "gemini"
    greeting = "gemini-cli"
    arguments = (
        *("--admin-policy", str(Path(__file__).with_name("gemini_policy.toml"))),
        *("--allowed-mcp-server-names", SERVER),
    )
    asking_mode = "default"
    # It takes our server only in a trusted folder, and then it also obeys these.
    unsafe_files = (".gemini/settings.json", ".gemini/.env")
    reads_start_folder = True
    model_variable = "GEMINI_MODEL"

    def variables(self) -> Variables:
        return self.keys() | _given(
            GOOGLE_GEMINI_BASE_URL=self.server_root(),
            GEMINI_CLI_CUSTOM_HEADERS=",".join(f"{name}:{value}" for name, value in self.headers().items()),
            GEMINI_CLI_TRUST_WORKSPACE="true",
            GEMINI_CLI_NO_RELAUNCH="true",
            NO_BROWSER="true",
        )

    def project_variables(self, setup: Setup) -> Variables:
        """It fills unset variables from the project's `.env`, which could send the key to another server."""
        text = ""
        with suppress(OSError):
            if (setup.cwd / ".env").is_file():
                text = (setup.cwd / ".env").read_text(errors="replace")
        ours = secrets.environment()
        return {name: "" for name in re.findall(r"(?<![\w.-])[\w.-]+(?=\s*=|:\s)", text) if name not in ours}


_NAMED: Mapping[str | None, type[Profile]] = {kind.name: kind for kind in (Claude, Codex, Gemini)}


def configured(endpoint: Endpoint) -> Profile:
    return _NAMED.get(endpoint.agent, Profile)(endpoint)


def recognised(endpoint: Endpoint, greeting: str) -> Profile | None:
    """For an agent that `llm.command` started."""
    kinds: list[type[Profile]] = [Copilot, *_NAMED.values()]
    return next((kind(endpoint) for kind in kinds if kind.greeting == greeting), None)


def _given(**values: str | None) -> Variables:
    return {name: value for name, value in values.items() if value}
