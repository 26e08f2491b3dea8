"""Limits on what the model may cost."""

from pathlib import Path
from typing import Any

from pydantic import Field

from mailcrew.records.base import Closed


class Cap(Closed):
    tokens: int | None = Field(None, ge=0)
    usd: float | None = Field(None, ge=0)


class QuotaConfig(Closed):
    enabled: bool = False
    """Apply the preset. The hard caps hold either way."""
    preset: str = "adaptive"
    presets_file: Path | None = None
    """Presets of your own, in place of the built-in ones."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Merged deeply into the preset."""
    shared_quota_url: str | None = None
    per_task: Cap = Field(default_factory=Cap)
    """At this cap the task is held and escalated."""
    per_day: Cap = Field(default_factory=Cap)
    """At this cap work waits for the next day."""
    per_month: Cap = Field(default_factory=Cap)
    """At this cap work waits for the next month."""
