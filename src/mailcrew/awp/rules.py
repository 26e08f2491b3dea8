"""The Agent Workflow Protocol's rules, R1 to R32. The package's Python is parsed, and never run."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from mailcrew.records.finding import Finding

if TYPE_CHECKING:
    from mailcrew.awp.package import Package

RULES: dict[str, str] = {
    "R1": "`workflow.name` is the folder's name. A numeric prefix, or `-` against `_`, is only a warning.",
    "R2": "An agent's id has only lower-case letters, digits and underscores.",
    "R3": "`agent.py` has a class `Agent` derived from `AWPAgent`. A breach is a warning.",
    "R4": "The `name` property of `Agent` returns the agent's id. A breach is a warning.",
    "R5": "Each agent of the graph has its folder.",
    "R6": "An agent's folder has `agent.awp.yaml` and `agent.py`.",
    "R7": "An agent has `workflow/instructions/SYSTEM_PROMPT.md`.",
    "R8": "An agent has `workflow/prompt/00_INTRO.md`.",
    "R9": "An agent has `workflow/output_schema/output_schema.json`.",
    "R10": "An agent has `workflow/output_schema_desc/output_schema_desc.json`.",
    "R11": "`depends_on` names only agents of this graph.",
    "R12": "The graph has no cycle.",
    "R13": "Each `share_output` field is a property of the agent's output schema.",
    "R14": "Each allowed tool or pattern matches a standard tool, or one declared in `mcp/` or `tools/`.",
    "R15": "With tools switched off, `allowed` is empty or absent.",
    "R16": "`execution.mode` is `sequential`, `parallel` or `conditional`.",
    "R17": "The output schema requires `confidence`, a number with minimum 0 and maximum 1.",
    "R18": "The output schema declares draft-07, is valid under it, and has an object at its root.",
    "R19": "Code mode has tools enabled.",
    "R20": "Code mode has a `sandbox.type` other than `none`.",
    "R21": "`codemode.language` is `typescript`, `python` or `javascript`.",
    "R22": "`sdk_surface.mode: explicit` has something in `include`.",
    "R23": "Each `sdk_surface.exclude` entry matches an allowed tool.",
    "R24": "`sandbox.type: isolate` defines `sandbox.network.enabled`.",
    "R25": "Created tools use a namespace in `dynamic_tools.allowed_namespaces` that is not reserved.",
    "R26": "`tool_creation` has both `codemode.enabled` and `dynamic_tools.enabled`.",
    "R27": "Each metric of an enabled evaluation has a known `kind`.",
    "R28": "The evaluation's `thresholds` lie between 0 and 1, with `accept >= retry >= fail`.",
    "R29": "No metric's weight is negative, and one is above 0.",
    "R30": "`step_scores.hooks` and `retry_policy.actions` use known names.",
    "R31": "A delegation budget has `max_depth`, an integer from 0.",
    "R32": "`max_depth` is at most 10. Above 5 is a warning.",
}


def check_package(folder: Path) -> list[Finding]:
    return examine(folder)[1]


def examine(root: Path) -> tuple["Package | None", list[Finding]]:
    """The package as far as it can be read, and the findings in the order of files and lines."""
    # Imported here so that a command which only explains a rule loads no YAML parser.
    from mailcrew.awp.agent_rules import check_agent
    from mailcrew.awp.manifest_rules import check_manifest
    from mailcrew.awp.package import read_package
    from mailcrew.awp.source import Folder

    folder = Folder(root)
    if package := read_package(folder):
        check_manifest(package)
        agents = {agent.folder: (name, agent) for name, agent in reversed(package.agents.items())}
        if manager := package.manager:
            agents.setdefault(manager.folder, (Path(manager.folder).name, manager))
        for name, agent in agents.values():
            check_agent(package, name, agent)
    return package, sorted(folder.findings, key=_place)


def _place(finding: Finding) -> tuple[str, int, int]:
    return finding.file, finding.line or 0, int(re.sub(r"\D", "", finding.code))
