"""`agent team init` and `agent team start`."""

import os
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from mailcrew.cli import project_options
from mailcrew.cli.options import say
from mailcrew.records.errors import Refused

team = typer.Typer(help="Lay out a team of agents, and run it on this machine.", no_args_is_help=True)

_FOLDER = Path("team")
FolderOption = Annotated[
    Path, typer.Option("--folder", "--config", "-c", file_okay=False, help="The team's folder.")
]


@team.command()
def init(
    workflow: Annotated[str, typer.Option(help="A shipped workflow's name, or a file.")],
    repo: project_options.RepoOption = None,
    test: project_options.TestOption = None,
    setup: project_options.SetupOption = None,
    build: project_options.BuildOption = None,
    lint: project_options.LintOption = None,
    manifest: Annotated[Path | None, typer.Option(help="A task manifest to work through.")] = None,
    folder: FolderOption = _FOLDER,
    name: Annotated[str, typer.Option(help="Agents are addressed as <name>_<role>.")] = "team",
    mailbox_remote: Annotated[str | None, typer.Option(help="A git URL to sync the mailbox through.")] = None,
    provider: project_options.ProviderOption = None,
    model: project_options.ModelOption = None,
    base_url: project_options.BaseUrlOption = None,
    api_key_env: project_options.KeyOption = None,
) -> None:
    """Write a config for each role of a workflow, the roster and the mailbox. Nothing is overwritten."""
    from mailcrew.ops.team import scaffold

    plan = scaffold.Plan(
        workflow=workflow,
        repo=repo,
        folder=folder,
        name=name,
        mailbox_remote=mailbox_remote,
        llm=project_options.llm_block(provider, model, base_url, api_key_env),
        setup_command=setup,
        test_command=test,
        build_command=build,
        lint_command=lint,
        propose=True,
        manifest=manifest,
    )
    layout = scaffold.init(plan)
    project_options.report(layout)
    lead = shlex.quote(os.path.relpath(layout.configs[layout.lead]))
    say(f"Send a task: agent send -c {lead} --workflow -s SUBJECT -b TEXT")
    where = "" if folder == _FOLDER else f" --folder {shlex.quote(str(folder))}"
    say(f"Run the team: agent team start{where}")


@team.command()
def start(
    folder: FolderOption = _FOLDER,
    only: Annotated[list[str] | None, typer.Option(help="Run only this agent. May be repeated.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop when the whole team is idle.")] = False,
) -> None:
    """Run every <folder>/*/config.json. With --once, exit 1 if a task failed or has not ended."""
    from mailcrew.ops.team.agents import config_files
    from mailcrew.ops.team.supervisor import Supervisor

    found = config_files(folder)
    if not found:
        raise Refused(
            f"There is no {folder}/*/config.json. Run `agent team init`, or name yours with --folder."
        )
    if unknown := [name for name in only or () if name not in found]:
        raise Refused(f"The team has no agent {unknown[0]!r}. Choose from: {', '.join(found)}.")
    chosen = {name: found[name] for name in only or found}
    width = max(map(len, chosen))
    supervisor = Supervisor(chosen, lambda name, text: say(f"{name:<{width}} | {text}", flush=True))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:
            signal.signal(number, lambda number, frame: supervisor.stop())
    if not supervisor.run(once=once):
        raise typer.Exit(1)
