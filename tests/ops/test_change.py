"""What a person sees of a task's change, and the answers to a git step's hold, on real repositories."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from mailcrew.ops import control, detail, status, tasks
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from tests.support.changes import delivering, developer, elsewhere, review, work
from tests.support.helpers import git, until
from tests.support.operating import look, reaches, standing, steer


def offered(needs):
    return {need.task: [answer.action for answer in need.answers] for need in needs}


def test_figures_and_the_diff_are_those_of_the_change_wherever_the_task_is(crew, tmp_path):
    crew.model.play([review("approve", "Good, but terse."), work("echo tide > tides; echo KEY=1 > .env")])
    workflow = delivering()
    workflow["states"]["REVIEW"]["role"] = workflow["states"]["MERGE"]["role"] = "qa"
    dev, origin = developer(crew, workflow)
    qa = crew.agent("qa", workflow=workflow, workspace={"projectRepo": str(origin)})
    dev.configure(teamMembers=[{"hostname": "qa", "role": "qa"}])
    base = git(origin, "rev-parse", "main")
    dev.drop("# Tides")
    dev.once()

    queued = dev.json("show", "tides")
    commit = git(origin, "rev-parse", "task/tides")
    assert (queued["task"]["status"], queued["task"]["changes"]) == ("queued", "1 file changed, +1 -0")
    assert (queued["change"]["base"], queued["change"]["commit"]) == (base, commit)
    checks = {check["name"]: (check["passed"], check["commit"]) for check in queued["change"]["checks"]}
    assert checks["tests"] == (True, commit) and checks["lint"] == (None, commit)

    qa.once()
    shown = " ".join(dev.run("show", "tides").stdout.split())
    merged = f"merged as {git(origin, 'rev-parse', 'main')[:10]}"
    for text in ("task/tides -> main", merged, "not run lint", "passed tests", ".env", "Good, but terse."):
        assert text in shown.partition("BUILD -> REVIEW")[0]
    shutil.rmtree(dev.project)  # the reviewer's clone has the commits too
    [patch] = detail.diff(load(dev.path), "tides")
    assert (patch.kind, patch.text.strip()) == ("change", git(origin, "diff", base, commit))

    desk = elsewhere(dev, tmp_path)
    afar = detail.show(desk, "tides")
    assert afar.task.run is None and afar.task.changes == "1 file changed, +1 -0"
    assert afar.change == detail.show(load(dev.path), "tides").change
    assert f"git diff {base} {commit}" in detail.diff(desk, "tides")[0].problem

    shutil.rmtree(qa.project)
    (qa.workspace / "runs" / qa.runs()[-1].id / "change.patch").write_text(patch.text)
    assert detail.diff(load(dev.path), "tides")[0].text == patch.text


def test_work_that_is_not_committed_is_shown_apart(crew):
    blocked = {"finish": {"status": "blocked", "summary": "Which port?"}}
    crew.model.play([{"purpose": "work", "replies": [{"shell": "echo half > draft"}, blocked]}])
    dev, _ = developer(crew, delivering())
    dev.drop("# Half")
    dev.once(code=None)
    view = detail.show(load(dev.path), "half")
    assert (view.task.status, view.task.changes, view.change.files) == ("held", "", [])
    assert [file.path for file in view.uncommitted] == ["draft"]
    printed = dev.run("show", "half", "--diff").stdout
    assert printed.startswith("# Not committed") and "+half" in printed


def test_a_task_without_a_change_is_read_from_a_history_without_the_newer_fields(crew):
    crew.model.play([work("echo a > a")])
    dev = crew.agent()
    dev.drop("# Old")
    dev.once()
    with closing(sqlite3.connect(dev.workspace / "history.db")) as history, history:
        summary = json.loads(history.execute("SELECT summary FROM runs").fetchone()[0])
        del summary["changeTotal"], summary["request"]
        history.execute("UPDATE runs SET summary = ?", [json.dumps(summary)])
    assert standing(dev, "old").changes == "1 file changed, +1 -0"
    assert dev.json("show", "old")["change"] is None


def test_each_hold_of_a_git_step_offers_and_takes_its_own_answers(crew, tmp_path):
    crew.model.play([
        work("git checkout origin/main -- price test.sh; echo x > note", since="Keep the price"),
        work("echo 2 > price; sed -i s/1/2/ test.sh", anywhere="Dearer"),
        work("true", "It is so already.", anywhere="Idle"),
        work("echo x > more"),
    ])  # fmt: skip
    dev, origin = developer(crew, delivering(reviewed=False, merged=False), isolation="task")
    dev.start()
    for subject in ("Dearer one", "Dearer two", "Idle"):
        dev.drop(f"# {subject}")
    for task in ("dearer-one", "dearer-two", "idle"):
        reaches(dev, task, "held")
    seed = crew.folder / "seed"
    (seed / "price").write_text("3\n")
    git(seed, "commit", "-qam", "Break it")
    git(seed, "push", "-q", "origin", "HEAD:main")
    dev.drop("# Red")
    reaches(dev, "red", "held")

    decide = ["approve", "reject", "tell"]
    answers = {
        "dearer-one": decide,
        "dearer-two": decide,
        "idle": ["tell", "retry", "cancel"],
        "red": ["retry", "tell"],
    }
    desk = elsewhere(dev, tmp_path)
    assert offered(look(dev).needs) == answers
    until(lambda: offered(status.status(desk).needs) == answers, "the same answers on another machine")
    for settings in (load(dev.path), desk):
        with pytest.raises(Refused, match="not waiting for approval"):
            control.steer(settings, "approve", "red")

    git(seed, "revert", "--no-edit", "HEAD")
    git(seed, "push", "-q", "origin", "HEAD:main")
    assert control.steer(desk, "approve", "dearer-one").result == "sent"
    assert "goes back to the model" in steer(dev, "reject", "dearer-two", "Keep the price.").text
    assert "is cancelled" in steer(dev, "cancel", "idle").text
    steer(dev, "retry", "red")
    for task in ("dearer-one", "dearer-two", "red"):
        reaches(dev, task, "done")
    assert [git(origin, "show", f"task/dearer-{which}:price") for which in ("one", "two")] == ["2", "1"]
    assert not tasks.list_tasks(load(dev.path))


def test_a_cancel_that_comes_after_the_merge_has_reached_the_remote_says_so(crew, tmp_path):
    crew.model.play([work("echo tide > tides")])
    dev, origin = developer(crew, delivering(reviewed=False))
    hook = origin / "hooks" / "post-receive"
    cancelled = f"grep -q 'said cancel' {dev.workspace}/runs/*/run.json"
    hook.write_text(
        f"#!/bin/sh\ngrep -q heads/main || exit 0\ntouch {tmp_path}/merged\n"
        f"for _ in $(seq 600); do {cancelled} && break; sleep 0.1; done\n"
    )
    hook.chmod(0o755)
    dev.start().drop("# Tides")
    until((tmp_path / "merged").exists)
    said = steer(dev, "cancel", "tides").text
    assert "was not stopped in time" in said and "is cancelled" not in said
    reaches(dev, "tides", "done")
    assert git(origin, "show", "main:tides") == "tide"
