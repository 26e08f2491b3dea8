"""A task manifest: a backlog with dependencies."""

from typing import Literal

from pydantic import Field

from mailcrew.records.base import Open

TaskStatus = Literal["pending", "ready", "dispatched", "done", "blocked", "cancelled"]


class ManifestTask(Open):
    task_id: str
    """Unique in this manifest."""
    spec: str
    """The task's text: a file, relative to the manifest."""
    description: str = ""
    depends_on: list[str] = Field(default_factory=list)
    """The tasks that must be done first."""
    block_on_failure: bool = True
    """Mark this task blocked when a task that it depends on fails."""
    parallelizable: bool | None = None
    """No effect."""


class Manifest(Open):
    json_schema: str | None = Field(None, alias="$schema")
    workflow_id: str
    """The workflow's `id`."""
    name: str = ""
    tasks: list[ManifestTask]
    """Dispatched in this order, once ready."""
    wip_limit: int | None = Field(None, ge=1)
    """How many tasks are out at once."""
    target_branch: str | None = None
    """Given to each task as `{{targetBranch}}`."""
    target_dir: str | None = None
    """Given to each task as `{{targetDir}}`."""
    branch_strategy: str | None = None
    """No effect."""
