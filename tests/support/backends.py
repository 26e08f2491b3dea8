"""Every back end, pointed at the scripted server. The agents are the real programs: `acp` is Copilot's CLI."""

import json
import os
from pathlib import Path

from mailcrew.settings.acp_agents import NAMED_AGENTS
from tests.support.helpers import TOOLS, program
from tests.support.isolated import inside

NAMED = tuple(NAMED_AGENTS)
BACKENDS = ("openai", "anthropic", "copilot", "acp", *NAMED)
AGENT_KEY = "made-up-agent-key-1"


def backend_setup(name, server):
    """The `llm` block of the config, and the variables to add to the daemon's environment."""
    if name in ("openai", "anthropic"):
        return server.llm(name), {}
    assert inside(), "an agent CLI must not see the real network: use tests.support.isolated"
    if name in NAMED:
        return server.llm("acp", agent=name, apiKeyEnv="AGENT_KEY"), named_agent_variables(name)
    # The CLI unpacks 235 MB on its first start, so all tests share that copy.
    variables = {"XDG_CACHE_HOME": str(TOOLS / "cache"), "COPILOT_AUTO_UPDATE": "false"}
    if name == "copilot":
        return server.llm(name), variables | {"COPILOT_CLI_PATH": program("copilot")}
    llm = {"provider": "acp", "command": [program("copilot"), "--acp"], "model": "scripted"}
    provider = {
        "COPILOT_PROVIDER_BASE_URL": server.url,
        "COPILOT_MODEL": "scripted",
        "COPILOT_OFFLINE": "true",
    }
    return llm, variables | provider


def named_agent_variables(name):
    folder = Path(program(NAMED_AGENTS[name].command[0])).parent
    if name == "gemini":
        # It would retry for minutes.
        (Path.home() / ".gemini").mkdir(exist_ok=True)
        (Path.home() / ".gemini/settings.json").write_text(json.dumps({"general": {"maxAttempts": 1}}))
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "AGENT_KEY": AGENT_KEY,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "NODE_COMPILE_CACHE": str(TOOLS / "cache/node"),
    }
