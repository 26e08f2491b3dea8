"""`agent quota-status`: what has been spent, against which limits, and on what."""

import shlex

from mailcrew.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, answer
from mailcrew.llm.quota.rules import Gauge, amount
from mailcrew.llm.quota.spending import Quota, Summary
from mailcrew.ops import discovery
from mailcrew.records.errors import Refused
from mailcrew.records.usage import Usage
from mailcrew.settings.load import load_config
from mailcrew.text import count, line

BAR_WIDTH = 20
TASKS_SHOWN = 10


def quota_status(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show what the model has cost, the limits, and the costliest tasks."""
    if team := discovery.team_meant(config):
        raise Refused(
            f"Each agent has a quota of its own. Name one, as in -c {shlex.quote(str(team[0]))}, "
            "or see what the team has spent with `agent report`."
        )
    summary = Quota(load_config(config)).summary()
    answer(as_json, summary, "\n\n".join("\n".join(section) for section in _sections(summary) if section))


def _sections(summary: Summary) -> list[list[str]]:
    limits = [_bar(gauge) for gauge in summary.limits]
    if summary.per_task.tokens is not None:
        limits.append(f"  Each task: {amount(summary.per_task.tokens, 'tokens')} (quota.perTask.tokens)")
    if summary.per_task.usd is not None:
        limits.append(f"  Each task: {amount(summary.per_task.usd, 'usd')} (quota.perTask.usd)")
    heading = f"Limits (preset {summary.preset})" if summary.preset else "Limits"
    return [
        _table("Spent (UTC)", {"Today": summary.today, "This month": summary.month}),
        [heading, *(limits or ["  None. Set quota.perTask, quota.perDay or quota.perMonth."])],
        _table("Models this month", summary.by_model),
        _table("Costliest tasks this month", dict(list(summary.costliest_tasks.items())[:TASKS_SHOWN])),
        [f"Warning: {warning}" for warning in summary.warnings],
    ]


def _bar(gauge: Gauge) -> str:
    filled = int(min(gauge.share, 1) * BAR_WIDTH)
    resets = f", resets {gauge.resets:%Y-%m-%d %H:%M} UTC" if gauge.share >= 1 else ""
    bar = "#" * filled + "-" * (BAR_WIDTH - filled)
    return f"  {gauge.period.title():5} [{bar}] {int(gauge.share * 100):3}%  {gauge.text}{resets}"


def _table(heading: str, rows: dict[str, Usage]) -> list[str]:
    cells = [
        (line(name, 60), count(usage.requests, "request"), count(usage.tokens, "token"), usage.cost)
        for name, usage in rows.items()
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        f"  {name:{widths[0]}}  {requests:>{widths[1]}}  {tokens:>{widths[2]}}  cost {cost}"
        for name, requests, tokens, cost in cells
    ]
    return [heading, *lines] if lines else []
