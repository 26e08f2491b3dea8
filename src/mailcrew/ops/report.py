"""What happened in a period: what needs a person, what ended, what goes on, and what it cost."""

import re
from datetime import UTC, datetime, timedelta

from mailcrew.ops import status, tasks
from mailcrew.ops.survey import surveying
from mailcrew.ops.views import Report, Task, masked
from mailcrew.records.errors import Refused
from mailcrew.records.event import ENDED
from mailcrew.records.settings import Settings
from mailcrew.records.usage import Usage
from mailcrew.system import clock
from mailcrew.text import count, fenced, line

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(r"(\d{1,6}(?:\.\d{1,6})?) ?(seconds?|s|minutes?|mins?|m|hours?|h|days?|d|weeks?|w) ?")
_MARKUP = re.compile(r"([\\`*_\[\]<>|&~#!])")


def report(settings: Settings, since: datetime) -> Report:
    """For the whole team, as far as it can be seen from here."""
    with surveying(settings) as survey:
        listed = tasks.task_rows(survey, since=since)
        agents = status.agents(survey, listed)
        needs = status.needs(survey, agents, listed, since)
    ended = sorted((task for task in listed if task.status in ENDED), key=lambda task: task.since)
    going = [task for task in listed if task.status not in ENDED]
    spent = sum((task.spent for task in listed), Usage())
    return masked(
        Report(since=since, at=survey.now, needs=needs, ended=ended, open=going, agents=agents, spent=spent)
    )


def parse_since(text: str) -> datetime:
    """`12h`, `1d12h`, or an ISO date or time, which is local unless it names a zone. Raises `Refused`."""
    wanted = text.strip().lower()
    spans = _SPAN.findall(wanted) if len(wanted) < 60 and not _SPAN.sub("", wanted) else []
    try:
        if spans:
            seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in spans)
            return clock.now() - timedelta(seconds=min(seconds, clock.now().timestamp()))
        return datetime.fromisoformat(wanted.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Refused(
            f"{line(text, 60)!r} is no period or time. Write 90m, 12h, 2d or 2026-03-01T18:00."
        ) from None


def headline(report: Report) -> str:
    """Such as `5 done, 1 failed, 2 open`."""
    numbers = {outcome: sum(task.status == outcome for task in report.ended) for outcome in ENDED}
    numbers["open"] = len(report.open)
    return ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number) or "No tasks"


def markdown(report: Report) -> str:
    since = f"{report.since.astimezone():%Y-%m-%d %H:%M %Z}"
    spent = f"{count(report.spent.tokens, 'token')}, cost {report.spent.cost}"
    parts = [f"# Report since {since}", f"{headline(report)}. {spent}."]
    if report.needs:
        parts.append("## Needs a person")
    for need in report.needs:
        about = ", ".join(filter(None, [need.task, need.agent]))
        parts += [f"### {_text(need.subject)} ({need.kind})", f"{_text(about)}: {_text(need.reason, 600)}"]
        if need.answers:
            parts.append(fenced("\n".join(answer.command for answer in need.answers)))
    parts += [*_table("Ended", report.ended), *_table("Open", report.open)]
    lines = (f"- {_text(agent.id)}: {agent.activity}" for agent in report.agents)
    return "\n\n".join([*parts, "## Agents", "\n".join(lines)]) + "\n"


def _table(title: str, listed: list[Task]) -> list[str]:
    lines = ["| Task | Subject | Status | Agent | Cost | Detail |", "|---|---|---|---|--:|---|"]
    for task in listed:
        detail = "; ".join(filter(None, [task.changes, task.detail]))
        cells = (task.id, task.subject, task.status, task.agent, task.spent.cost, detail)
        lines.append(f"| {' | '.join(map(_text, cells))} |")
    return [f"## {title}", "\n".join(lines)] if listed else []


def _text(text: str, limit: int = 200) -> str:
    return _MARKUP.sub(r"\\\1", line(text, limit))
