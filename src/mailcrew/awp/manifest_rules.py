"""The rules about `workflow.awp.yaml`."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from mailcrew.awp.package import GRAPH, LOOP, Package
from mailcrew.awp.source import Source
from mailcrew.records.gates import PARAMETER
from mailcrew.settings.document import quoted
from mailcrew.settings.jsonc import KeyPath
from mailcrew.settings.rules import Rule
from mailcrew.text import line

_MODES = ("sequential", "parallel", "conditional")
_HOOKS = ("worker_result", "generated_tool", "final_answer")
_ACTIONS = ("retry_with_repair", "fail_workflow", "accept_with_warning")


def check_manifest(package: Package) -> None:
    mode = package.manifest.orchestration.execution.mode
    check_choice(package.source, "R16", ("orchestration", "execution", "mode"), mode, _MODES)
    _name(package)
    _graph(package)
    _evaluation(package)
    _budget(package)


def check_choice(source: Source, code: str, path: KeyPath, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        source.report(code, path, f"{quoted(value)} is not known.", f"Use one of: {', '.join(choices)}.")


def check_id(source: Source, path: KeyPath, name: str) -> None:
    if not re.fullmatch(r"[a-z0-9_]+", name):
        fix = "Use only lower-case letters, digits and underscores."
        source.report("R2", path, f"{quoted(name)} is not a valid agent id.", fix)


def _name(package: Package) -> None:
    name, given = package.manifest.workflow.name, package.folder.root.name
    folder = package.folder.real.name if given in ("", "..") else given
    if name not in (folder, package.folder.real.name):
        close = len({re.sub(r"^\d++_", "", each.replace("-", "_")) for each in (name, folder)}) == 1
        problem = f"The name is {quoted(name)}, but the folder is {quoted(folder)}."
        package.source.report(
            "R1", ("workflow", "name"), problem, "Rename one.", "warning" if close else "error"
        )


def _graph(package: Package) -> None:
    source, orchestration = package.source, package.manifest.orchestration
    if not package.delegation and (orchestration.engine != "dag" or not orchestration.graph):
        key = GRAPH if orchestration.engine == "dag" else LOOP
        source.report(Rule.MISSING_KEY.code, key, f"The engine {orchestration.engine} needs this.", "Add it.")
    places: dict[str, int] = {}
    for index, node in enumerate(orchestration.graph):
        if places.setdefault(node.id, index) != index:
            problem = f"The agent {quoted(node.id)} is listed twice."
            source.report(Rule.BAD_VALUE.code, (*GRAPH, index), problem, "Give each its own id.")
    for index, node in enumerate(orchestration.graph):
        check_id(source, (*GRAPH, index, "id"), node.id)
        for position, dependency in enumerate(node.depends_on):
            if dependency.agent not in places:
                problem = f"The graph has no agent {quoted(dependency.agent)}."
                source.report(
                    "R11", (*GRAPH, index, "depends_on", position), problem, "Add it, or correct the name."
                )
        agent = package.agents.get(node.id)
        for position, field in enumerate(node.share_output):
            if agent and agent.schema is not None and field not in agent.fields:
                problem = f"The output schema of {quoted(node.id)} has no property {quoted(field)}."
                source.report("R13", (*GRAPH, index, "share_output", position), problem, "Add it there.")
    try:
        TopologicalSorter({n.id: [d.agent for d in n.depends_on] for n in orchestration.graph}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"These agents wait for each other: {line(' -> '.join(cycle), 300)}."
        source.report("R12", (*GRAPH, places[cycle[0]], "depends_on"), problem, "Remove one dependency.")


def _evaluation(package: Package) -> None:
    source, spec = package.source, package.manifest.observability.evaluation
    at = ("observability", "evaluation")
    if not spec.enabled:
        return
    for index, metric in enumerate(spec.metrics):
        check_choice(source, "R27", (*at, "metrics", index, "kind"), metric.kind, list(PARAMETER))
        if metric.weight < 0:
            source.report(
                "R29", (*at, "metrics", index, "weight"), "The weight is negative.", "Use 0 or more."
            )
    if not any(metric.weight > 0 for metric in spec.metrics):
        source.report("R29", (*at, "metrics"), "No metric has a weight above 0.", "Give one a weight.")
    limits = spec.thresholds
    if not 1 >= limits.accept >= limits.retry >= limits.fail >= 0:
        problem = f"accept is {limits.accept:g}, retry is {limits.retry:g} and fail is {limits.fail:g}."
        source.report("R28", (*at, "thresholds"), problem, "Keep 1 >= accept >= retry >= fail >= 0.")
    for index, hook in enumerate(spec.step_scores.hooks):
        check_choice(source, "R30", (*at, "step_scores", "hooks", index), hook, _HOOKS)
    for key, action in spec.retry_policy.actions.items():
        if key in ("below_retry", "below_fail"):
            check_choice(source, "R30", (*at, "retry_policy", "actions", key), action, _ACTIONS)


def _budget(package: Package) -> None:
    loop, at = package.manifest.orchestration.delegation_loop, (*LOOP, "budget", "max_depth")
    if loop is None or loop.budget is None:
        return
    depth = loop.budget.max_depth
    if type(depth) is not int or depth < 0:
        problem = "The budget has no max_depth." if depth is None else f"{quoted(depth)} is not a depth."
        package.source.report("R31", at, problem, "Give an integer from 0; 0 means no sub-delegation.")
    elif depth > 10:
        package.source.report("R32", at, f"A depth of {depth} is over the limit of 10.", "Lower it.")
    elif depth > 5:
        package.source.report("R32", at, f"A depth of {depth} is rarely needed.", "Use 5 or less.", "warning")
