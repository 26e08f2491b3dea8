"""How a run takes, leaves and takes back the project folder, as a table."""

import pytest

from mailcrew.records.message import Message, Order
from mailcrew.records.run import Run
from mailcrew.records.steps import Began, Ended, Halted, Step, Surveyed
from mailcrew.records.work import Snapshot
from mailcrew.workflow import machine
from tests.support.simulation import START, Team, goes_well

WORKING = "step step step"  # prepare, baseline, plan
PARKED = f"{WORKING} yield step"

# What happens to a new run; then the flags that it stores, and its next step.
TABLE = [
    ("", "", "prepare"),
    ("step", "folder", "baseline"),
    (WORKING, "folder", "work"),
    (f"{WORKING} yield", "folder yielding", "survey"),
    (f"{WORKING} yield cancel", "folder", "survey"),
    (PARKED, "folder parked", "resume"),
    (f"{PARKED} step", "folder", "work"),
    (f"{PARKED} displaced", "folder parked displaced", "resume"),
    (f"{PARKED} displaced step", "folder", "work"),
    (f"{PARKED} displaced conflict step", "folder parked displaced", None),
    (f"{PARKED} displaced conflict step retry", "folder parked", "resume"),
    (f"{WORKING} budget", "folder", "survey"),
    (f"{WORKING} budget step", "folder parked", None),
    (f"{WORKING} budget step displaced retry", "folder parked displaced", "resume"),
    (f"{WORKING} step step", "folder parked", None),
]


def after(events):
    team = Team()
    team.take(Message(date=START, to="a_developer", subject="A task", body="Do it."))
    for event in events.split():
        if event in ("yield", "displaced"):
            team.apply(event)
        elif event in ("cancel", "retry"):
            team.apply(Order(id=event, action=event, by="ann", at=START))
        else:
            step = machine.next_step(team.flow, team.run, START)
            well = Surveyed(Snapshot(tree="t")) if step.kind == "survey" else goes_well(team.run, step)
            team.apply(Began(step))
            team.apply(Ended(well if event == "step" else Halted(event, "It cannot go on.")))
    return team


@pytest.mark.parametrize(("events", "flags", "kind"), TABLE)
def test_the_flags_and_the_next_step(events, flags, kind):
    team = after(events)
    stored = team.run.model_dump()
    assert [name for name in ("folder", "parked", "yielding", "displaced") if stored[name]] == flags.split()
    move = machine.next_step(team.flow, team.run, START)
    assert (move.kind if isinstance(move, Step) else None) == kind


@pytest.mark.parametrize("by_the_release", [False, True])
def test_a_settled_conflict_is_remembered(by_the_release):
    stored = after(f"{PARKED} displaced conflict step retry").run.model_dump()
    if by_the_release:
        del stored["conflictSettled"]
        assert not Run.model_validate(stored).conflict_settled
        stored["remarks"][-2]["text"] = "Other tasks have used the project folder meanwhile. It is so."
    assert Run.model_validate(stored).conflict_settled
