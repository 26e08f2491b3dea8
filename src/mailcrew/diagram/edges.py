"""A workflow's transitions as the edges of a graph."""

from typing import Literal, NamedTuple

from mailcrew.records.workflow import Workflow


class Edge(NamedTuple):
    source: str
    target: str
    kind: Literal["success", "when", "failure"]
    condition: str = ""


def edges(flow: Workflow) -> dict[str, list[Edge]]:
    """The transitions as written, by state, successes first. A terminal state has none."""
    terminals = set(flow.terminal_states)
    found: dict[str, list[Edge]] = {}
    for name, state in flow.states.items():
        moves = state.transitions
        written = [
            *([Edge(name, moves.on_success, "success")] if moves.on_success else []),
            *(Edge(name, branch.to, "when", branch.condition) for branch in moves.when),
            *([Edge(name, moves.on_failure, "failure")] if moves.on_failure else []),
        ]
        found[name] = [edge for edge in written if edge.target in flow.states and name not in terminals]
    return found
