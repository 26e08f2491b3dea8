"""The watch on agents that have gone silent, or never were."""

import time
from datetime import UTC, datetime

from mailcrew.records.team import Presence

MANAGER, DEV, QA, GONE = "m_manager", "a_developer", "a_qa", "z_researcher"
QUICK = {"stuckTimeoutMs": 1500}


def announce(office, through, year, tasks=()):
    seen = datetime.now(UTC).replace(year=year, day=1)
    presence = Presence(
        agent=GONE, role="researcher", activity="working", tasks=tasks, seen_at=seen, renew_ms=250
    )
    office.daemons[through].router.announce(presence)


def alarms(office):
    return [(told.sender, told.task_id) for told in office.mail(MANAGER, "which is silent")]


def test_one_watcher_escalates_each_stranded_task_once_whatever_the_silent_clock_says(office):
    office.start(*(office.hire(who, agent=QUICK) for who in (MANAGER, DEV, QA)))
    announce(office, MANAGER, 2999, ["held"])
    office.send(GONE, "Queued", to_anyone=True)
    office.until(lambda: len(alarms(office)) >= 2)
    office.stop(MANAGER)
    office.send(GONE, "Later", to_anyone=True)
    office.until(lambda: (DEV, "later") in alarms(office), "the next watcher")
    assert sorted(alarms(office)) == [(DEV, "later"), (MANAGER, "held"), (MANAGER, "queued")]
    assert office.model.requests == []


def test_a_living_agent_with_a_slow_clock_is_left_alone_and_one_that_never_was_is_not(office):
    office.start(office.hire(MANAGER, agent=QUICK))
    office.send(GONE, "Queued", to_anyone=True)
    office.send("no_body", "Misaddressed", to_anyone=True)
    office.send_as_original(DEV, "p_owner", "Assignment 001 completed", "A report is no task.", "status")
    daemon, deadline = office.daemons[MANAGER], time.monotonic() + 60
    while not alarms(office) and time.monotonic() < deadline:
        announce(office, MANAGER, 1999, ["held"])
        time.sleep(min(daemon.turn(), 0.05))
    assert alarms(office) == [(MANAGER, "misaddressed")]


def test_a_long_queue_is_not_a_flood_and_the_alarm_ends_when_the_agent_is_back(office):
    office.start(office.hire(MANAGER, agent=QUICK))
    announce(office, MANAGER, 2000, [f"t{number}" for number in range(40)])
    office.until(lambda: (MANAGER, None) in alarms(office))
    announce(office, MANAGER, 2001)
    office.until(lambda: not office.daemons[MANAGER].state.alerts)
    assert len(alarms(office)) == 11
