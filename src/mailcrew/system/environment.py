"""The environment of a command in a checkout: the checkout's own tools first, and not ours."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mailcrew.system import secrets

OWN_TOOLS = (".venv/bin", "node_modules/.bin")
# Nobody is there to answer. An editor that changes nothing accepts the message that git proposes.
UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat"),
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
}


@dataclass(frozen=True)
class Environment:
    inherit_venv: bool = True
    """False: one agent's `pip install -e .` cannot make another agent test the wrong code."""
    own_tools: bool = False
    """Put the checkout's tools first on `PATH`, also before set-up has made them."""
    git_settings: Mapping[str, str] = field(default_factory=dict)

    def variables(self, checkout: Path) -> dict[str, str]:
        variables = secrets.environment() | UNATTENDED
        path = variables.get("PATH", os.defpath).split(os.pathsep)
        if not self.inherit_venv:
            inherited = {os.path.realpath(venv / "bin") for venv in inherited_venvs()}
            path = [folder for folder in path if os.path.realpath(folder) not in inherited]
            variables.pop("VIRTUAL_ENV", None)
        if self.own_tools:
            path = [*(str(checkout / tools) for tools in OWN_TOOLS), *path]
            if (checkout / ".venv" / "pyvenv.cfg").is_file():
                variables["VIRTUAL_ENV"] = str(checkout / ".venv")
        return variables | {"PATH": os.pathsep.join(path)}


def inherited_venvs() -> list[Path]:
    """The activated virtual environment, and the one that we run in if it is on `PATH`."""
    on_path = {os.path.realpath(folder) for folder in os.environ.get("PATH", "").split(os.pathsep)}
    ours = sys.prefix != sys.base_prefix and os.path.realpath(Path(sys.prefix, "bin")) in on_path
    named = [os.environ.get("VIRTUAL_ENV"), sys.prefix if ours else None]
    return [Path(venv) for venv in dict.fromkeys(named) if venv]
