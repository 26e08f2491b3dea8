"""The terminal's view of agents, tasks, mail and reports."""

from collections.abc import Sequence

from mailcrew.cli.format import Cell, Page, dim, toned, when
from mailcrew.ops.report import headline
from mailcrew.ops.views import Agent, Mail, Mailbox, Need, Report, Status, Task
from mailcrew.records.usage import Usage
from mailcrew.text import count

_MOST_TASKS, _MOST_NEEDS = 12, 12


def status(page: Page, view: Status) -> None:
    agents(page, view.agents)
    needs(page, view.needs[:_MOST_NEEDS])
    if len(view.needs) > _MOST_NEEDS:
        page.line(dim(f"and {len(view.needs) - _MOST_NEEDS} more: agent report"), indent=2)
    if view.tasks:
        page.heading("Tasks")
        tasks(page, view.tasks[:_MOST_TASKS], agents=len(view.agents) > 1, indent=2)
    if len(view.tasks) > _MOST_TASKS:
        page.line(dim("and more: agent list-tasks"), indent=2)


def task_list(page: Page, listed: Sequence[Task], *, agents: bool, archived: bool) -> None:
    tasks(page, listed, agents=agents)
    if not listed:
        page.line("No tasks." if archived else "No open tasks. --archived lists those that have ended.")


def report(page: Page, view: Report) -> None:
    page.heading(f"Since {when(view.since)}", headline(view), dim(spend(view.spent)))
    needs(page, view.needs)
    for title, listed in (("Ended", view.ended), ("Open", view.open)):
        if listed:
            page.heading(title)
            tasks(page, listed, agents=len(view.agents) > 1, indent=2)
    page.heading("Agents")
    agents(page, view.agents, indent=2)


def spend(usage: Usage) -> str:
    if not usage.requests:
        return ""
    return f"{count(usage.tokens, 'token')}, {'cost unknown' if usage.cost == 'unknown' else usage.cost}"


def cost(usage: Usage) -> str:
    """Short enough for a column: dollars if they are known, else tokens."""
    if not usage.unpriced:
        return usage.cost if usage.requests else ""
    return f"{usage.tokens / 1000:,.0f}k tokens" if usage.tokens >= 1000 else count(usage.tokens, "token")


def progress(of: Agent | Task) -> str:
    return f"{of.items_done}/{of.items_total}" if of.items_total else ""


def agents(page: Page, listed: Sequence[Agent], indent: int = 0) -> None:
    page.table([_agent(agent) for agent in listed], indent)
    for agent in listed:
        if agent.orders:
            said = ", ".join(f"{order.action} {order.task or ''}".strip() for order in agent.orders[:5])
            page.line(dim(f"{agent.id} has yet to take: {said}"), indent=indent)


def _agent(agent: Agent) -> list[Cell]:
    queued, spent = f"{agent.queued:,} queued" if agent.queued else "", cost(agent.spent_today)
    today = spent and f"{spent} today"
    return [(agent.id, "bold"), toned(agent.activity), dim(queued), dim(today), _doing(agent)]


def _doing(agent: Agent) -> str:
    if agent.activity in ("stopped", "dead", "unresponsive"):
        label = "since" if agent.activity == "stopped" else "last seen"
        seen = f"{label} {when(agent.seen_at)}" if agent.seen_at else ""
        return ", ".join(filter(None, [seen, "and paused" if agent.paused else ""]))
    task = " ".join(filter(None, [agent.task, agent.state, progress(agent)]))
    detail = f"until {when(agent.until)}, {agent.detail}" if agent.until else agent.detail
    return ": ".join(filter(None, [task if agent.activity != "paused" else "", detail]))


def needs(page: Page, listed: Sequence[Need]) -> None:
    if listed:
        page.heading("Needs you")
    for place, need in enumerate(listed):
        if place:
            page.gap()
        about = ", ".join(filter(None, [need.task, need.agent if need.task else "", when(need.since)]))
        page.line(toned(need.kind), need.subject, dim(f"({about})"), indent=2)
        page.prose(need.reason, 4, most=6)
        for answer in need.answers:
            page.command(answer.command, 4)


def tasks(page: Page, listed: Sequence[Task], *, agents: bool, indent: int = 0) -> None:
    page.table([_task(task, task.agent if agents else "") for task in listed], indent)


def _task(task: Task, agent: str) -> list[Cell]:
    figures = [progress(task), dim(when(task.since)), dim(cost(task.spent))]
    return [task.id, toned(task.status), dim(agent), task.state or "", *figures, _news(task)]


def _news(task: Task) -> str:
    until = f"until {when(task.until)}" if task.until else ""
    urgency = task.priority if task.status == "queued" and task.priority != "NORMAL" else ""
    facts = [urgency, until, task.changes if task.status == "done" else "", task.detail or task.subject]
    return "; ".join(filter(None, facts))


def _mail(mail: Mail) -> list[Cell]:
    unreadable = mail.name.endswith(mail.subject) and not mail.body
    kind = "unreadable" if unreadable else "notice" if mail.notice else "task"
    priority = mail.priority, "yellow" if mail.priority == "HIGH" else "dim"
    return [dim(when(mail.date)), priority, mail.sender or "", dim(kind), mail.subject]


def mailbox(page: Page, view: Mailbox) -> None:
    page.heading(view.agent, f"{count(len(view.waiting), 'message')} waiting")
    page.table([_mail(mail) for mail in view.waiting], 2)
    if view.set_aside:
        page.heading("Not read")
    for mail in view.set_aside:
        page.line(mail.name, indent=2)
        page.prose(" ".join(mail.warnings[:1]), 4, "dim")
