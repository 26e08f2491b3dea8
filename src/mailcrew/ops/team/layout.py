"""Writes a team's folder. Everything is checked before anything is written, and no file is replaced.

team/<name>.workflow.json  custom_instructions.json  shared-mailbox/  <role>/config.json
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mailcrew.checks.config import check_config, check_config_text
from mailcrew.checks.workflow import check_workflow
from mailcrew.records.errors import Invalid, Refused
from mailcrew.records.finding import Finding
from mailcrew.records.manifest import Manifest
from mailcrew.records.stop import Stop
from mailcrew.records.team import agent_id
from mailcrew.records.workflow import Workflow
from mailcrew.settings.document import Document, has_errors, valid_or_raise
from mailcrew.settings.rules import Rule
from mailcrew.settings.workflows import load_workflow, manifest_beside, read_manifest
from mailcrew.system import durable
from mailcrew.system.checkout import Checkout
from mailcrew.system.git import GitError, git
from mailcrew.system.resources import shipped
from mailcrew.workflow.text import line

_SUFFIX = ".workflow.json"
_MAILBOX = "shared-mailbox"
_INSTRUCTIONS = "custom_instructions.json"
_NAME = re.compile(r"\w[\w.-]{0,59}")
_SYNC_MS = 5000


@dataclass(frozen=True, kw_only=True)
class Plan:
    workflow: str
    """A shipped workflow's name, or a file."""
    repo: str | None = None
    folder: Path = Path("team")
    name: str = "team"
    """Every agent's hostname, so that the same plan gives the same addresses on each machine."""
    mailbox_remote: str | None = None
    llm: Mapping[str, object] = field(default_factory=dict)
    """The configs' `llm` block."""
    test_command: str | None = None
    build_command: str | None = None
    lint_command: str | None = None
    manifest: Path | None = None


@dataclass
class Layout:
    folder: Path
    configs: dict[str, Path]
    """By role."""
    lead: str
    """The role that takes tasks, dispatches the manifest and gets the reports."""
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """What `validate-config` says about the result."""


def shipped_workflows() -> dict[str, Path]:
    return {
        path.name.removesuffix(_SUFFIX): path for path in sorted(shipped("workflows").glob(f"*{_SUFFIX}"))
    }


def init(plan: Plan) -> Layout:
    """Raises `MailcrewError`. Running it again adds only what is missing."""
    source = _source(plan.workflow)
    flow, folder = load_workflow(source), Path(os.path.realpath(plan.folder))
    _stop_at_errors(check_workflow(source))
    roles = _roles(plan, flow)
    layout = Layout(folder, {role: folder / role / "config.json" for role in roles}, roles[0])
    manifest = _manifest(plan, source, flow)
    copy = folder / f"{source.name.removesuffix('.json').removesuffix('.workflow')}{_SUFFIX}"
    files = {copy: source.read_bytes(), folder / _INSTRUCTIONS: _json({"buildSystem": _commands(plan, flow)})}
    for role, path in layout.configs.items():
        config = _config(plan, layout, role)
        _stop_at_errors(check_config_text(json.dumps(config), path)[1])
        # The files that these keys name are not there yet, so they could not be part of that check.
        config["agent"] |= {
            "workflowFile": f"../{copy.name}",
            "customInstructionsFile": f"../{_INSTRUCTIONS}",
        }
        if manifest and role == layout.lead:
            config["agent"]["manifestFile"] = os.path.relpath(manifest[0], path.parent)
            if role == "manager":
                config["agent"]["wipLimit"] = manifest[1].wip_limit or 1
        if plan.mailbox_remote:
            config["agent"]["checkIntervalMs"], config["mailbox"]["gitSync"] = _SYNC_MS, True
        files[path] = _json(config)

    _make_mailbox(plan, layout)
    for path, content in files.items():
        _add(layout, path, content)
    found = (finding for path in layout.configs.values() for finding in check_config(path)[1])
    layout.findings = list({finding.problem: finding for finding in found}.values())
    return layout


def _source(workflow: str) -> Path:
    known = shipped_workflows()
    path = known.get(workflow) or Path(workflow)
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        raise Refused(f"There is no workflow {line(workflow)!r}. Name a file, or one of: {', '.join(known)}.")
    return path


def _roles(plan: Plan, flow: Workflow) -> list[str]:
    """The lead comes first: the manager if one has work, else whoever owns the initial state."""
    working = [state.role for name, state in flow.states.items() if name not in flow.terminal_states]
    lead = "manager" if "manager" in working else flow.states[flow.initial_state].role
    roles = list(dict.fromkeys([lead, *working]))
    for name in (plan.name, *roles):
        if not _NAME.fullmatch(name) or name == _MAILBOX:
            raise Refused(
                f"{line(name)!r} cannot name a team or a role. Use letters, digits, '.', '_' and '-'."
            )
    return roles


def _manifest(plan: Plan, source: Path, flow: Workflow) -> tuple[Path, Manifest] | None:
    """It stays where it is, since its specs are found from there."""
    path = plan.manifest or manifest_beside(source)
    if not (plan.manifest or path.exists()):
        return None
    document = Document(path)
    manifest = read_manifest(document)
    if manifest and manifest.workflow_id != flow.id:
        document.report(
            Rule.OTHER_WORKFLOW, ("workflowId",), f"The workflow's id is '{flow.id}'.", "Use that."
        )
    return Path(os.path.realpath(path)), valid_or_raise(manifest, document)


def _commands(plan: Plan, flow: Workflow) -> dict[str, str]:
    given = {"buildCommand": plan.build_command, "testCommand": plan.test_command}
    given["lintCommand"] = plan.lint_command
    commands = {name: command for name, command in given.items() if command and command.strip()}
    if fixed := [name for name in commands if name in flow.global_context]:
        raise Refused(f"The workflow's globalContext sets {fixed[0]}, which would win. Change it there.")
    return commands


def _config(plan: Plan, layout: Layout, role: str) -> dict[str, dict[str, object]]:
    config: dict[str, dict[str, object]] = {
        "agent": {"hostname": plan.name, "role": role, "minWorkItems": 1},
        "mailbox": {"repoPath": f"../{_MAILBOX}"},
        "manager": {"hostname": plan.name, "role": layout.lead},
    }
    if plan.repo:
        config["workspace"] = {"projectRepo": _located(plan.repo)}
    if plan.llm:
        config["llm"] = dict(plan.llm)
    return config


def _make_mailbox(plan: Plan, layout: Layout) -> None:
    clone = layout.folder / _MAILBOX
    if plan.mailbox_remote and not (clone / ".git").exists():
        if clone.exists():
            raise Refused(
                f"{clone} is there already and is no git clone. Move it away, or use another folder."
            )
        Checkout(clone, layout.folder).clone(_located(plan.mailbox_remote), Stop())
        _join_branch(clone)
    roster = clone / "mailbox" / "team.json"
    agents = [{"hostname": plan.name, "role": role} for role in layout.configs]
    new = _add(layout, roster, _json({"team": {"name": plan.name}, "agents": agents}))
    for role in layout.configs:
        for queue in ("priority", "normal", "background"):
            durable.make_folder(clone / "mailbox" / f"to_{agent_id(plan.name, role)}" / queue)
    if new and plan.mailbox_remote:
        identity = ("-c", f"user.name={plan.name}", "-c", "user.email=team@mailcrew.invalid")
        git(clone, "add", "--", str(roster))
        git(clone, *identity, "commit", "-q", "--no-gpg-sign", "-m", "Add the roster", "--", str(roster))
        # At once, so that the next machine finds the branch. Sync tries again, and reports a failure.
        with suppress(GitError):
            git(clone, "push", "-q", "origin", "HEAD", timeout_ms=20_000)


def _join_branch(clone: Path) -> None:
    """If the remote's HEAD names no branch, git makes one up, and machines may not make up the same."""
    if git(clone, "rev-parse", "-q", "--verify", "HEAD", check=False):
        return
    if found := git(clone, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin").split():
        git(clone, "switch", "-q", "--", found[0])


def _located(repo: str) -> str:
    """A path must mean the same from each role's folder."""
    return os.path.realpath(repo) if os.path.exists(repo) else repo  # noqa: PTH110


def _add(layout: Layout, path: Path, content: bytes) -> bool:
    new = not os.path.lexists(path)
    if new:
        durable.write(path, content)
    (layout.written if new else layout.kept).append(path)
    return new


def _json(data: object) -> bytes:
    return f"{json.dumps(data, indent=2)}\n".encode()


def _stop_at_errors(findings: list[Finding]) -> None:
    if has_errors(findings):
        raise Invalid([finding for finding in findings if finding.severity == "error"])
