"""Every back end, pointed at the scripted server. Copilot and ACP use the real Copilot CLI."""

from tests.support.helpers import TOOLS, program
from tests.support.isolated import inside

BACKENDS = ("openai", "anthropic", "copilot", "acp")


def backend_setup(name, server):
    """The `llm` block of the config, and the variables to add to the daemon's environment."""
    if name not in ("copilot", "acp"):
        return server.llm(name), {}
    assert inside(), "an agent CLI must not see the real network: use tests.support.isolated"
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
