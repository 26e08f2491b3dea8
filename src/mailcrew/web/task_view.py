"""One task as its page shows it: what `agent show` knows, with its workflow drawn and its texts rendered."""

from contextlib import suppress

from mailcrew.diagram import formats
from mailcrew.ops import detail
from mailcrew.ops.views import Detail
from mailcrew.records.settings import Settings
from mailcrew.records.workflow import Workflow
from mailcrew.store.formats import Damaged, TooNew
from mailcrew.store.runs import Store
from mailcrew.system import secrets
from mailcrew.web.markup import Element, drawing, markdown


class Story(Detail):
    prompt_tree: Element
    report_tree: Element
    diagram: Element | None = None
    """The workflow, with the path taken. None for a task outside any workflow."""


def story(agents: list[Settings], name: str) -> Story:
    found = detail.show(agents[0], name, team=True)
    view = Story(**dict(found), prompt_tree=markdown(found.prompt), report_tree=markdown(found.report))
    if flow := _workflow(agents, found):
        path = [visit.state for visit in found.visits if visit.state]
        current = (found.visits[-1].next_state if found.visits else None) or found.task.state
        if current and path[-1:] != [current]:
            path.append(current)
        view.diagram = drawing(secrets.mask(formats.svg(flow, path, current)))
    return view


def _workflow(agents: list[Settings], found: Detail) -> Workflow | None:
    """The workflow as the task's latest local run saved it, since the file may have changed."""
    workspaces = {agent.config.agent_id: agent.config.workspace for agent in agents}
    for visit in reversed(found.visits):
        if visit.run and visit.state and visit.agent in workspaces:
            with suppress(Damaged, TooNew):
                return Store(workspaces[visit.agent]).frozen_flow(visit.run)
    flows = (agent.workflow for agent in agents)
    return next((flow for flow in flows if flow and found.task.state in flow.states), None)
