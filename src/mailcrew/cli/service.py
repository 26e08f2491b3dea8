"""`agent service`."""

import sys
from itertools import chain
from typing import Annotated

import typer

from mailcrew.cli.control import located
from mailcrew.cli.options import DEFAULT_CONFIG, ConfigOption, say
from mailcrew.ops import discovery
from mailcrew.ops import service as services
from mailcrew.records.errors import Refused
from mailcrew.system import secrets


def service(
    install: Annotated[bool, typer.Option("--install", help="Write it to where it belongs.")] = False,
    kind: Annotated[
        str | None, typer.Option("--format", help="systemd or launchd. Default: this system's.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: made from the agent's id.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print or install a systemd unit or a launchd plist that keeps the agent running."""
    kind = kind or ("launchd" if sys.platform == "darwin" else "systemd")
    if kind not in ("systemd", "launchd"):
        raise Refused(f"The format is systemd or launchd, not {kind!r}.")
    manager: services.Manager = "systemd" if kind == "systemd" else "launchd"
    settings, whole = located(config)
    if whole and (name or not install):
        raise Refused("Each agent has a service of its own. Name one with -c, or --install them all.")
    agents = discovery.local_agents(settings) if whole else [settings]
    described = [services.describe(agent, manager, name) for agent in agents]
    if not install:
        sys.stdout.write(described[0].text)
        return
    for each in described:
        services.install(each)
        say(f"Wrote {each.path}")
    if lost := sorted({name for agent in agents for name in services.lost_variables(agent)}):
        say(
            f"\nWarning: set in this shell, but not for the service: {', '.join(lost)}. "
            "Without them it may use another model, or fail to connect. Add those that it needs."
        )
    say(f"\nPut your keys in {secrets.keys_file()} (NAME=value, one a line, mode 600). Then run:\n")
    steps = zip(*(each.commands for each in described), strict=True)
    for command in dict.fromkeys(chain.from_iterable(steps)):
        say(f"  {command}")
