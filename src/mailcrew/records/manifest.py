"""A task manifest: a backlog with dependencies."""

from typing import Literal

from pydantic import Field

from mailcrew.records.base import Open

TaskStatus = Literal["pending", "ready", "dispatched", "done", "blocked", "cancelled"]


class ManifestTask(Open):
    task_id: str
    spec: str
    """The task's text: a file, relative to the manifest."""
    description: str = ""
    depends_on: list[str] = Field(default_factory=list)
    block_on_failure: bool = True
    """Mark this task blocked when a task that it depends on fails."""
    parallelizable: bool | None = None


class Manifest(Open):
    json_schema: str | None = Field(None, alias="$schema")
    workflow_id: str
    name: str = ""
    tasks: list[ManifestTask]
    wip_limit: int | None = Field(None, ge=1)
    target_branch: str | None = None
    target_dir: str | None = None
    branch_strategy: str | None = None
