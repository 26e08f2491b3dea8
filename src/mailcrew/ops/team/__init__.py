"""Lays a team out, and runs its agents on this machine."""

from mailcrew.ops.team.agents import config_files, start_agent, stop_agent
from mailcrew.ops.team.layout import Layout, Plan, init, shipped_workflows
from mailcrew.ops.team.supervisor import Supervisor

__all__ = [
    "Layout",
    "Plan",
    "Supervisor",
    "config_files",
    "init",
    "shipped_workflows",
    "start_agent",
    "stop_agent",
]
