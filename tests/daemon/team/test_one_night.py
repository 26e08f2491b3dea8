"""Features in combination: orders, edits and retries that meet delegations, approvals and side effects."""

import pytest

from mailcrew.ops import control, detail, status, tasks
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from tests.support.agents import Crew, flow
from tests.support.helpers import until
from tests.support.teams import delegating, send

MANAGER, DEV, QA = "m_manager", "a_developer", "a_qa"
FAILS = {"finish": {"status": "failed", "summary": "It broke."}}
ASKS = {"approval": {"prompt": "Go on?"}}
ONE_TRY = {"taskRetryCount": 0, "wipLimit": 0}
FLOW = {"workflowFile": "../w.json"}


def running(*commands, **more):
    return {"onEntryCommands": [{"command": command} for command in commands], **more}


def order(office, agent, action, task):
    """The daemons take turns with the test, so the command has to stand in for this one."""
    office.stop(agent)
    try:
        return control.steer(load(office.configs[agent]), action, task).text
    finally:
        office.start(agent)


def told(office, task, standing, reader="p_owner", times=1):
    def reports():
        return [m for m in office.mail(reader) if (m.task_id, m.standing) == (task, standing)][times - 1 :]

    return office.until(reports, f"{task} to be {standing}")[-1].body


def heard_all(office):
    office.until(lambda: not office.daemons[MANAGER].router.folder.listing(MANAGER), "the manager to read")


def delegate(office, *sends, first=(), workflow=None):
    office.model.play([*first, *delegating(*sends)])
    office.hire(MANAGER, [DEV, QA], agent=ONE_TRY)
    office.write("w.json", workflow or {})
    for worker, other in ((DEV, QA), (QA, DEV)):
        office.hire(worker, [other], agent=ONE_TRY | (FLOW if workflow else {}))
    office.send(MANAGER, "Job")


@pytest.mark.parametrize("holder", ["developer", "qa"])
def test_a_cancel_follows_a_delegation_into_its_later_states(office, holder):
    delegate(office, [send(DEV, "Alpha")], workflow=flow({"A": {}, "B": ASKS | {"role": holder}}))
    office.start(MANAGER, DEV, QA)
    told(office, "alpha", "approval", MANAGER)
    order(office, MANAGER, "cancel", "job")
    told(office, "alpha", "cancelled", MANAGER)


def test_a_hand_off_of_a_workflow_that_the_agent_does_not_have_is_reported_to_whoever_asked(office):
    delegate(office, [send(DEV, "Alpha")], workflow=flow({"A": {"prompt": "Go."} | ASKS, "B": {}}))
    office.start(MANAGER, DEV)
    told(office, "alpha", "approval", MANAGER)
    office.write("w.json", flow({"A": {}, "C": {}}, id="another"))
    order(office, DEV, "approve", "alpha")
    (
        office.root / DEV / "workspace/runs/001/workflow.json"
    ).unlink()  # or the task would go on with this copy
    assert "Alpha (a_developer, failed)" in told(office, "job", "failed")
    assert "Spent on the task: 2 model requests" in told(office, "alpha", "failed", MANAGER)
    (row,) = tasks.list_tasks(load(office.configs[DEV]), ended=5)
    assert (row.subject, row.answers) == ("Alpha", []), "there is no step to retry"
    assert [visit.run for visit in detail.show(load(office.configs[DEV]), "alpha").visits] == ["001", "002"]


def test_a_retried_manager_knows_what_was_reported_after_its_end(office):
    second_fails = {"purpose": "work", "when": "<item>\n2. Part", "times": 1, "replies": [FAILS]}
    delegate(office, [send(DEV, "Alpha")], [], first=[second_fails])
    office.start(MANAGER)
    told(office, "job", "failed")
    office.start(DEV)
    told(office, "alpha", "done", MANAGER)
    heard_all(office)
    order(office, MANAGER, "retry", "job")
    assert "Alpha (a_developer): done" in told(office, "job", "done")


@pytest.mark.parametrize("manager_has_ended", [False, True])
def test_a_delegation_that_is_retried_counts_as_done_and_is_not_given_out_again(office, manager_has_ended):
    fails_once = {"purpose": "work", "anywhere": "Fragile", "times": 1, "replies": [FAILS]}
    delegate(office, [send(DEV, "Alpha", "Fragile"), send(QA, "Beta")])
    office.start(MANAGER, *[QA] * manager_has_ended)
    office.until(lambda: [run for run in office.daemons[MANAGER].live.runs if run.phase == "delegated"])
    office.model.play([fails_once])
    office.start(DEV)
    told(office, "job" if manager_has_ended else "alpha", "failed", MANAGER)
    order(office, DEV, "retry", "alpha")
    told(office, "alpha", "done", MANAGER)
    heard_all(office)
    order(office, MANAGER, "retry", "job") if manager_has_ended else office.start(QA)
    report = told(office, "job", "done")
    assert "Alpha (a_developer): done" in report and "Put right" not in report


def test_an_old_failure_is_not_retried_once_its_task_has_been_started_again(office):
    office.write("w.json", flow({"A": running("test -e mended"), "B": ASKS}))
    office.start(office.hire(DEV, agent=FLOW))
    office.send(DEV, "Job", task_id="job")
    told(office, "job", "escalated")
    office.write(f"{DEV}/workspace/project/mended", "")
    office.send(DEV, "Job", task_id="job")
    for standing in ("approval", "done"):
        told(office, "job", standing)
        for name in ("job", f"{DEV}/001"):
            with pytest.raises(Refused, match=f"started again .*: {standing}"):
                order(office, DEV, "retry", name)
        if standing == "approval":
            order(office, DEV, "approve", "job")


def test_a_retry_says_that_it_may_repeat_a_side_effect_and_keeps_the_old_workflow(office):
    office.write("w.json", flow({"A": running("false", idempotent=False)}))
    office.start(office.hire(DEV, agent=FLOW))
    office.send(DEV, "Job")
    assert "a retry may fire again" in told(office, "job", "escalated")
    assert "before the edit" not in order(office, DEV, "retry", "job")
    told(office, "job", "escalated", times=2)
    office.write("w.json", flow({"A": running("true")}))
    assert "before the edit" in order(office, DEV, "retry", "job")


def building(office, isolation, *build):
    release = running(f"cat built >> {office.root}/released") | ASKS
    office.write("w.json", flow({"BUILD": running(*build), "RELEASE": release}))
    workspace = {"projectRepo": str(Crew(office.root, None).origin()), "isolation": isolation}
    office.start(office.hire(DEV, agent=FLOW, workspace=workspace))
    for name in ("one", "two"):
        office.send(DEV, name)
        told(office, name, "approval")
    return workspace


@pytest.mark.parametrize("isolation", ["shared", "task"])
def test_what_is_approved_is_what_is_released_whatever_happened_during_the_wait(office, isolation):
    workspace = building(office, isolation, "echo {{taskId}} > built")
    office.hire(DEV, agent=FLOW, workspace=workspace | {"isolation": "shared"})
    for name in ("one", "two"):
        order(office, DEV, "approve", name)
        told(office, name, "done")
    assert (office.root / "released").read_text() == "one\ntwo\n"


def test_approved_work_that_no_longer_applies_is_held_until_a_person_has_settled_it(office):
    building(
        office,
        "shared",
        "echo {{taskId}} > built",
        "test {{taskId}} = one || { git add built; git commit -m b; }",
    )
    order(office, DEV, "approve", "one")
    assert "conflicts" in told(office, "one", "held")
    office.write(f"{DEV}/workspace/project/built", "both\n")
    order(office, DEV, "retry", "one")
    told(office, "one", "done")
    assert (office.root / "released").read_text() == "both\n"


def test_status_names_the_wait_that_holds_the_others_up(office):
    office.start(office.hire(DEV, quota={"perDay": {"tokens": 1}}))
    board = office.daemons[DEV].live
    for name, priority in (("job", "NORMAL"), ("urgent", "HIGH")):
        office.send(DEV, name, priority=priority)
        office.until(lambda name=name: [r for r in board.runs if r.subject == name and r.delay])
    order(office, DEV, "retry", "job")
    desk = office.daemons[DEV]
    office.until(lambda: not any(r.flight for r in desk.live.runs) and desk.router.presences()[DEV].until)
    seen = desk.router.presences()[DEV]
    assert (seen.activity, seen.task) == ("waiting", "urgent")
    (agent,) = status.status(load(office.configs[DEV])).agents
    assert (agent.task, agent.until) == ("urgent", seen.until)


def test_the_report_of_a_cancel_names_a_side_effect_that_a_kill_left_in_doubt(crew):
    dev = crew.agent(workflow=flow({"A": running("touch fired; exec sleep 600", idempotent=False)}))
    dev.drop("# Job")
    dev.start()
    until((dev.project / "fired").exists)
    dev.kill()
    dev.run("cancel", "job")
    assert "may or may not have happened: entry command 1: touch fired" in dev.runs()[0].report
