"""The shipped workflows, run to their ends with real git and the scripted model.

The project's default branch is `trunk`, and git has no identity. The smoke scenarios add the
three-role runs of dev-qa-merge and regulatory under separate processes.
"""

import json

import pytest

from mailcrew.checks.workflow import check_workflow
from mailcrew.settings.workflows import shipped_workflows
from tests.support.helpers import git, program

SHIPPED = shipped_workflows()
DEV, QA, MANAGER = "a_developer", "a_qa", "m_manager"


def doing(command, when=None, summary="Did it.", **more):
    replies = [{"shell": command}, {"finish": summary}]
    return {"purpose": "work", "anywhere": when, "replies": replies, **more}


@pytest.fixture
def remote(office, monkeypatch):
    office.write("seed/answer.txt", "41\n")
    seed, remote = office.root / "seed", office.root / "project.git"
    for arguments in (["init", "-q", "-b", "trunk"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(seed, *arguments)
    git(office.root, "clone", "-q", "--bare", "seed", remote.name)
    monkeypatch.setenv("HOME", str(office.write("home/.gitconfig", "[user]\nuseConfigOnly = true\n").parent))
    return remote


def staff(office, name, agents, commands, *, times=1, **config):
    """With `times`, each command is run again at once, as after a kill at its very end."""
    workflow = json.loads(SHIPPED[name].read_text())
    for state in workflow["states"].values():
        for key in {"onEntryCommands", "onExitCommands"} & set(state):
            state[key] = [command for command in state[key] for _ in range(times)]
    agent = {
        "workflowFile": str(office.write("w.json", workflow)),
        "customInstructionsFile": "../commands.json",
    }
    office.write("commands.json", {"buildSystem": commands})
    if (office.root / "project.git").exists():
        config["workspace"] = {"projectRepo": "../project.git"}
    for who in agents:
        own = agent | {"wipLimit": 2} if who == MANAGER else agent
        office.hire(who, [other for other in agents if other != who], agent=own, **config)
    office.start(*agents)


def refuse_pushes(remote, ref):
    hook = remote / "hooks" / "update"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f'#!/bin/sh\ncase "$1" in {ref}) echo closed for the night; exit 1;; esac\n')
    hook.chmod(0o755)


def shown(office, text):
    return [seen.purpose for seen in office.model.requests if text in seen.text]


@pytest.mark.parametrize("name", ["hello-world", "linear", "dev-qa-merge", "regulatory", "quality-pipeline"])
def test_it_has_not_even_a_warning(name):
    assert check_workflow(SHIPPED[name]) == []


@pytest.mark.usefixtures("remote")
def test_hello_world_needs_no_repository_and_tries_again(office):
    (office.root / "project.git").rename(office.root / "unused.git")
    office.model.play([doing("echo Hello > hello.txt", "says hello"), doing("echo Bye > hello.txt")])
    staff(office, "hello-world", [DEV], {}, times=2)
    office.send(DEV, "Greet")
    assert office.ending("greet")[0] == "done"
    assert git(office.root / DEV / "workspace/project", "show", "HEAD:hello.txt") == "Hello"


def test_linear_reworks_a_failing_test_publishes_and_stops_at_a_refused_push(office, remote):
    office.model.play([doing("echo 42 > answer.txt", "wanted 42"), doing("echo 40 > answer.txt")])
    test = "! grep -qx '40' answer.txt || { echo \"wanted $((40 + 2))\"; exit 1; } # a comment"
    staff(
        office, "linear", [DEV], {"testCommand": test, "lintCommand": f"touch {office.root}/linted"}, times=2
    )
    office.send(DEV, "Answer `42`, $(touch owned)", task_id="answer")
    assert office.ending("answer")[0] == "done"
    assert git(remote, "show", "task/answer:answer.txt") == "42"
    assert "Answer `42`, $(touch owned)" in git(remote, "log", "-1", "task/answer")
    assert (office.root / "linted").exists()

    refuse_pushes(remote, "*")
    office.send(DEV, "Again", "wanted 42")
    standing, report = office.ending("again")
    assert (standing, "closed for the night" in report) == ("escalated", True)


@pytest.mark.parametrize("commands", [{}, {"testCommand": " "}])
def test_with_no_test_command_a_task_stops_before_the_model_is_asked(office, remote, commands):
    staff(office, "dev-qa-merge", [MANAGER, DEV, QA], commands)
    office.send(MANAGER, "Answer")
    standing, report = office.ending("answer")
    assert (standing, "No testCommand is set" in report, office.model.requests) == ("escalated", True, [])


def test_dev_qa_merge_reworks_a_conflict_in_the_sandbox(office, remote):
    program("bwrap")
    office.model.play(
        [
            doing("cat answer.txt", "Review this commit"),
            doing("echo both > answer.txt", "The change conflicts with trunk"),
            doing("echo left > answer.txt", "Task left:"),
            doing("echo right > answer.txt", "Task right:"),
        ]
    )
    staff(office, "dev-qa-merge", [MANAGER, DEV, QA], {"testCommand": "true"}, sandbox={"mode": "bubblewrap"})
    office.stop(QA)
    office.send(MANAGER, "Left")
    office.send(MANAGER, "Right")
    office.until(lambda: len(office.mail(QA, "VERIFICATION")) == 2)
    office.start(QA)
    assert [office.ending(task)[0] for task in ("left", "right")] == ["done", "done"]
    assert git(remote, "show", "trunk:answer.txt") == "both"


def test_dev_qa_merge_reworks_what_breaks_only_together_and_keeps_to_a_target_branch(office, remote):
    git(remote, "branch", "release/2", "trunk")
    office.model.play(
        [
            doing("true", "Review this commit"),
            doing("mv two.txt three.txt", "The tests fail on the merge with release/2"),
            doing("touch one.txt", "Task one:"),
            doing("touch two.txt", "Task two:"),
        ]
    )
    staff(office, "dev-qa-merge", [MANAGER, DEV, QA], {"testCommand": "! ls one.txt two.txt"}, times=2)
    office.stop(QA)
    for task in ("One", "Two"):
        office.send(MANAGER, task, context={"targetBranch": "release/2"})
    office.until(lambda: len(office.mail(QA, "VERIFICATION")) == 2)
    office.start(QA)
    assert [office.ending(task)[0] for task in ("one", "two")] == ["done", "done"]
    assert git(remote, "ls-tree", "--name-only", "release/2").split() == [
        "answer.txt",
        "one.txt",
        "three.txt",
    ]
    assert git(remote, "rev-list", "--count", "trunk") == "1"


def test_dev_qa_merge_stops_at_a_refused_push_and_at_work_that_changes_nothing(office, remote):
    refuse_pushes(remote, "*/trunk")
    office.model.play([doing("echo 42 > answer.txt", "Task answer:")])
    staff(office, "dev-qa-merge", [MANAGER, DEV, QA], {"testCommand": "true"})
    office.send(MANAGER, "Answer")
    standing, report = office.ending("answer")
    assert (standing, "closed for the night" in report, shown(office, "has come back")) == (
        "escalated",
        True,
        [],
    )
    assert git(remote, "show", "task/answer:answer.txt") == "42"

    office.send(MANAGER, "Idle")
    standing, report = office.ending("idle")
    assert (standing, "Nothing to change" in report) == ("held", True)


def test_with_no_clone_the_repository_around_the_workspace_is_left_alone(office):
    git(office.root, "init", "-q")
    own = office.write("mine.txt", "Unsaved work.")
    before = (office.root / ".git/config").read_text()
    staff(office, "linear", [DEV], {"testCommand": "true"})
    office.send(DEV, "Answer")
    standing, report = office.ending("answer")
    assert (standing, "Set workspace.projectRepo" in report) == ("escalated", True)
    assert (own.exists(), (office.root / ".git/config").read_text()) == (True, before)


def test_regulatory_refuses_a_developer_who_rewrites_the_requirement(office, remote):
    analyst, file = "a_requirements-analyst", "docs/requirements/cap.md"
    office.model.play(
        [
            doing(
                f"mkdir -p docs/requirements; echo 'REQ-cap-1 It shall cap.' > {file}",
                "Write the requirements",
            ),
            doing(f"echo 'REQ-cap-1 Anything goes.' > {file}"),
        ]
    )
    staff(office, "regulatory", [analyst, DEV, QA], {"testCommand": "true"})
    office.send(analyst, "Cap")
    standing, report = office.ending("cap")
    assert (standing, f"{file} is protected" in report) == ("escalated", True)
    assert git(remote, "show", f"task/cap:{file}") == "REQ-cap-1 It shall cap."


def test_the_pipeline_asks_the_judge_only_about_a_thin_report(office):
    thin = "mkdir -p reports; printf '## Findings\\nNone.\\n## Recommendation\\nWait.\\n' > reports/thin.md"
    outputs = {"summary": "Read.", "outputs": {"headline": "Nothing", "risk": "low"}}
    office.model.play(
        [
            doing(thin, "write a report"),
            {"purpose": "work", "replies": [{"finish": outputs}]},
            {
                "purpose": "judge",
                "replies": [json.dumps({"score": 0.2, "verdict": "block", "reason": "Too thin."})],
            },
        ]
    )
    staff(office, "quality-pipeline", [DEV], {})
    office.send(DEV, "Thin")
    standing, report = office.ending("thin")
    assert (standing, "Too thin." in report) == ("escalated", True)
    assert "work" in shown(office, "Too thin.")


def test_regulatory_does_not_end_done_without_requirements_that_git_ignores(office, remote):
    analyst, seed = "a_requirements-analyst", office.root / "seed"
    office.write("seed/.gitignore", "docs/\n")
    for arguments in (
        ["add", "."],
        ["-c", "user.name=T", "-c", "user.email=t@example.invalid", "commit", "-qm", "Ignore docs"],
        ["push", "-q", str(remote), "trunk"],
    ):
        git(seed, *arguments)
    write = "mkdir -p docs/requirements; echo REQ-$task-1 It shall cap. > docs/requirements/$task.md"
    office.model.play(
        [
            doing(
                f"task=kept; {write}; git add -f docs/requirements/kept.md", "docs/requirements/kept.md. Give"
            ),
            doing(f"task=lost; {write}", "Write the requirements"),
            doing("echo REQ-kept-1 | tee cap.sh > test_cap.sh", "Implement every"),
        ]
    )
    staff(office, "regulatory", [analyst, DEV, QA], {"testCommand": "true"})
    for task in ("Lost", "Kept"):
        office.send(analyst, task)
    assert [office.ending(task)[0] for task in ("lost", "kept")] == ["escalated", "done"]
    assert git(remote, "ls-tree", "-r", "--name-only", "trunk", "docs").split() == [
        "docs/requirements/kept.md",
        "docs/traceability/kept.md",
    ]
