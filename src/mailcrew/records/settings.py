"""A config together with the files that it refers to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mailcrew.records.config.root import Config
from mailcrew.records.finding import Finding
from mailcrew.records.manifest import Manifest
from mailcrew.records.team import Roster
from mailcrew.records.workflow import Workflow

if TYPE_CHECKING:
    from mailcrew.records.run import Policy


@dataclass(frozen=True, kw_only=True)
class Settings:
    path: Path
    """The config file."""
    config: Config
    instructions: str = ""
    """The role and the custom instructions, rendered."""
    values: dict[str, str] = field(default_factory=dict)
    """Template values from local files: the custom instructions' `buildSystem` commands."""
    workflow: Workflow | None = None
    manifest: Manifest | None = None
    manifest_path: Path | None = None
    roster: Roster | None = None
    warnings: list[Finding] = field(default_factory=list)
    sources: list[Path] = field(default_factory=list)
    """Every file that was read or looked for. A change to one means a reload."""

    @property
    def policy(self) -> "Policy":
        from mailcrew.records.run import Policy  # validation has no need of runs, and must start quickly

        config = self.config
        items = {"minWorkItems": config.agent.min_work_items, "maxWorkItems": config.agent.max_work_items}
        return Policy(
            agent=config.agent_id,
            role=config.agent.role,
            manager=config.manager_id,
            manager_role=config.manager.role,
            config=str(self.path),
            delegates=config.is_manager,
            escalation_priority=config.manager.escalation_priority,
            item_retries=config.agent.task_retry_count,
            stuck_ms=config.agent.stuck_timeout_ms,
            values=self.values | {name: str(number) for name, number in items.items()},
        )
