"""What the agent does next, as a table."""

from datetime import timedelta

import pytest

from mailcrew.daemon.schedule import MakeWay, Start, choose
from mailcrew.records.config.root import Config
from mailcrew.records.message import Delivery, Message
from mailcrew.records.run import Delay, Hold, Item
from mailcrew.records.steps import Step
from mailcrew.records.work import Snapshot
from tests.support.agents import merged
from tests.support.simulation import START, Team

IN_FOLDER = {"folder": "project", "phase": "work"}
PARKED = IN_FOLDER | {"parked": Snapshot(tree="t")}
WORKFLOW, HIGH, LOW = {"plain": False}, {"priority": "HIGH"}, {"priority": "LOW"}
WAITS, SURVEY = {"step": None}, {"step": "survey"}
HELD = {"hold": Hold(cause="blocked", reason="", since=START)}
OUTAGE, QUOTA = (
    {"delay": Delay(cause=cause, reason="", since=START, tried_at=START, until=START)}
    for cause in ("outage", "quota")
)
BUSY = {"items": [Item(number=number, title="", content="") for number in (1, 2)]}
PAUSED, CLONES = {"paused": True}, {"workspace": {"isolation": "task"}}
SWAMPED = {"agent": {"backpressure": {"enabled": True, "maxPendingWorkItems": 2}}}

# The runs (a, b; oldest first), the priority of the offered mail, the settings, and what is chosen.
TABLE = {
    "nothing to do": ([], None, {}, None),
    "mail when idle": ([], "LOW", {}, "mail"),
    "the oldest first": ([{}, {}], None, {}, "a"),
    "priority before age": ([{}, HIGH], None, {}, "b"),
    "what was started before what was not": ([{}, PARKED], None, {}, "b"),
    "urgent mail before a parked run": ([PARKED], "HIGH", {}, "mail"),
    "the occupant before its equals": ([{}, IN_FOLDER], "NORMAL", {}, "b"),
    "a plain task makes way for HIGH": ([IN_FOLDER], "HIGH", {}, "a makes way"),
    "but not for NORMAL": ([IN_FOLDER | LOW], "NORMAL", {}, "a"),
    "unless it cannot go on": ([IN_FOLDER | LOW | WAITS], "NORMAL", {}, "a makes way"),
    "only between items": ([IN_FOLDER | {"phase": "exit"}], "HIGH", {}, "a"),
    "a workflow run keeps a shared folder": ([IN_FOLDER | WORKFLOW], "HIGH", {}, "a"),
    "but makes way from its own clone": ([IN_FOLDER | WORKFLOW], "HIGH", CLONES, "a makes way"),
    "no mail while swamped": ([IN_FOLDER | BUSY], "HIGH", SWAMPED, "a"),
    "a held run's items do not swamp": ([IN_FOLDER, BUSY | HELD | WAITS], "HIGH", SWAMPED, "a makes way"),
    "an outage stops all": ([OUTAGE | WAITS, HIGH], "HIGH", {}, None),
    "the run that met it tries first": ([OUTAGE], "HIGH", {}, "a"),
    "a quota stops its own priority": ([QUOTA | WAITS], "NORMAL", {}, None),
    "and lets a higher one by": ([QUOTA | WAITS], "HIGH", {}, "mail"),
    "also from planning": ([IN_FOLDER | QUOTA | WAITS | {"phase": "plan"}], "HIGH", {}, "a makes way"),
    "a survey before all else": ([HIGH, SURVEY | LOW], "HIGH", {}, "b"),
    "no work in a pause": ([IN_FOLDER], "HIGH", PAUSED, None),
    "a hold is reported in a pause": ([SURVEY | HELD], None, PAUSED, "a"),
    "the folder is left in a pause": ([SURVEY | IN_FOLDER], None, PAUSED, "a"),
    "nothing is forwarded in a pause": ([SURVEY], None, PAUSED, None),
}


@pytest.mark.parametrize(("given", "priority", "settings", "expected"), TABLE.values(), ids=TABLE)
def test_what_comes_next(given, priority, settings, expected):
    team, runs, ready = Team(), [], []
    for name, fields in zip("ab", given, strict=False):
        team.take(Message(date=START + timedelta(len(runs)), to="a_developer", subject=name, body=""))
        runs.append(team.run.model_copy(update={key: fields[key] for key in fields.keys() - {"step"}}))
        if kind := fields.get("step", "work"):
            ready.append(Start(runs[-1], Step(kind, kind)))
    message = Message(date=START + timedelta(9), subject="", body="", priority=priority or "LOW")
    offered = priority and Delivery(transport="memory", key="k", message=message)
    least = {"agent": {"role": "developer"}, "mailbox": {"repoPath": "."}}
    config = Config.model_validate(merged(least, {} if settings is PAUSED else settings))
    match choose(config, runs, ready, offered, paused=settings is PAUSED):
        case Start(run):
            assert run.subject == expected
        case MakeWay(run):
            assert f"{run.subject} makes way" == expected
        case chosen:
            assert (chosen and "mail") == expected
