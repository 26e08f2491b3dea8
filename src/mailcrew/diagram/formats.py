"""Draw a workflow as Mermaid or SVG.

The SVG has classes and presentation attributes only, and its text takes the page's colour, so it can be
embedded under a strict content security policy in a light or a dark page.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from unicodedata import east_asian_width

from mailcrew.diagram.edges import Edge, edges
from mailcrew.diagram.layout import arrange
from mailcrew.records.workflow import State, Workflow
from mailcrew.text import line

_GREEN, _RED, _BLUE, _GREY = "#2f9e5b", "#e0524d", "#3d8bf2", "#8a919c"
_STROKES = {"success": (_GREEN, "none"), "failure": (_RED, "6 4"), "when": (_BLUE, "2 3")}
_HEIGHT, _ROW_GAP, _COLUMN_GAP, _LANE, _MARGIN, _ARROW = 48, 52, 44, 22, 16, 8
_LETTER = 8.6
_LEGEND_ENTRY, _CONDITION = 96, 130
_FADED = 0.6


def mermaid(flow: Workflow) -> str:
    ids = {name: f"s{index}" for index, name in enumerate(flow.states)}
    terminals = set(flow.terminal_states)
    lines = ["flowchart TD", f"    start(( )) --> {ids[flow.initial_state]}"]
    for name, state in flow.states.items():
        if name in terminals:
            lines.append(f'    {ids[name]}(["{_entities(name)}"])')
        else:
            label = "<br/>".join(map(_entities, [name, state.role, *filter(None, [_steps(state)])]))
            lines.append(f'    {ids[name]}["{label}"]')
    for out in edges(flow).values():
        for edge in out:
            arrow = "-.->" if edge.kind == "failure" else "-->"
            label = _entities(f"if {edge.condition}") if edge.kind == "when" else edge.kind
            lines.append(f'    {ids[edge.source]} {arrow}|"{label}"| {ids[edge.target]}')
    return "\n".join(lines) + "\n"


def _steps(state: State) -> str:
    """Its built-in steps and its review, in their order."""
    before, after = (
        [each.uses for each in part] for part in (state.on_entry_commands, state.on_exit_commands)
    )
    return ", ".join(filter(None, [*before, "review" * state.review, *after]))


def _entities(text: str) -> str:
    return re.sub(r"[^\w .,=-]", lambda match: f"#{ord(match[0])};", line(text, 80)) or " "


def svg(flow: Workflow, path: Sequence[str] = (), current: str | None = None) -> str:
    """`path` is the states that a task has been in, in order; the rest of the picture then fades."""
    canvas = _Canvas(flow, path, current)
    arrows, boxes = map(canvas.edge, canvas.grid.edges), map(canvas.state, flow.states)
    parts = [*arrows, canvas.start(), *boxes, canvas.legend()]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="workflow" role="img" width="{canvas.width:g}"'
        f' height="{canvas.height}" viewBox="0 0 {canvas.width:g} {canvas.height}" fill="currentColor"'
        f' font-family="system-ui, sans-serif"><title>{_text(flow.name or flow.id, 200)}</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _text(text: str, limit: int) -> str:
    return escape("".join(letter if letter.isprintable() else "\ufffd" for letter in line(text, limit)))


def _span(text: str) -> float:
    return _LETTER * sum(1.7 if east_asian_width(letter) in "WF" else 1 for letter in line(text, 32))


class _Canvas:
    """The grid in pixels."""

    def __init__(self, flow: Workflow, path: Sequence[str], current: str | None) -> None:
        self.flow, self.current, self.terminals = flow, current, set(flow.terminal_states)
        self.taken, self.visited = set(pairwise(path)), {*path, current} if path else set()
        self.grid = grid = arrange(flow)
        widest = max(max(_span(name), 0.75 * _span(state.role)) for name, state in flow.states.items())
        self.box = 2 * round(max(120, widest + 32) / 2)
        with_states = set(grid.column.values())
        self.x: dict[int, float] = {}
        right = _MARGIN
        for column in sorted(with_states | set(grid.lane.values())):
            width = self.box + _COLUMN_GAP if column in with_states else _LANE
            self.x[column] = right + width / 2
            right += width
        self.kinds = [kind for kind in _STROKES if any(edge.kind == kind for edge in grid.edges)]
        right += _CONDITION * ("when" in self.kinds)
        self.width = max(right, _LEGEND_ENTRY * len(self.kinds) + _COLUMN_GAP) + _MARGIN
        self.height = self._top(max(grid.row.values())) + _HEIGHT + 48
        self.ports = self._ports()

    def _top(self, row: int) -> int:
        return 44 + row * (_HEIGHT + _ROW_GAP)

    def _centre(self, name: str) -> float:
        return self.x[self.grid.column[name]]

    def _ports(self) -> dict[tuple[Edge, str], float]:
        """The x at which each edge meets a state, sorted by direction so that edges do not cross there."""
        grid = self.grid
        sides: dict[tuple[str, bool], dict[tuple[float, int, str], list[Edge]]] = defaultdict(dict)
        for edge in grid.edges:
            for name, other in ((edge.source, edge.target), (edge.target, edge.source)):
                if name != other:
                    heading = self.x[grid.lane[edge]] if edge in grid.lane else self._centre(other)
                    side = sides[name, grid.row[other] < grid.row[name]]
                    side.setdefault((heading, self.kinds.index(edge.kind), edge.target), []).append(edge)
        ports: dict[tuple[Edge, str], float] = {}
        for (name, above), side in sides.items():
            centre, keys = self._centre(name), sorted(side)
            # The first edge that runs straight keeps the middle, unless the start arrow has it.
            middle = sum(key[0] < centre for key in keys)
            straight = middle < len(keys) and keys[middle][0] == centre
            free = not straight or (above and name == self.flow.initial_state)
            slots = [index - middle + (free and index >= middle) for index in range(len(keys))]
            step = min(22, (self.box / 2 - 24) / max(1, *map(abs, slots)))
            for key, slot in zip(keys, slots, strict=True):
                ports |= {(edge, name): round(centre + slot * step, 1) for edge in side[key]}
        return ports

    def edge(self, edge: Edge) -> str:
        taken = (edge.source, edge.target) in self.taken
        colour, dashes = _STROKES[edge.kind]
        course, head, (x, y) = self._loop(edge) if edge.source == edge.target else self._course(edge)
        label = f'<text x="{x:g}" y="{y:g}" font-size="11" fill="{colour}">{_text(edge.condition, 26)}</text>'
        title = f"{edge.source} to {edge.target}: {edge.condition or edge.kind}"
        opacity = _FADED if self.visited and not taken else 1
        return (
            f'<g class="edge {edge.kind}{" taken" * taken}" opacity="{opacity}">'
            f'<title>{_text(title, 300)}</title><path d="{course}" fill="none" stroke="{colour}"'
            f' stroke-width="{2.5 if taken else 1.5}" stroke-dasharray="{dashes}"/>'
            f'<path class="head" d="{head}" fill="{colour}"/>{label if edge.condition else ""}</g>'
        )

    def _loop(self, edge: Edge) -> tuple[str, str, tuple[float, float]]:
        side = 1 if edge.kind == "failure" else -1
        x, y = self._centre(edge.source) + side * self.box / 2, self._top(self.grid.row[edge.source])
        course = f"M{x:g} {y + 34}h{side * 10}a10 10 0 0 {int(side < 0)} 0 -20h{side * -2}"
        return course, f"M{x:g} {y + 14}l{side * _ARROW} -4v8z", (x, y - 5)

    def _course(self, edge: Edge) -> tuple[str, str, tuple[float, float]]:
        source, target = self.grid.row[edge.source], self.grid.row[edge.target]
        down = 1 if target > source else -1
        x0, y0 = self.ports[edge, edge.source], self._top(source) + _HEIGHT * (down > 0)
        x1, tip = self.ports[edge, edge.target], self._top(target) + _HEIGHT * (down < 0)
        y1 = tip - down * _ARROW
        if edge in self.grid.lane:
            lane, enter, leave = self.x[self.grid.lane[edge]], y0 + down * _ROW_GAP, tip - down * _ROW_GAP
            course = f"{_bend(x0, y0, lane, enter)}V{leave}{_bend(lane, leave, x1, tip, y1)}"
        else:
            course = _bend(x0, y0, x1, tip, y1)
        head = f"M{x1:g} {tip}l-4 {-down * _ARROW}h8z"
        return f"M{x0:g} {y0}{course}", head, (x0 + 44, y0 + (11 if down > 0 else -4))

    def start(self) -> str:
        x, y = self._centre(self.flow.initial_state), self._top(0)
        return (
            f'<g class="start" fill="{_GREY}"><circle cx="{x:g}" cy="{y - 28}" r="5"/>'
            f'<path d="M{x - 0.75:g} {y - 28}v20h-3.25l4 8l4 -8h-3.25v-20z"/></g>'
        )

    def state(self, name: str) -> str:
        terminal, visited, current = name in self.terminals, name in self.visited, name == self.current
        state, x, y = self.flow.states[name], self._centre(name), self._top(self.grid.row[name])
        failing = name in self.flow.failing_terminals
        marks = {"terminal": terminal, "failing": failing, "visited": visited, "current": current}
        colour = _RED if failing else _GREEN if terminal and name == "DONE" else _BLUE if current else _GREY
        classes = " ".join(["state", *(mark for mark in marks if marks[mark])])
        steps = f" ({_steps(state)})" if _steps(state) else ""
        opacity = _FADED if self.visited and not visited else 1
        role = f'<text class="role" x="{x:g}" y="{y + 37}" font-size="11" opacity="0.7">'
        return (
            f'<g class="{classes}" text-anchor="middle" opacity="{opacity}">'
            f"<title>{_text(state.description or name, 300)}{steps}</title>"
            f'<rect x="{x - self.box / 2:g}" y="{y}" width="{self.box}" height="{_HEIGHT}"'
            f' rx="{_HEIGHT // 2 if terminal else 8}" fill="{colour}" stroke="{colour}"'
            f' fill-opacity="{0.25 if current else 0.1}" stroke-width="{3 if current else 1.25}"/>'
            f'<text class="name" x="{x:g}" y="{y + (29 if terminal else 21)}" font-size="12"'
            f' font-weight="600">{_text(name, 32)}</text>'
            + ("</g>" if terminal else f"{role}{_text(state.role, 32)}</text></g>")
        )

    def legend(self) -> str:
        entries = []
        for index, kind in enumerate(self.kinds):
            x, y = _MARGIN + _COLUMN_GAP // 2 + index * _LEGEND_ENTRY, self.height - _MARGIN
            colour, dashes = _STROKES[kind]
            entries.append(
                f'<path d="M{x} {y}h24" stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}"/>'
                f'<text x="{x + 30}" y="{y + 4}" opacity="0.7">{kind}</text>'
            )
        return f'<g class="legend" font-size="11">{"".join(entries)}</g>'


def _bend(x0: float, y0: float, x1: float, y1: float, short: float | None = None) -> str:
    """A curve. With `short` it ends early, at the arrowhead, but stays parallel to the opposite edge."""
    middle = (y0 + y1) / 2
    return f"C{x0:g} {middle:g} {x1:g} {middle:g} {x1:g} {short or y1:g}"
