"""The rules about one agent's files."""

import re

from mailcrew.awp import python
from mailcrew.awp.manifest_rules import check_choice, check_id
from mailcrew.awp.package import AgentFolder, Package
from mailcrew.awp.shapes import AgentFile
from mailcrew.awp.source import Source
from mailcrew.records.errors import Refused
from mailcrew.settings.document import quoted
from mailcrew.workflow.verdicts import contracts

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_CODE_MODE = ("capabilities", "codemode")
_LANGUAGES = ("typescript", "python", "javascript")
_RESERVED = (
    "web", "http", "file", "shell", "agent", "memory", "arithmetic", "numpy", "matplot", "pandas", "doc",
    "sklearn",
)  # fmt: skip


def check_agent(package: Package, name: str, agent: AgentFolder) -> None:
    if file := agent.file:
        if file.identity.id is not None:
            name = file.identity.id
            check_id(agent.file_source, ("identity", "id"), name)
        _tools(package, file, agent.file_source)
        _code_mode(package, file, agent.file_source)
        _tool_creation(package, file, agent.file_source)
    _program(name, agent)
    _schema(agent)


def _program(name: str, agent: AgentFolder) -> None:
    if agent.code is None:
        return
    if not (lineage := python.agent_class(agent.code)):
        agent.code_source.report(
            "R3", 1, "There is no class Agent derived from AWPAgent.", "Add one.", "warning"
        )
        return
    returned, at = python.agent_name(agent.code, lineage)
    if returned != name:
        problem = f"The name property of Agent does not return {quoted(name)}."
        agent.code_source.report("R4", at, problem, "Return the agent's id.", "warning")


def _schema(agent: AgentFolder) -> None:
    if (schema := agent.schema) is None:
        return
    report = agent.schema_source.report
    if not re.fullmatch(r"https?://json-schema\.org/draft-07/schema#?", str(schema.get("$schema"))):
        report("R18", ("$schema",), "The schema does not declare draft-07.", f'Set it to "{_DRAFT_7}".')
    if schema.get("type") != "object":
        report("R18", ("type",), "The schema's root is not an object.", 'Set it to "object".')
    try:
        contracts.check(contract(agent))
    except Refused as error:
        report("R18", (), str(error))

    required, confidence = schema.get("required"), agent.fields.get("confidence")
    if not isinstance(required, list) or "confidence" not in required:
        report("R17", ("required",), "The schema does not require confidence.", "Add it to required.")
    declared = confidence if isinstance(confidence, dict) else {}
    if [declared.get(key) for key in ("type", "minimum", "maximum")] != ["number", 0, 1]:
        fix = 'Declare it as {"type": "number", "minimum": 0, "maximum": 1}.'
        report("R17", ("properties", "confidence"), "confidence is not a number from 0 to 1.", fix)


def contract(agent: AgentFolder) -> dict[str, object]:
    """The output schema, with draft-07 spelled as validators know it."""
    return (agent.schema or {}) | {"$schema": _DRAFT_7}


def _tools(package: Package, file: AgentFile, source: Source) -> None:
    for at, tools in ((("capabilities", "tools"), file.capabilities.tools), (("tools",), file.tools)):
        if tools is None:
            continue
        for index, name in enumerate(tools.allowed):
            if not package.matching(name):
                fix = "Correct it, or declare it with @app.tool in mcp/ or tools/."
                source.report("R14", (*at, "allowed", index), f"No tool matches {quoted(name)}.", fix)
        if tools.allowed and not tools.on:
            problem = "Tools are switched off, but some are allowed."
            source.report("R15", (*at, "allowed"), problem, "Switch them on, or empty the list.")


def granted(package: Package, file: AgentFile) -> set[str]:
    """With tools on, an empty list allows them all."""
    patterns = (file.toolset.allowed or ["*"]) if file.toolset.on else []
    return {tool for pattern in patterns for tool in package.matching(pattern)}


def _code_mode(package: Package, file: AgentFile, source: Source) -> None:
    mode, sandbox = file.capabilities.codemode, file.capabilities.sandbox
    if mode.enabled and not file.toolset.on:
        source.report("R19", (*_CODE_MODE, "enabled"), "Code mode needs tools.", "Set tools.enabled to true.")
    if mode.enabled and sandbox.type in (None, "", "none"):
        at = ("capabilities", "sandbox", "type") if sandbox.type else (*_CODE_MODE, "enabled")
        source.report("R20", at, "Code mode needs a sandbox.", "Set sandbox.type, and not to none.")
    check_choice(source, "R21", (*_CODE_MODE, "language"), mode.language, _LANGUAGES)
    surface = (*_CODE_MODE, "sdk_surface")
    if mode.sdk_surface.mode == "explicit" and not mode.sdk_surface.include:
        source.report(
            "R22", (*surface, "mode"), "An explicit surface includes nothing.", "List tools in include."
        )
    allowed = granted(package, file)
    for index, name in enumerate(mode.sdk_surface.exclude):
        if allowed.isdisjoint(package.matching(name)):
            source.report(
                "R23", (*surface, "exclude", index), f"No allowed tool matches {quoted(name)}.", "Remove it."
            )
    if sandbox.type == "isolate" and sandbox.network.enabled is None:
        problem = "An isolate does not say whether it has a network."
        source.report("R24", ("capabilities", "sandbox", "type"), problem, "Set sandbox.network.enabled.")


def _tool_creation(package: Package, file: AgentFile, source: Source) -> None:
    mode, dynamic = file.capabilities.codemode, package.manifest.dynamic_tools
    if not mode.tool_creation:
        return
    name, at = mode.tool_creation_namespace, (*_CODE_MODE, "tool_creation_namespace")
    if name in _RESERVED:
        source.report("R25", at, f"The namespace {quoted(name)} is reserved.", "Choose another.")
    elif name not in (namespace.name for namespace in dynamic.allowed_namespaces):
        fix = "Add it to dynamic_tools.allowed_namespaces in workflow.awp.yaml."
        source.report("R25", at, f"The namespace {quoted(name)} is not allowed.", fix)
    for key, enabled in (("codemode.enabled", mode.enabled), ("dynamic_tools.enabled", dynamic.enabled)):
        if not enabled:
            source.report(
                "R26", (*_CODE_MODE, "tool_creation"), f"Tool creation needs {key}.", "Set it to true."
            )
