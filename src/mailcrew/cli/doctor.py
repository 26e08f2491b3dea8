"""`agent doctor`."""

import sys

import typer

from mailcrew.checks.doctor import Diagnosis, examine
from mailcrew.cli.layout import Page, toned
from mailcrew.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from mailcrew.ops import crew
from mailcrew.system import logs


def doctor(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Check the config, paths, disk, git, the sandbox and the model. Exit 1 on an error."""
    logs.configure(None, console=False)
    found: list[Diagnosis] = []
    for path in crew.team_meant(config) or [config]:
        for place, diagnosis in enumerate(examine(path)):
            if not as_json:
                _print(diagnosis, apart=bool(found) and not place)
            found.append(diagnosis)
    if as_json:
        print_json(found)
    if any(diagnosis.result == "error" for diagnosis in found):
        raise typer.Exit(1)


def _print(diagnosis: Diagnosis, *, apart: bool) -> None:
    """Each as it comes, since a remote or a model can take a while."""
    page = Page()
    if apart:
        page.line()
    page.labelled([(toned(diagnosis.result), 7), (diagnosis.check, 14)], diagnosis.detail)
    if diagnosis.fix:
        page.labelled([("", 7), ("", 14)], diagnosis.fix, "cyan")
    page.show()
    sys.stdout.flush()
