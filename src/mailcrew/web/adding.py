"""Adds an agent to a team, as a copy of another's config: its model, limits and permissions carry over."""

import os
import re
from pathlib import Path

from mailcrew.ops.views import masked
from mailcrew.records.errors import Refused
from mailcrew.records.settings import Settings
from mailcrew.records.team import agent_id
from mailcrew.settings import jsonc
from mailcrew.settings.document import stop_at_errors
from mailcrew.system import durable
from mailcrew.text import line
from mailcrew.web import drafts, editable, hiding
from mailcrew.web.editable import Editable, Listed
from mailcrew.web.edits import Edit, apply
from mailcrew.web.errors import Conflict
from mailcrew.web.requests import Body
from mailcrew.web.team import Team
from mailcrew.web.wizard import Created

_NAME = re.compile(r"\w[\w.-]{0,59}")
_NOT_SHARED = (("workspace", "path"), ("logging", "path"), ("agent", "manifestFile"))


class NewAgent(Body):
    role: str
    like: str
    """The agent on this machine whose config is copied."""
    hostname: str = ""
    """Default: that agent's."""


def add(team: Team, wanted: NewAgent) -> Created:
    """Starts nothing. Raises `MailcrewError`."""
    with editable.saving:
        like = team.agent(wanted.like)
        role, hostname = wanted.role.strip(), wanted.hostname.strip() or like.config.agent.hostname
        path = _place(team, like, hostname, role)
        known = list(editable.editables(team).values())
        source = next(file for file in known if file.path.resolve() == like.path.resolve())
        saved = editable.read(source)
        text = _copied(hiding.hide(saved.text), like, hostname, role)
        name = f"{path.parent.name}/{path.name}"
        new = Editable(Listed(id="new", kind="config", name=name, used_by=[]), path)
        findings = drafts.examine(new, saved, text).findings
        stop_at_errors(findings)
        # It may hold the same secrets, so it is as private as the file that it copies.
        durable.write(path, hiding.restore(text, saved.text), source.path.stat().st_mode & 0o777)
        address = agent_id(hostname, role)
        if like.roster and all(member.address != address for member in like.roster.agents):
            rosters = (file for file in known if file.listed.kind == "roster")
            _enrol(next(file for file in rosters if wanted.like in file.listed.used_by), hostname, role)
    return masked(Created(agents=[address], findings=findings))


def _place(team: Team, like: Settings, hostname: str, role: str) -> Path:
    if not team.has_room():
        raise Refused("This agent's folder is not part of a team's. `agent team init` lays one out.")
    workspace = like.config.workspace
    if not Path(os.path.normpath(workspace.project)).is_relative_to(workspace.path):
        raise Refused(f"A copy would also work in {workspace.project}. Copy another agent's settings.")
    for name in (role, hostname):
        if not _NAME.fullmatch(name):
            raise Refused(
                f"{line(name)!r} cannot name a role or a host. Use letters, digits, '.', '_' and '-'."
            )
    address = agent_id(hostname, role)
    if any(agent.config.agent_id == address for agent in team.agents()):
        raise Conflict(f"There is an agent {address} already. Give the new one another host name.")
    for name in (role, address):
        if not os.path.lexists(folder := like.path.parent.parent / name):
            return folder / "config.json"
    raise Conflict(f"{folder} exists already. Give the new agent another host name.")


def _copied(text: str, like: Settings, hostname: str, role: str) -> str:
    config, home = like.config, like.path.parent
    agent = config.agent
    values: dict[tuple[str, ...], object] = {("agent", "hostname"): hostname, ("agent", "role"): role}
    values["workspace", "inheritVenv"] = False
    beside = agent.role_definitions_file.parent if agent.role_definitions_file else home
    instructions = agent.custom_instructions_file or beside / "custom_instructions.json"
    shared = {
        ("agent", "workflowFile"): agent.workflow_file,
        ("agent", "roleDefinitionsFile"): agent.role_definitions_file or home / "roles.json",
        ("agent", "customRolesFile"): agent.custom_roles_file,
        ("agent", "customInstructionsFile"): instructions,
        ("mailbox", "repoPath"): config.mailbox.repo_path,
        ("mailbox", "teamRosterFile"): config.mailbox.team_roster_file,
        ("quota", "presetsFile"): config.quota.presets_file,
        ("llm", "script"): config.llm.script,
        ("workspace", "projectRepo"): config.workspace.project_repo,
    }
    # The copy lies beside the original, so only paths into the original's own folder change their meaning.
    for keys, named in shared.items():
        if named and Path(named).is_relative_to(home) and Path(named).exists():
            values[keys] = os.path.relpath(named, home.with_name(f"{home.name}-copy"))
    if config.communication.a2a:
        values["communication", "a2a", "serverPort"] = 0
    if config.metrics:
        values["metrics", "port"] = 0
    for own in _NOT_SHARED:
        text = apply(text, Edit(op="remove", path=list(own)))
    for place, value in values.items():
        text = jsonc.set_value(text, place, value)
    return text


def _enrol(roster: Editable, hostname: str, role: str) -> None:
    saved = editable.read(roster)
    place = len(jsonc.loads(saved.text)["agents"])
    entry = Edit(op="set", path=["agents", place], value={"hostname": hostname, "role": role})
    editable.write(roster, saved, apply(saved.text, entry))
