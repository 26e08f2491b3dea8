"""Which of a manifest's tasks may go out, given how the others stand."""

from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

from mailcrew.records.event import Status
from mailcrew.records.manifest import Manifest, ManifestTask, TaskStatus

Statuses = dict[str, TaskStatus]

AFTER: dict[Status, TaskStatus] = {
    "done": "done",
    "failed": "blocked",
    "escalated": "blocked",
    "cancelled": "cancelled",
}
_GIVEN_UP = ("blocked", "cancelled")


def settle(manifest: Manifest, known: Statuses, knocked_on: Collection[str]) -> tuple[Statuses, list[str]]:
    """Every task's status, and those that are blocked only by another's failure.

    Such a task goes on by itself when the other does. One that failed waits for a person.
    """
    tasks = {task.task_id: task for task in manifest.tasks}
    statuses: Statuses = {name: known.get(name, "pending") for name in (*tasks, *known)}
    earlier, knocked = set(knocked_on), []
    for name in TopologicalSorter({name: task.depends_on for name, task in tasks.items()}).static_order():
        task, status = tasks[name], statuses[name]
        failed = task.block_on_failure and any(statuses[other] in _GIVEN_UP for other in task.depends_on)
        if status in ("pending", "ready") or (status == "blocked" and (failed or name in earlier)):
            statuses[name] = "blocked" if failed else "pending" if awaited(task, statuses) else "ready"
            knocked += [name] * failed
    return statuses, knocked


def awaited(task: ManifestTask, statuses: Mapping[str, TaskStatus]) -> list[str]:
    return [other for other in task.depends_on if statuses.get(other) != "done"]


def room(manifest: Manifest, statuses: Statuses, resting: Collection[str], agent_limit: int) -> int:
    """How many more may go out. A task that is `resting` waits for a person, and takes no slot."""
    out = sum(
        statuses[task.task_id] == "dispatched" and task.task_id not in resting for task in manifest.tasks
    )
    limit = min(filter(None, (manifest.wip_limit, agent_limit)), default=len(manifest.tasks))
    return max(0, limit - out)


def has_ended(manifest: Manifest, statuses: Statuses) -> bool:
    """Nothing more will happen without a person."""
    return not any(statuses[task.task_id] in ("ready", "dispatched") for task in manifest.tasks)


def summary(manifest: Manifest, statuses: Statuses, status_file: str) -> tuple[str, str]:
    """The subject and the body of the last word on a backlog."""
    done = sum(statuses[task.task_id] == "done" for task in manifest.tasks)
    lines = []
    for task in manifest.tasks:
        status, others = statuses[task.task_id], awaited(task, statuses)
        waits = f", waiting for {', '.join(others)}" if others and status in ("pending", "blocked") else ""
        lines.append(f"- {task.task_id}: {status}{waits}")
    if done < len(manifest.tasks):
        lines.append(
            f'\nTo go on, run `agent retry TASK`, or set a task to "ready" or "done" in {status_file}.'
        )
    name = manifest.name or manifest.workflow_id
    return f"Backlog ended: {done} of {len(manifest.tasks)} done ({name})", "\n".join(lines)
