"""A config together with the files that it refers to."""

from dataclasses import dataclass, field
from pathlib import Path

from mailcrew.records.config.root import Config
from mailcrew.records.finding import Finding
from mailcrew.records.manifest import Manifest
from mailcrew.records.team import Roster
from mailcrew.records.workflow import Workflow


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
