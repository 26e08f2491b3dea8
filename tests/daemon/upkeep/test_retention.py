"""Pruning, on workspaces that a real daemon made."""

from datetime import timedelta

import pytest

from mailcrew.daemon.assemble import open_daemon
from mailcrew.daemon.upkeep.retention import Retention
from mailcrew.ops import detail
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from mailcrew.system import clock
from tests.support.agents import flow
from tests.support.helpers import git, until
from tests.support.operating import BLOCKED, commands, standing, steer


def prune(agent, **later):
    with open_daemon(load(agent.path), working=False) as daemon:
        retention = Retention(daemon.desk)
        retention.tick(clock.now() + timedelta(**later))
        until(lambda: not retention.busy())


def transcripts(agent):
    return {
        run.task.task_id
        for run in agent.runs()
        if (agent.workspace / "runs" / run.id / "transcript.jsonl").exists()
    }


def test_a_clone_goes_early_only_if_its_work_is_elsewhere_and_a_held_task_keeps_everything(crew):
    crew.model.play([
        {"purpose": "work", "anywhere": "Do held", "replies": [BLOCKED]},
        {"purpose": "work", "replies": [{"shell": "echo work in $PWD > made"}, {"finish": "ok"}]},
    ])  # fmt: skip
    ending = commands(
        "test {{taskId}} = loose || { git add made && git commit -qm Work; }",
        "test {{taskId}} = unpushed || git push -q origin HEAD:refs/heads/{{taskId}}",
        "test {{taskId}} != failed",
    )
    dev = crew.agent(
        workflow=flow({"A": {"prompt": "Do {{taskId}}.", "maxRetries": 0, "onExitCommands": ending}}),
        workspace={"projectRepo": str(crew.origin()), "isolation": "task"},
    )
    everything = {"held", "pushed", "loose", "unpushed", "failed"}
    for task in sorted(everything):
        dev.drop(f"# {task}")
    dev.once(code=1)

    def clones():
        return {path.name for path in (dev.workspace / "clones").iterdir()}

    prune(dev, hours=2)
    assert clones() == everything - {"pushed"} and transcripts(dev) == everything
    assert "+work" in detail.diff(load(dev.path), "pushed")[0].text
    prune(dev, days=29)
    assert clones() == everything - {"pushed"} and transcripts(dev) == everything
    prune(dev, days=31)
    assert clones() == transcripts(dev) == {"held"}
    assert "is gone" in detail.diff(load(dev.path), "pushed")[0].problem
    assert standing(dev, "pushed").status == "done"
    with pytest.raises(Refused, match="Send it again"):
        steer(dev, "retry", "failed")

    steer(dev, "cancel", "held")
    prune(dev, days=31)
    assert clones() == transcripts(dev) == set()


def test_a_running_daemon_prunes_salvage_refs_but_not_a_held_tasks(crew):
    gives_up = {"finish": {"status": "failed", "summary": "No."}}
    crew.model.play([
        {"purpose": "work", "anywhere": "Held", "replies": [{"shell": "echo 1 > a"}, BLOCKED]},
        {"purpose": "work", "replies": [{"shell": "echo 2 > b"}, gives_up]},
    ])  # fmt: skip
    dev = crew.agent(agent={"taskRetryCount": 0}, workspace={"projectRepo": str(crew.origin())})
    dev.drop("Priority: HIGH\nSubject: Held\n\nx")
    dev.drop("# Failed")
    dev.once(code=1)

    def kept():
        return {
            ref.split("/")[3]
            for ref in git(dev.project, "for-each-ref", "--format=%(refname)", "refs/mailcrew").split()
        }

    assert kept() == {"001-held", "002-failed"}
    dev.configure(workspace={"retainDays": 0.000001})
    dev.start()
    until(lambda: kept() == {"001-held"})
    assert transcripts(dev) == {"held"} and (dev.project / "b").exists()
