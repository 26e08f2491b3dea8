"""Options and output that the commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("config.json")

ConfigOption = Annotated[Path, typer.Option("--config", "-c", help="The agent's config file.")]
JsonOption = Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def print_json(data: object) -> None:
    """Records, and lists and dicts of them, with camelCase keys."""
    from pydantic_core import to_json

    sys.stdout.write(to_json(data, indent=2, by_alias=True, ensure_ascii=True).decode() + "\n")


def say(text: str = "") -> None:
    """Print text that may come from mail or a tool."""
    from mailcrew.system.terminal import printable

    sys.stdout.write(printable(text) + "\n")


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    if unpaired := [value for value in values or () if "=" not in value]:
        raise typer.BadParameter(f"it takes KEY=VALUE, not {unpaired[0]!r}", param_hint=option)
    return dict(value.split("=", 1) for value in values or ())
