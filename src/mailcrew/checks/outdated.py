"""Recognises a copy of a shipped workflow from before the built-in git steps, also one that was edited."""

from mailcrew.records.change import CANDIDATE
from mailcrew.records.workflow import Workflow
from mailcrew.settings.document import Document, quoted
from mailcrew.settings.rules import Rule
from mailcrew.settings.workflows import load_workflow, shipped_workflows

# Pieces of the shell with which each of those workflows drove git.
_OLD_SHELL = ("task/{{taskId}}", "{{awaitRemote}}", "git remote set-head origin", "Nothing new to commit.")


def check_outdated(document: Document, flow: Workflow) -> None:
    commands = [command for state in flow.states.values() for command in state.commands]
    signs = sum(any(piece in each.command for each in commands) for piece in _OLD_SHELL)
    signs += any(each.capture_as == CANDIDATE for each in commands)
    if signs < 2 or flow.uses():
        return
    paths = shipped_workflows()
    current = {name: new for name, path in paths.items() if (new := load_workflow(path)).uses()}
    likeness = {name: (new.id == flow.id) + _shared_names(flow, new) for name, new in current.items()}
    name = max(likeness, key=likeness.__getitem__, default=None)
    # Two signs can be chance, unless the id or the states say so too.
    if name and (signs > 2 or likeness[name] > 0.6):
        problem = (
            f"This is a copy of an earlier {quoted(name)}, which drives git with shell commands. It still "
            "runs, but only the new one tests each commit in a clean checkout and runs setupCommand."
        )
        fix = f"When no task is under way, copy {paths[name]} over it, and carry over your own changes."
        document.report(Rule.OUTDATED_COPY, (), problem, fix)


def _shared_names(one: Workflow, other: Workflow) -> float:
    """The share of their states and roles that both have."""
    first, second = ({*flow.states, *(state.role for state in flow.states.values())} for flow in (one, other))
    return len(first & second) / len(first | second)
