"""A small team whose workflow uses the built-in git steps, for the views of a task's change."""

import json

from mailcrew.settings.load import load
from tests.support.agents import flow

PROJECT = {"price": "1\n", "test.sh": 'test "$(cat price)" = 1\n'}
LOOK = "Look for loose ends."


def steps(*names):
    return [{"uses": name} for name in names]


def delivering(*, reviewed=True, merged=True):
    states = {
        "BUILD": {
            "prompt": "{{taskDescription}}",
            "onEntryCommands": steps("checkout"),
            "onExitCommands": steps("commit", "verify", "push"),
        }
    }
    if reviewed:
        states["REVIEW"] = {"review": True, "prompt": LOOK, "onEntryCommands": steps("checkout")}
    if merged:
        states["MERGE"] = {"onEntryCommands": steps("merge")}
    return flow(states, globalContext={"testCommand": "sh test.sh", "testPaths": r"^test\.sh$"})


def developer(crew, workflow, files=PROJECT, **workspace):
    origin = crew.origin(files)
    return crew.agent(workflow=workflow, workspace={"projectRepo": str(origin), **workspace}), origin


def work(command, summary="Made it.", **match):
    return {"purpose": "work", **match, "replies": [{"shell": command}, {"finish": summary}]}


def review(verdict, text):
    return {
        "purpose": "work",
        "anywhere": LOOK,
        "replies": [{"finish": {"verdict": verdict, "summary": text}}],
    }


def elsewhere(agent, folder):
    """The settings of a manager on another machine, who shares only the mailbox."""
    config = load(agent.path).config
    own = config.manager.model_dump(include={"hostname", "role"})
    (path := folder / "elsewhere" / "desk" / "config.json").parent.mkdir(parents=True)
    named = {"workflowFile": str(agent.folder / "test.workflow.json")}
    mailbox = {"repoPath": str(config.mailbox.repo_path)}
    path.write_text(json.dumps({"agent": own | named, "manager": own, "mailbox": mailbox}))
    return load(path)
