"""Open tasks outlive an edit to the workflow, and a large one is handed on or refused at once."""

import json

import pytest

from mailcrew.ops import control
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from tests.support.agents import flow
from tests.support.teams import Office

DEV, QA, MANAGER = "a_developer", "b_qa", "m_manager"


@pytest.fixture
def office(tmp_path):
    with Office(tmp_path) as office:
        edit(office, "CHECK", "old")
        for who in (DEV, QA, MANAGER):
            office.hire(who, {DEV, QA, MANAGER} - {who}, agent={"workflowFile": "../w.workflow.json"})
        yield office


def edit(office, name, version, **more):
    check = {"command": f"echo {version}-{{{{taskId}}}} >> {office.root}/checked"}
    states = {"WRITE": {}, name: {"role": "qa", "onEntryCommands": [check]} | more}
    office.write("w.workflow.json", flow(states))


def checked(office):
    path = office.root / "checked"
    return path.read_text().split() if path.exists() else []


def hand_to_qa(office, task, body="Do it."):
    office.send(DEV, task, body, workflow=True)
    office.start(DEV)
    office.until(lambda: office.mail(QA, task))
    office.stop(DEV)


def steer(office, who, action, task):
    office.stop(who)
    try:
        control.steer(load(office.configs[who]), action, task)
    finally:
        office.start(who)


def test_a_mended_state_is_used_by_a_task_that_is_on_its_way(office):
    hand_to_qa(office, "one")
    edit(office, "CHECK", "new")
    office.start(QA)
    assert (office.ending("one")[0], checked(office)) == ("done", ["new-one"])


def test_a_renamed_state_is_run_from_the_agents_copy_of_the_senders_version(office):
    hand_to_qa(office, "one")
    office.start(QA)
    office.ending("one")
    office.stop(QA)
    hand_to_qa(office, "two")
    edit(office, "TEST", "new")
    office.start(QA)
    assert (office.ending("two")[0], checked(office)) == ("done", ["old-one", "old-two"])


@pytest.mark.parametrize(("task", "standing"), [("one", "done"), ("other", "held")])
def test_a_hand_off_that_names_no_version_gets_only_that_of_its_own_task(office, task, standing):
    hand_to_qa(office, "one")
    office.start(QA)
    office.ending("one")
    office.stop(QA)
    edit(office, "TEST", "new")
    body = json.loads(office.mail(QA, "one")[0].body) | {"taskId": task}
    del body["workflowDigest"]
    body["taskState"]["context"]["_requester"] = "q_owner"
    office.send_as_original(DEV, QA, "Again", body, "workflow")
    office.start(QA)
    assert office.ending(task, "q_owner")[0] == standing


def test_without_a_copy_the_task_is_held_until_the_state_is_back(office):
    hand_to_qa(office, "one")
    edit(office, "TEST", "new")
    office.start(QA)
    standing, report = office.ending("one")
    assert standing == "held" and "'CHECK' is not a state" in report and "agent retry one" in report
    with pytest.raises(Refused, match="still has no state CHECK"):
        steer(office, QA, "retry", "one")
    edit(office, "CHECK", "back")
    steer(office, QA, "retry", "one")
    office.until(lambda: office.mail("p_owner", "completed"))
    assert checked(office) == ["back-one"]


def test_a_task_that_is_held_for_its_state_can_be_cancelled(office):
    hand_to_qa(office, "one")
    edit(office, "TEST", "new")
    office.start(QA)
    office.ending("one")
    steer(office, QA, "cancel", "one")
    assert (office.ending("one")[0], checked(office)) == ("cancelled", [])


def test_a_manager_passes_a_task_on_once_its_state_is_back(office):
    office.send(MANAGER, "one", workflow=True, state="CHECK")
    edit(office, "TEST", "new")
    office.start(MANAGER)
    assert office.ending("one")[0] == "held"
    edit(office, "CHECK", "back")
    steer(office, MANAGER, "retry", "one")
    office.until(lambda: office.mail(QA, "CHECK: one"))
    assert checked(office) == []


def test_a_large_task_travels_with_its_text_once(office):
    text = "Größe\n" * 330_000 + "end"
    hand_to_qa(office, "large", text)
    [sent] = office.mail(QA, "large")
    assert json.loads(sent.body)["taskPrompt"] == text and sent.body.count('end"') == 1
    office.start(QA)
    assert office.ending("large")[0] == "done"


def test_a_task_that_escaping_makes_too_large_is_refused_before_any_work(office):
    text = '"' * 2_400_000
    with pytest.raises(Refused, match="too large to hand"):
        office.send(DEV, "quotes", text, workflow=True)
    office.send(DEV, "quotes", text)
    office.start(DEV)
    standing, report = office.ending("quotes")
    assert standing == "failed" and "--attach" in report and not office.mail(QA)


def test_a_manifest_blocks_a_task_that_is_too_large(office):
    office.write("big.md", "# Big\n\n" + "\\" * 2_400_000)
    office.write(
        "w.task-manifest.json", {"workflowId": "test", "tasks": [{"taskId": "big", "spec": "big.md"}]}
    )
    office.start(MANAGER)
    [alert] = office.until(lambda: office.mail(MANAGER, "big cannot be dispatched"))
    assert "too large to hand" in alert.body and not office.mail(DEV)
