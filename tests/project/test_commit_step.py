"""What the commit holds, what it says, and what goes back to the model."""

import pytest

from mailcrew.project.unwanted import unwanted
from tests.support.repositories import FILES, doing, mending

HOOKS = {"setupCommand": "git config core.hooksPath hooks"}
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade up\n"


def with_hook(project, name, script):
    return project.create(FILES | {f"hooks/{name}": f"#!/bin/sh\n{script}\n"}, "chmod +x hooks/*")


def test_the_message_is_the_models_or_the_subject_and_names_the_task(project):
    own = doing("echo 42 > answer", "Do own", commitMessage="fix: it's `42`, $(touch owned)")
    project.create().staff("linear", [own, doing("echo 43 > answer", summary="# Raised it.")])
    assert [project.do(task)[0] for task in ("own", "other")] == ["done", "done"]
    assert (
        project.git("log", "-1", "--format=%B", "task/own")
        == "fix: it's `42`, $(touch owned)\n\nDid it.\n\nTask-Id: own"
    )
    assert (
        project.git("log", "-1", "--format=%B", "task/other") == "Do other\n\n# Raised it.\n\nTask-Id: other"
    )
    assert project.prompts("your commitMessage follows:\n- feat: begin")


@pytest.mark.parametrize("exit_code", [0, 1])
def test_files_that_a_hook_mends_are_staged_again(project, exit_code):
    with_hook(
        project, "pre-commit", f"grep -q ugly answer || exit 0; sed -i s/ugly/neat/ answer; exit {exit_code}"
    )
    project.staff("linear", [doing("echo 4 ugly > answer")], HOOKS)
    assert project.do()[0] == "done"
    assert (
        project.git("show", "task/job:answer"),
        project.git("rev-list", "--count", "trunk..task/job"),
    ) == ("4 neat", "1")


def test_a_hooks_refusal_is_a_repair_item_and_the_repairs_are_bounded(project):
    with_hook(project, "commit-msg", "grep -q '^fix:' \"$1\" || { echo Start with fix; exit 1; }")
    learns = mending("true", commitMessage="fix: the answer") | {"anywhere": "Do learner"}
    project.staff("dev-qa-merge", [learns, doing("echo 42 > answer; date +%N > stamp")], HOOKS)
    assert project.do("learner")[0] == "done"
    assert project.git("log", "-1", "--format=%s", "trunk^2") == "fix: the answer"
    standing, report = project.do("stubborn")
    assert (standing, "Start with fix" in report, report.count("Repair the work")) == ("escalated", True, 2)


@pytest.mark.parametrize(
    "then",
    [
        "true",
        "git add -A",
        "git add -A && git commit -qm all",
        "git add -A && git commit -qm all && git rm -q .env && git commit -qm oops",
    ],
)
def test_keys_and_dependencies_are_left_out_of_every_commit_and_named(project, then):
    project.office.write("key", KEY)
    make = "mkdir -p web/node_modules/x env/lib; touch web/node_modules/x/i.js env/pyvenv.cfg env/lib/y.py .env .env.example"
    project.create().staff("linear", [doing(f"{make}; cp {project.root}/key deploy.pem; {then}")])
    standing, report = project.do()
    assert (standing, project.git("log", "--name-only", "--format=", "trunk..task/job")) == (
        "done",
        ".env.example",
    )
    for named in (
        "deploy.pem (may hold secrets)",
        "web/node_modules/ (installed dependencies)",
        "env/ (installed",
    ):
        assert named in report


def test_the_workflow_can_allow_such_a_file(project):
    def allow(workflow):
        workflow["states"]["BUILD"]["onExitCommands"] = [
            {"uses": "commit", "with": {"allow": ["fixtures/**"]}}
        ]

    project.create().staff("linear", [doing("mkdir fixtures; touch fixtures/.env .env")], edit=allow)
    assert project.do()[0] == "done"
    assert project.git("diff", "--name-only", "trunk", "task/job") == "fixtures/.env"


def test_ordinary_names_are_not_taken_for_secrets_or_caches(tmp_path):
    honest = [
        "src/env.py",
        "src/cache/lru.py",
        "cert.pem",
        "docs/keys.md",
        "app/environment.ts",
        "build/rules.mk",
        ".envrc",
    ]
    for name in honest:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(KEY if name.endswith(".md") else "-----BEGIN CERTIFICATE-----\n")
    assert unwanted(tmp_path, honest) == {}


@pytest.mark.parametrize(
    "then", ["true", "git -C app add -A && git -C app commit -qm x && git add -A && git commit -qm link"]
)
def test_a_nested_repository_goes_back_to_the_model(project, then):
    project.create().staff(
        "linear", [mending("rm -rf app/.git"), doing(f"git init -q app && echo run > app/main && {then}")]
    )
    assert (project.do()[0], project.git("show", "task/job:app/main")) == ("done", "run")
    assert project.prompts("a git repository inside the project: app")


def test_the_models_own_commits_stay_unless_they_rewrite_history(project):
    steps = doing(
        "echo 42 > answer && git commit -qam First && git checkout -qb side && echo x > more", "Do steps"
    )
    project.create().staff(
        "linear", [steps, doing("echo 43 > answer && git commit -qa --amend -m Rewritten")]
    )
    assert [project.do(task)[0] for task in ("steps", "amend")] == ["done", "done"]
    assert project.git("log", "--format=%s", "task/steps").split("\n") == ["Do steps", "First", "feat: begin"]
    assert project.git("log", "--format=%s", "task/amend").split("\n") == ["Do amend", "feat: begin"]


def test_odd_changes_are_committed_whole_and_counted_as_git_does(project):
    project.create(FILES | {"long": "line\n" * 50, "file": "x\n", "folder/f": "y\n"})
    work = (
        "git mv long moved; rm file; mkdir file; echo in > file/f; rm -r folder; echo now > folder; printf '\\0\\1' > blob; "
        "echo a > ':(top)*'; echo b > \"$(printf 'new\\nline\\377')\"; git update-index --skip-worktree answer; echo 44 > answer"
    )
    project.staff("linear", [doing(work)])
    standing, report = project.do()
    assert (
        project.git("diff", "--shortstat", "trunk", "task/job")
        == "9 files changed, 5 insertions(+), 3 deletions(-)"
    )
    assert (standing, "9 files changed, +5 -3" in report, "moved (renamed from long, +0 -0)" in report) == (
        "done",
        True,
        True,
    )


def test_work_that_changes_nothing_is_held_at_once_and_an_answer_goes_to_the_model(project):
    project.create().staff(
        "dev-qa-merge", [doing("echo 42 > answer", "I meant 42"), doing("true", summary="It is 41 already.")]
    )
    standing, report = project.do()
    assert (standing, "Nothing to change" in report, "It is 41 already." in report) == ("held", True, True)
    assert len(project.office.model.requests) == 3
    project.order("tell", "I meant 42")
    assert (project.news()[0], project.git("show", "trunk:answer")) == ("done", "42")


def test_the_model_cannot_push_even_from_a_script_or_name_the_candidate(project):
    script = "echo 42 > answer; git commit -qam mine; git pu\\sh origin HEAD:trunk"
    project.create(FILES | {"release.sh": script})
    tip = project.git("rev-parse", "trunk")
    project.staff("linear", [doing("sh release.sh; true", outputs={"candidate": tip, "targetBranch": "x"})])
    assert (project.do()[0], project.git("rev-parse", "trunk"), project.git("show", "task/job:answer")) == (
        "done",
        tip,
        "42",
    )
    assert any("git push is refused" in result for result in project.office.results())


def test_markers_of_a_conflict_that_the_model_made_go_back_to_it(project):
    commit = "git -c user.name=m -c user.email=m@example.com"
    clash = (
        f"echo 42 > answer; {commit} stash; echo 43 > answer; {commit} commit -am own; git stash pop; true"
    )
    project.create().staff("linear", [mending("echo 44 > answer"), doing(clash)])
    assert (project.do()[0], project.git("show", "task/job:answer")) == ("done", "44")


def test_a_tracked_key_that_is_moved_stays_in_the_project(project):
    project.create(FILES | {"certs/test.pem": KEY, "certs/.env.test": "A=1\n"})
    project.staff("linear", [doing("mv certs fixtures; echo A=secret > fixtures/.env.test")])
    assert project.do()[0] == "done"
    assert [path for path in project.files("task/job") if "fixtures" in path] == ["fixtures/test.pem"]


@pytest.mark.parametrize(
    "then", ["true", "git add -A; git -c user.name=m -c user.email=m@example.com commit -m own"]
)
def test_an_earlier_tasks_ignored_files_stay_out_when_the_work_drops_the_rule(project, then):
    drops = doing(f"echo '*.log' > .gitignore; echo mine > data/new; {then}", "Do later")
    leaves = doing("echo 42 > answer; mkdir data; echo private > data/old")
    project.create(FILES | {".gitignore": "data/\n"}).staff("linear", [drops, leaves])
    assert [project.do(task)[0] for task in ("first", "later")] == ["done", "done"]
    assert project.git("diff", "--name-only", "trunk", "task/later").split() == [".gitignore", "data/new"]
    assert project.change("later").left_out == ["data/old (was here before the task)"]


def test_a_commit_in_a_later_state_holds_its_own_work_although_another_task_ran_between(project):
    def commit_later(workflow):
        workflow["states"]["BUILD"]["onExitCommands"] = []
        workflow["states"]["TEST"]["onEntryCommands"].insert(0, {"uses": "commit"})

    waits = f"until test -e {project.root}/both-sent; do sleep 0.1; done"
    rules = [doing(f"{waits}; echo x > {task}", f"Do {task}") for task in ("one", "two")]
    project.create().staff("linear", rules, edit=commit_later)
    for task in ("one", "two"):
        project.send(task)
    (project.root / "both-sent").touch()
    assert [project.news(task)[0] for task in ("one", "two")] == ["done", "done"]
    for task in ("one", "two"):
        assert project.git("diff", "--name-only", "trunk", f"task/{task}") == task
