from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from mailcrew.diagram.formats import mermaid, svg
from mailcrew.diagram.layout import arrange
from mailcrew.records.workflow import Workflow
from tests.support.authoring import state, workflow

HOSTILE = '"]</text><script>alert(1)</script>\x07&'


def flow(changes=None):
    return Workflow.model_validate(workflow(changes))


def groups(drawing, mark):
    found = (group for group in ElementTree.fromstring(drawing) if mark in group.get("class", "").split())
    return [group[0].text for group in found]


def test_mermaid_has_every_state_and_transition():
    assert mermaid(flow({"BUILD.transitions.when": [{"if": "state.n > 1", "to": "DONE"}]})).splitlines() == [
        "flowchart TD",
        "    start(( )) --> s0",
        '    s0["BUILD<br/>developer"]',
        '    s1["CHECK<br/>developer"]',
        '    s2(["DONE"])',
        '    s3(["ESCALATED"])',
        '    s0 -->|"success"| s1',
        '    s0 -->|"if state.n #62; 1"| s2',
        '    s0 -.->|"failure"| s3',
        '    s1 -->|"success"| s2',
        '    s1 -.->|"failure"| s3',
    ]


def test_the_path_of_a_task_is_marked():
    drawing = svg(flow(), ["BUILD", "CHECK"], "CHECK")
    assert groups(drawing, "visited") == ["BUILD", "CHECK"]
    assert groups(drawing, "current") == ["CHECK"]
    assert groups(drawing, "taken") == ["BUILD to CHECK: success"]


def test_text_stays_text_and_nothing_needs_a_style_or_a_script():
    branch = [{"if": HOSTILE, "to": "DONE"}]
    hostile = flow(
        {"name": HOSTILE, f"X{HOSTILE}": state("DONE", role=HOSTILE), "BUILD.transitions.when": branch}
    )
    elements = list(ElementTree.fromstring(svg(hostile)).iter())
    assert {element.tag.partition("}")[2] for element in elements} == {
        "svg",
        "title",
        "g",
        "path",
        "rect",
        "text",
        "circle",
    }
    assert not any("style" in element.attrib for element in elements)
    assert "<script" not in mermaid(hostile)


names = st.sampled_from(["BUILD", "CHECK", "A", "B", "C", "DONE", "ESCALATED"])


@given(st.lists(st.tuples(st.none() | names, st.none() | names), min_size=5, max_size=5), names)
def test_no_state_overlaps_another_or_lies_on_an_edge(moves, initial):
    states = {name: state(*pair) for name, pair in zip(["BUILD", "CHECK", "A", "B", "C"], moves, strict=True)}
    drawn = flow(states | {"initialState": initial})
    grid = arrange(drawn)
    cells = {(grid.row[name], grid.column[name]) for name in drawn.states}
    assert len(cells) == len(drawn.states)
    for edge in grid.edges:
        top, bottom = sorted((grid.row[edge.source], grid.row[edge.target]))
        assert top < bottom or edge.source == edge.target
        assert not any((row, grid.lane[edge]) in cells for row in range(top + 1, bottom))
    assert len(groups(svg(drawn), "edge")) == sum(target is not None for pair in moves for target in pair)


def test_a_state_shows_its_built_in_steps_and_its_review():
    steps = {"BUILD.onEntryCommands": [{"uses": "checkout"}, {"command": "true"}], "BUILD.review": True}
    flow = Workflow.model_validate(workflow(steps | {"BUILD.onExitCommands": [{"uses": "merge"}]}))
    assert all("checkout, review, merge" in drawing for drawing in (mermaid(flow), svg(flow)))
