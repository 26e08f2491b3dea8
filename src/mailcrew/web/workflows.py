"""Lists the shipped workflows, copies one for the team, and makes the team's agents follow one."""

import os
import re
from functools import cache

from mailcrew.diagram import formats
from mailcrew.records.base import Record
from mailcrew.records.errors import Refused
from mailcrew.records.finding import Finding
from mailcrew.settings import jsonc
from mailcrew.settings.document import stop_at_errors
from mailcrew.settings.workflows import load_workflow, shipped_workflows
from mailcrew.system import durable
from mailcrew.text import line
from mailcrew.web import drafts, editable, hiding
from mailcrew.web.editable import Editable
from mailcrew.web.errors import Conflict, NotFound
from mailcrew.web.markup import Element, drawing
from mailcrew.web.team import Team

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")


class Template(Record):
    id: str
    name: str
    description: str
    roles: list[str]
    needs_repository: bool
    needs_tests: bool
    diagram: Element


@cache
def templates() -> dict[str, Template]:
    found = {}
    for name, path in shipped_workflows().items():
        flow = load_workflow(path)
        commands = [each.command for state in flow.working_states.values() for each in state.commands]
        found[name] = Template(
            id=name,
            name=flow.name,
            description=flow.description,
            roles=flow.working_roles,
            needs_repository=flow.uses() or any("git push" in command for command in commands),
            needs_tests=flow.uses("verify") or any("{{testCommand}}" in command for command in commands),
            diagram=drawing(formats.svg(flow)),
        )
    return found


def template(name: str) -> Template:
    if name not in templates():
        raise NotFound(f"There is no shipped workflow {line(name)!r}. Choose from: {', '.join(templates())}.")
    return templates()[name]


def create(team: Team, name: str, start_from: str) -> Editable:
    if not _NAME.fullmatch(name):
        raise Refused("Name it with up to 60 letters, digits, '-' and '_'.")
    text = shipped_workflows()[template(start_from).id].read_text()
    path = team.folder.resolve() / f"{name}{editable.SUFFIX}"
    with editable.saving:
        if os.path.lexists(path):
            raise Conflict(f"{path.name} exists already. Choose another name.")
        durable.write(path, jsonc.set_value(jsonc.set_value(text, ["id"], name), ["name"], name))
    return next(file for file in editable.editables(team).values() if file.path == path)


def adopt(team: Team, workflow: Editable) -> list[Finding]:
    """Name it in every config on this machine, or in none if one would be invalid. Returns the warnings."""
    if workflow.listed.kind != "workflow":
        raise Refused(f"{workflow.listed.name} is not a workflow.")
    changes, findings = [], []
    with editable.saving:
        for file in (file for file in editable.editables(team).values() if file.listed.kind == "config"):
            saved, relative = editable.read(file), os.path.relpath(workflow.path, file.path.parent)
            text = jsonc.set_value(hiding.hide(saved.text), ["agent", "workflowFile"], relative)
            changes.append((file, saved, hiding.restore(text, saved.text)))
            findings += drafts.examine(file, saved, text).findings
        findings = list({finding.problem: finding for finding in findings}.values())
        stop_at_errors(findings)
        for change in changes:
            editable.write(*change)
    return findings
