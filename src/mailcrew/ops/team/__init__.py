"""Lays a team out, and runs its agents on this machine."""

from mailcrew.ops.team.agents import config_files, start_agent, stop_agent
from mailcrew.ops.team.scaffold import Layout, Plan, init, init_agent, shared_settings
from mailcrew.ops.team.supervisor import Supervisor
from mailcrew.settings.workflows import shipped_workflows

__all__ = [
    "Layout",
    "Plan",
    "Supervisor",
    "config_files",
    "init",
    "init_agent",
    "shared_settings",
    "shipped_workflows",
    "start_agent",
    "stop_agent",
]
