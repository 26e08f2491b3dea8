"""What a lone agent's planner and coder are given."""

from tests.support.teams import office

__all__ = ["office"]


def test_both_get_the_map_and_a_lone_coder_gets_no_team_tools(office):
    dev = office.hire("a_developer")
    project = f"{dev}/workspace/project"
    office.write(f"{project}/README.md", "# Tides\n\nPredicts high water.\n")
    office.write(f"{project}/src/moon.py", "class Moon:\n    def hidden(self): ...\n\ndef phase(): ...\n")
    (office.root / project / "linked.py").symlink_to(office.write("outside.py", "def private(): ..."))
    office.start(dev)
    for task in ("One", "Two"):  # the first report gives the sender an inbox
        office.send(dev, task)
        assert office.ending(task.lower())[0] == "done"
    assert {seen.purpose for seen in office.model.requests} == {"plan", "work"}
    for seen in office.model.requests:
        assert "src/moon.py: Moon, phase" in seen.text and "Predicts high water." in seen.text
        assert "private" not in seen.text
    tools = {tool.name: tool for tool in office.model.requests[-1].request.tools}
    assert list(tools)[list(tools).index("finish") + 1 :] == ["escalate_issue"]
    assert "outputs" not in tools["finish"].parameters["properties"]
