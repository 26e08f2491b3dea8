"""Options and output that the commands share."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json

from mailcrew.records.errors import Refused
from mailcrew.system.terminal import printable

DEFAULT_CONFIG = Path("config.json")


def config_in(path: Path) -> Path:
    """Given an agent's folder, its config file; any other path unchanged."""
    return path / DEFAULT_CONFIG if os.path.lexists(path / DEFAULT_CONFIG) else path


ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", callback=config_in, help="The agent's config file, or its folder.")
]
ConfigArgument = Annotated[Path | None, typer.Argument(metavar="CONFIG", help="The same as --config.")]
JsonOption = Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def configs_meant(config: Path) -> list[Path]:
    """The config itself, or all of a team's configs if the path names a team."""
    if os.path.isfile(config):  # noqa: PTH113 (never raises)
        return [config]
    from mailcrew.ops import discovery

    return discovery.team_meant(config) or [config]


def one_config(config: Path, argument: Path | None = None, *, for_team: str = "") -> Path:
    """For a command that acts on one agent. `for_team` says what to run for a whole team."""
    if argument:
        argument = config_in(argument)
        if config not in (DEFAULT_CONFIG, argument):
            raise Refused(f"Name one config, not both {argument} and {config}.")
        config = argument
    if (team := configs_meant(config)) != [config]:
        advice = f"Name one, as in -c {shlex.quote(str(team[0]))}{f', or {for_team}' if for_team else ''}."
        raise Refused(f"This command is for one agent, and {team[0].parent.parent} holds a team. {advice}")
    return config


def print_json(data: object) -> None:
    """Records, and lists and dicts of them, with camelCase keys."""
    sys.stdout.write(to_json(data, indent=2, by_alias=True, ensure_ascii=True).decode() + "\n")


def say(text: str = "", *, flush: bool = False) -> None:
    """Print text that may come from mail or a tool."""
    print(printable(text), flush=flush)


def answer(as_json: bool, data: object, *lines: str) -> None:
    """Print a command's result: the data with --json, and otherwise the lines."""
    if as_json:
        print_json(data)
    else:
        sys.stdout.writelines(f"{printable(text)}\n" for text in lines)


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    if unpaired := [value for value in values or () if "=" not in value]:
        raise typer.BadParameter(f"it takes KEY=VALUE, not {unpaired[0]!r}", param_hint=option)
    return dict(value.split("=", 1) for value in values or ())
