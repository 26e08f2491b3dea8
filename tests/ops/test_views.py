"""Status, lists, one task's story and the report, on what real daemons left behind."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.ops import detail, mailbox, report, tasks
from mailcrew.ops import discovery as crews
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from mailcrew.system import clock
from tests.support.agents import flow
from tests.support.helpers import git, until
from tests.support.operating import BLOCKED, commands, look, reaches, standing, steer

PRICES = {"scripted": {"input": 3, "output": 15}}
HOSTILE = "[red]x[/red] \x1b[2J\x07 | <b>*"


def yesterday():
    return clock.now() - timedelta(days=1)


def files_below(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def team(crew):
    """A developer who builds, and a QA agent who blocks on one task and fails another."""
    builds = [{"shell": "echo more >> made.txt"}, {"finish": "Built."}]
    crew.model.play([
        {"purpose": "work", "since": "Metres", "replies": [{"finish": "Checked."}]},
        {"purpose": "work", "anywhere": "Check asks", "replies": [BLOCKED]},
        {"purpose": "work", "anywhere": "Build", "replies": builds},
    ])  # fmt: skip
    check = {
        "role": "qa",
        "prompt": "Check {{taskId}}.",
        "maxRetries": 0,
        "onExitCommands": commands("test {{taskId}} != broken"),
    }
    workflow = flow({"BUILD": {"prompt": "Build."}, "CHECK": check})
    llm = crew.model.llm(prices=PRICES)
    qa = crew.agent("qa", workflow=workflow, llm=llm)
    dev = crew.agent(workflow=workflow, teamMembers=[{"hostname": "qa", "role": "qa"}], llm=llm)
    for subject in ("Fine", "Asks", "Broken"):
        dev.drop(f"# {subject}")
    dev.once()
    return dev, qa


def test_a_team_on_one_machine_is_seen_as_one_and_looking_writes_nothing(crew, tmp_path):
    dev, qa = team(crew)
    assert (standing(dev, "fine").status, standing(dev, "fine").agent) == ("queued", qa.id)
    assert [visit.state for visit in detail.show(load(qa.path), "fine").visits] == ["BUILD"]
    qa.once(code=1)
    before = files_below(tmp_path)

    settings, whole = crews.locate(dev.folder.parent / "config.json")
    assert whole and len(crews.local_agents(settings)) == 2
    night = report.report(settings, yesterday())
    assert {task.id: task.status for task in night.ended + night.open} == {
        "fine": "done",
        "broken": "escalated",
        "asks": "held",
    }
    assert night.ended[0].changes == "1 file changed, +1 -0"
    assert {need.task: need.answers[0].action for need in night.needs} == {"asks": "tell", "broken": "retry"}
    assert night.spent.requests == len(crew.model.requests) and night.spent.usd > 0
    assert report.report(settings, clock.now()).ended == []
    assert look(dev).needs == [] and len(look(dev, team=True).needs) == 2

    story = detail.show(settings, "broken", team=True)
    assert [(visit.agent, visit.state, visit.result) for visit in story.visits] == [
        (dev.id, "BUILD", "success"),
        (qa.id, "CHECK", "failure"),
    ]
    assert story.visits[1].commands[-1].exit_code == 1 and "is not done" in story.report
    patch = detail.diff(settings, "broken")[0]
    assert patch.agent == dev.id and "+++ b/made.txt" in patch.text
    built = detail.transcript(settings, "broken")[0]
    assert any(call.name == "shell" for entry in built.entries for call in entry.turn.calls)
    assert detail.turns(settings, built.agent, built.run, built.offset).entries == []

    def agent(*arguments):
        argv = [sys.executable, "-m", "mailcrew", *arguments]
        return subprocess.run(argv, cwd=dev.folder.parent, capture_output=True, text=True, check=True).stdout

    text = agent("report", "--since", "12h")
    assert "1 done, 1 escalated, 1 open" in text and '    agent tell asks "your answer"\n' in text
    assert "BUILD -> CHECK" in agent("show", "broken") and "+++ b/made.txt" in agent("show", "fine", "--diff")
    assert "| fine | Fine | done |" in report.markdown(night)
    assert files_below(tmp_path) == before


def test_a_reference_names_its_run_even_if_another_task_has_that_number_as_its_id(crew):
    dev = crew.agent(workflow=flow({"WORK": {"onEntryCommands": commands("true")}}))
    dev.drop("# 002", "a.md")
    dev.drop("# 001", "b.md")
    dev.once()
    settings = load(dev.path)
    for task, run in (("002", "001"), ("001", "002")):
        assert standing(dev, task).reference == f"{dev.id}/{run}"
        assert detail.show(settings, f"{dev.id}/{run}").task.id == task
        assert detail.show(settings, task).task.id == task


def test_an_agent_on_another_machine_is_known_by_its_presence_and_its_reports(crew, tmp_path):
    dev, qa = team(crew)
    qa.start()
    reaches(dev, "broken", "escalated")
    truth = {task: reaches(dev, task, status) for task, status in (("fine", "done"), ("asks", "held"))}
    until(lambda: len(crew.mail()) == 3)
    desk = tmp_path / "elsewhere" / "desk" / "config.json"
    desk.parent.mkdir(parents=True)
    config = load(dev.path).config
    own = config.manager.model_dump(include={"hostname", "role"})
    desk.write_text(
        json.dumps({"agent": own, "manager": own, "mailbox": {"repoPath": str(config.mailbox.repo_path)}})
    )
    dev.path = desk

    fine, asks = standing(dev, "fine"), reaches(dev, "asks", "held")
    assert (fine.status, fine.subject, fine.run) == ("done", "Fine", None)
    assert fine.spent.tokens == truth["fine"].spent.tokens and fine.spent.cost == truth["fine"].spent.cost
    assert asks.detail == truth["asks"].detail and asks.answers[0].command.endswith(str(desk))
    assert "BUILD -> CHECK" in detail.show(load(desk), "fine").report
    until(lambda: {agent.id: agent.activity for agent in look(dev, team=True).agents}[qa.id] == "held")
    assert {need.task for need in look(dev).needs} == {"asks", "broken"}

    assert steer(dev, "tell", "asks", "Metres").result == "sent"
    reaches(dev, "asks", "done")
    assert [need.task for need in look(dev).needs] == ["broken"]
    assert len(report.report(load(desk), yesterday()).ended) == 3


def test_an_agent_that_never_ran_is_looked_at_without_a_workspace_and_text_stays_text(crew):
    dev = crew.agent()
    dev.drop(f"Priority: LOW\nSubject: {HOSTILE}\n\nx", "low.md")
    dev.drop("Priority: HIGH\nSubject: Urgent\n\nx", "high.md")
    dev.drop("From: old_qa\nSubject: Assignment 001 completed: Old\n\nx", "notice.md")
    view = json.loads(dev.run("status", "--json").stdout)
    assert (view["agents"][0]["activity"], view["agents"][0]["queued"]) == ("unstarted", 2)
    assert [task["priority"] for task in view["tasks"]] == ["HIGH", "LOW"]
    for command in ("list-tasks", "check-mailbox"):
        text = dev.run(command).stdout
        assert "[red]x[/red]" in text and "\x1b" not in text and "\x07" not in text
    assert r"\| \<b\>\*" in report.markdown(report.report(load(dev.path), yesterday()))
    assert not dev.workspace.exists()


def test_what_will_not_be_read_is_named_and_a_misspelt_inbox_is_not_an_empty_one(crew):
    dev = crew.agent()
    for name in ("t.docx", "high/a.md", "normal/noext", "archive/old.md", "empty/.keep", ".t.md.swp"):
        (dev.inbox / name).parent.mkdir(parents=True, exist_ok=True)
        dev.drop("# Lost", name)
    view = mailbox.check_mailbox(load(dev.path))
    assert [mail.subject for mail in view.set_aside] == ["high", "noext", "t.docx"] and view.waiting == []
    assert "Move its tasks up" in view.set_aside[0].warnings[0] and ".md" in view.set_aside[2].warnings[0]
    assert dev.id in dev.run("check-mailbox", "--agent", "dev_develper", code=1).stderr


def test_a_team_is_found_from_the_folder_in_which_it_was_made(crew, tmp_path):
    dev, made = crew.agent(), tmp_path / "evening" / "team" / "developer"
    shutil.copytree(dev.folder, made)
    settings, whole = crews.locate(tmp_path / "evening" / "config.json")
    assert whole and settings.path == made / "config.json"
    dev.folder = tmp_path / "evening"
    assert f"Sent to {dev.id}" in dev.run("send", "-s", "Paint", "-b", "Blue.").stdout
    assert "-c team/developer/config.json" in dev.run("quota-status", code=1).stderr


def test_damage_is_shown_and_hides_nothing_else(crew):
    crew.model.play([{"purpose": "work", "anywhere": "Asks", "replies": [BLOCKED]}])
    dev = crew.agent()
    dev.drop("Priority: HIGH\nSubject: Asks\n\nx")
    dev.drop("# Fine")
    (dev.inbox / "picture.md").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4)
    dev.once(code=1)
    [aside] = mailbox.check_mailbox(load(dev.path)).set_aside
    assert aside.name.endswith("picture.md") and aside.warnings
    assert {mail.task for mail in mailbox.archive(load(dev.path), dev.id, 5)} == {"asks", "fine"}
    assert json.loads(dev.run("list-tasks", "-a", "-j").stdout)[1]["status"] == "done"

    (dev.workspace / "runs" / "001" / "run.json").write_text("{ torn")
    assert standing(dev, "fine").status == "done"
    assert "damaged" in detail.show(load(dev.path), "1").task.detail
    shutil.rmtree(dev.project)
    (dev.workspace / "history.db").write_text("no database " * 100)
    assert [need.kind for need in look(dev).needs] == ["mail", "alert", "held"]
    assert steer(dev, "retry", "1").result == "applied"
    dev.once(code=1)
    assert standing(dev, "asks").detail.count("Which unit?") == 1


def test_the_command_that_gets_salvaged_work_back_is_shown_whole(crew):
    dev = crew.agent(
        workflow=flow({"A": {"onEntryCommands": [{"command": "git clean -fdq"}]}}),
        workspace={"projectRepo": str(crew.origin())},
    )
    dev.once()
    (dev.project / "draft").write_text("mine")
    dev.drop("# Tidy up")
    dev.once()
    command = dev.run("show", "tidy-up").stdout.partition("to get it back: git ")[2].partition("\n")[0]
    assert not (dev.project / "draft").exists()
    git(dev.project, *command.split())
    assert (dev.project / "draft").read_text() == "mine"


def test_views_read_no_old_runs(crew):
    dev = crew.agent()
    dev.drop("# Recent")
    dev.once()
    with closing(sqlite3.connect(dev.workspace / "history.db")) as history, history:
        old = [(number, f"key-{number}", f"old-{number}", 1.0, "unreadable") for number in range(2, 10_000)]
        history.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?)", old)
    assert look(dev).tasks == [] and tasks.list_tasks(load(dev.path)) == []
    assert [task.id for task in report.report(load(dev.path), yesterday()).ended] == ["recent"]
    assert detail.show(load(dev.path), "recent").task.status == "done"


def test_watching_prints_each_change(crew):
    dev = crew.agent()
    argv = [sys.executable, "-m", "mailcrew", "status", "--watch", "-c", dev.path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert "unstarted" in watcher.stdout.readline()
            dev.drop("# News")
            assert any("news" in text for text in watcher.stdout)
        finally:
            watcher.terminate()


@pytest.mark.parametrize(("text", "hours"), [("12h", 12), (" 90 min", 1.5), ("1d12H", 36), ("2 weeks", 336)])
def test_periods_are_read_as_people_write_them(text, hours):
    before = clock.now()
    assert before <= report.parse_since(text) + timedelta(hours=hours) <= clock.now()


def test_a_time_is_a_period_too_and_a_bare_number_is_neither():
    assert report.parse_since("2026-03-01T18:00Z") == datetime(2026, 3, 1, 18, tzinfo=UTC)
    for text in ("12", "", "-1h", "5ms", "yesterday"):
        with pytest.raises(Refused, match="12h"):
            report.parse_since(text)


@given(st.text("0123456789.smhdw -:TZ+", max_size=24))
def test_any_period_gives_a_time_or_a_refusal(text):
    try:
        assert report.parse_since(text).tzinfo
    except Refused as refusal:
        assert "12h" in str(refusal)


def test_tasks_that_wait_for_a_slot_are_not_shown_as_working(crew):
    workflow = flow({"HAND_OUT": {"role": "manager"}, "BUILD": {}})
    developers = [{"hostname": "dev", "role": "developer"}]
    lead = crew.agent("manager", workflow=workflow, agent={"wipLimit": 1}, teamMembers=developers)
    for name in ("One", "Two", "Three"):
        lead.run("send", "--workflow", "-s", name, "-b", "Go.")
    lead.start()
    until(lambda: "limit of 1" in reaches(lead, "two", "waiting").detail, "the limit to be named")
    reaches(lead, "three", "waiting")
    until(lambda: look(lead).agents[0].activity == "waiting", "the manager to be shown as waiting")


def test_neighbours_with_different_mailboxes_are_said_to_be_no_team(crew):
    dev = crew.agent()
    crew.agent("qa", mailbox={"repoPath": "typo"})
    assert "different mailboxes" in dev.run("status", "-c", crew.folder, code=1).stderr


def test_a_member_that_publishes_no_presence_is_not_said_to_be_down(crew):
    dev = crew.agent(teamMembers=[{"hostname": "far", "role": "qa"}])
    seen = {agent.id: agent.activity for agent in look(dev, team=True).agents}
    assert seen == {dev.id: "unstarted", "far_qa": "unknown"}
