"""Writes a systemd unit or launchd plist for an agent. It runs as the user, and holds no key."""

import os
import plistlib
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.sax.saxutils import escape

from mailcrew.records.errors import Refused
from mailcrew.records.settings import Settings
from mailcrew.system import durable
from mailcrew.system.secrets import key_variables, keys_file
from mailcrew.text import slug

Manager = Literal["systemd", "launchd"]

# Besides keys: what decides whether git and the model's server can be reached.
_CONNECTION_VARIABLES = {
    "ALL_PROXY", "ANTHROPIC_WORKSPACE_ID", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", "HTTP_PROXY", "HTTPS_PROXY",
    "NATS_USER", "NO_PROXY", "NODE_EXTRA_CA_CERTS", "SSH_AUTH_SOCK", "SSL_CERT_DIR", "SSL_CERT_FILE",
    "all_proxy", "http_proxy", "https_proxy", "no_proxy",
}  # fmt: skip

_UNIT = """\
[Unit]
Description=mailcrew agent {name}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
WorkingDirectory={folder}/
Environment={path}
EnvironmentFile=-{keys}
Restart=on-failure
RestartSec=10
# The agent ends its own commands first, so that an interrupted one is recorded as such.
KillMode=mixed
TimeoutStopSec=45
# A command that runs out of memory must not take the agent with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


@dataclass(frozen=True)
class Service:
    path: Path
    """Where the service manager looks for it."""
    text: str
    commands: list[str]
    """What starts it, now and after a reboot."""
    mark: str
    """Text found only in a service file for the same config, which may therefore be overwritten."""


def describe(settings: Settings, manager: Manager, name: str | None = None) -> Service:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise Refused(f"The name {name[:100]!r} must be letters, digits, '.', '_' and '-' only.")
    name = name or slug(settings.config.agent_id, "-", 100) or "agent"
    config = settings.path.absolute()
    argv = [sys.executable, "-P", "-m", "mailcrew", "start", "--config", str(config)]
    search = os.environ.get("PATH", os.defpath)
    if odd := next((text for text in (*argv, search, str(keys_file())) if not text.isprintable()), None):
        raise Refused(f"{odd!r} holds a character that a service file cannot. Rename it.")
    return (_systemd if manager == "systemd" else _launchd)(name, argv, config, search)


def install(service: Service) -> None:
    if service.path.exists() and service.mark not in service.path.read_text(errors="replace"):
        raise Refused(f"{service.path} is another agent's. Remove it, or choose another --name.")
    durable.write(service.path, service.text)


def lost_variables(settings: Settings) -> set[str]:
    """Those that are set here and that the service will lack, because the file of keys does not set them."""
    text = ""
    with suppress(FileNotFoundError):
        text = keys_file().read_text(errors="replace")
    kept = re.findall(r"^[ \t]*(\w+)=", text, re.MULTILINE)
    wanted = key_variables(settings.config) | _CONNECTION_VARIABLES
    return {name for name in wanted.difference(kept) if os.environ.get(name)}


def _systemd(name: str, argv: list[str], config: Path, search: str) -> Service:
    def quoted(word: str) -> str:
        return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    words = [quoted(argv[0]), *(quoted(word).replace("$", "$$") for word in argv[1:])]
    text = _UNIT.format(
        name=name,
        command=" ".join(words),
        folder=str(config.parent).replace("%", "%%"),
        path=quoted(f"PATH={search}"),
        keys=str(keys_file()).replace("%", "%%"),
    )
    unit = f"mailcrew-{name}.service"
    commands = [
        "systemctl --user daemon-reload",
        f"systemctl --user enable --now {unit}",
        "loginctl enable-linger",
    ]
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Service(home / "systemd" / "user" / unit, text, commands, words[-1])


def _launchd(name: str, argv: list[str], config: Path, search: str) -> Service:
    label = f"mailcrew.{name}"
    # launchd reads no file of variables, so a shell does; the paths reach it as arguments.
    script = 'set -a; [ ! -f "$0" ] || . "$0"; exec "$@"'
    job = {
        "Label": label,
        "ProgramArguments": ["/bin/sh", "-c", script, str(keys_file()), *argv],
        "WorkingDirectory": str(config.parent),
        "EnvironmentVariables": {"PATH": search},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 10,
        "ExitTimeOut": 45,
        "StandardErrorPath": str(Path.home() / "Library" / "Logs" / f"{label}.log"),
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
    command = f"launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(path))}"
    return Service(path, plistlib.dumps(job).decode(), [command], f">{escape(str(config))}<")
