"""A task manifest as a graph: each task with its status and its depth among the dependencies."""

from contextlib import suppress
from graphlib import TopologicalSorter

from mailcrew.records.base import Record
from mailcrew.records.errors import Invalid
from mailcrew.records.manifest import TaskStatus
from mailcrew.records.settings import Settings
from mailcrew.tasks.dependencies import settle
from mailcrew.tasks.status_file import StatusFile


class BacklogTask(Record):
    id: str
    description: str
    depends_on: list[str]
    status: TaskStatus
    depth: int
    """The longest chain of tasks that must be done before it."""


class Backlog(Record):
    name: str
    tasks: list[BacklogTask]


def backlogs(agents: list[Settings]) -> list[Backlog]:
    found = []
    # Several agents may see one manifest. The lead, which comes first, dispatches it.
    for path, agent in {agent.manifest_path: agent for agent in reversed(agents)}.items():
        if not (path and (manifest := agent.manifest)):
            continue
        file = StatusFile(path, agent.config.workspace.path)
        with suppress(Invalid):  # the dispatcher reports it, and goes by its own record too
            file.take_edits()
        statuses = settle(manifest, file.record.statuses, file.record.knocked_on)[0]
        needs = {task.task_id: task.depends_on for task in manifest.tasks}
        depths: dict[str, int] = {}
        for name in TopologicalSorter(needs).static_order():
            depths[name] = max((depths[other] + 1 for other in needs[name]), default=0)
        tasks = [
            BacklogTask(
                id=task.task_id,
                description=task.description,
                depends_on=task.depends_on,
                status=statuses[task.task_id],
                depth=depths[task.task_id],
            )
            for task in manifest.tasks
        ]
        found.append(Backlog(name=manifest.name or manifest.workflow_id, tasks=tasks))
    return found
