"""`agent status`, `list-tasks`, `check-mailbox`, `show` and `report`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from mailcrew.cli import screens, task_view
from mailcrew.cli.control import TaskArgument, TeamOption, located
from mailcrew.cli.format import Page
from mailcrew.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, say
from mailcrew.ops import detail, mailbox, tasks
from mailcrew.ops import report as reporting
from mailcrew.ops.status import status as look
from mailcrew.records.errors import Refused
from mailcrew.records.settings import Settings

_REFRESH_S = 1.0


def status(
    team: TeamOption = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show what the agent is doing, and what needs a person."""
    settings, whole = located(config)
    shown = None
    with suppress(KeyboardInterrupt):
        while True:
            view, page = look(settings, team=team or whole), _page(settings, config, whole)
            news = view.model_dump(exclude={"at": True, "agents": {"__all__": {"seen_at"}}})
            if as_json and news != shown:
                print_json(view)
            elif not as_json and (news != shown or page.terminal):
                screens.status(page, view)
                page.show(replace=watch)
            if not watch:
                return
            shown = news
            typer.echo(nl=False)  # flushes, for a reader at the other end of a pipe
            time.sleep(_REFRESH_S)


def list_tasks(
    archived: Annotated[bool, typer.Option("--archived", "-a", help="Also those that have ended.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many ended tasks.")] = 50,
    team: TeamOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the tasks that are under way or queued."""
    settings, whole = located(config)
    found = tasks.list_tasks(settings, team=team or whole, ended=limit if archived else 0)
    if as_json:
        print_json(found)
        return
    page = _page(settings, config, whole)
    screens.tasks(page, found, agents=team or whole)
    if not found:
        page.line("No tasks." if archived else "No open tasks. --archived lists those that have ended.")
    page.show()


def check_mailbox(
    agent: Annotated[str | None, typer.Option(help="Look into another inbox, such as the manager's.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the mail that waits, and the mail that was set aside. It takes nothing."""
    settings, whole = located(config)
    if agent:
        mailbox.check_address(settings, agent)
    view = mailbox.check_mailbox(settings, agent)
    if as_json:
        print_json(view)
        return
    page = _page(settings, config, whole)
    screens.mailbox(page, view)
    page.show()


def show(
    task: TaskArgument,
    transcript: Annotated[bool, typer.Option("--transcript", help="Print every model turn.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what it changed, as a patch.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Tell one task's story: its states, commands, verdicts, changes and cost."""
    if transcript and diff:
        raise Refused("Give only one of --transcript and --diff.")
    settings, whole = located(config)
    page = _page(settings, config, whole)
    view: object
    if transcript:
        view = conversations = detail.transcript(settings, task, team=whole)
        task_view.transcript(page, conversations)
    elif diff:
        view = patches = detail.diff(settings, task, team=whole)
        task_view.diff(page, patches)
    else:
        view = found = detail.show(settings, task, team=whole)
        task_view.task(page, found)
    if as_json:
        print_json(view)
        return
    page.show()


def report(
    since: Annotated[str, typer.Option(help="A period such as 12h or 2d, or a date and time.")] = "24h",
    markdown: Annotated[bool, typer.Option("--markdown", "-m", help="Print Markdown.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Sum up the team's work: what needs a person, what ended, and what it cost."""
    if markdown and as_json:
        raise Refused("Give only one of --markdown and --json.")
    start = reporting.parse_since(since)
    settings, whole = located(config)
    view = reporting.report(settings, start)
    if as_json:
        print_json(view)
        return
    if markdown:
        say(reporting.markdown(view).rstrip())
        return
    page = _page(settings, config, whole)
    screens.report(page, view)
    page.show()


def _page(settings: Settings, config: Path, whole: bool) -> Page:
    """If this command ran without `-c`, the commands that the page suggests omit it too."""
    return Page(implied=settings.path if config == DEFAULT_CONFIG else None, team=whole)
