"""A deliverable counts only if the workflow's commit will hold it."""

import pytest

from mailcrew.gates.completion import check_completion
from tests.support.helpers import git

BUILT_IN = {"uses": "commit"}
SHELL = {"command": "git add -A && git commit -qm 'Do {{taskId}}'"}


@pytest.fixture(autouse=True)
def repository(bench):
    git(bench.project, "init")
    bench.write({".gitignore": "notes/\n", "old.env": "A=1\n"})
    git(bench.project, "add", ".")
    git(bench.project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(bench.project, "commit", "-m", "Start")
    (bench.project / "lib").mkdir()
    bench.begin()


def findings(bench, step, fields=None, **gates):
    job = bench.job({"completionGates": gates, "onExitCommands": [step]}, **fields or {})
    return [reason for verdict in check_completion(job)[0] for reason in verdict.reasons]


@pytest.mark.parametrize("step", [BUILT_IN, SHELL])
def test_an_ignored_deliverable_counts_once_it_is_added_by_force(bench, step):
    bench.write({"notes/plan.md": "A plan."})
    (reason,) = findings(bench, step, deliverables=["notes/*.md"])
    assert reason.startswith("notes/plan.md would not be committed: git ignores it. Add it with `git add -f`")
    git(bench.project, "add", "-f", "notes/plan.md")
    assert findings(bench, step, deliverables=["notes/*.md"]) == []


@pytest.mark.parametrize(
    "command",
    [
        "true",
        "echo git add -A, git commit",
        "git add src && git commit",
        "git add -A; git add -f notes; git commit",
    ],
)
def test_an_ignored_deliverable_counts_where_no_commit_is_known_to_drop_it(bench, command):
    bench.write({"notes/plan.md": "A plan."})
    assert findings(bench, {"command": command}, deliverables=["notes/plan.md"]) == []


def test_a_deliverable_in_another_repository_does_not_count(bench):
    bench.write({"lib/a.py": "a = 1", "inner/b.py": "b = 1"})
    git(bench.project / "inner", "init")
    first, second = findings(bench, BUILT_IN, deliverables=["lib/a.py", "inner/b.py"])
    assert "lib is a submodule" in first
    assert "inner is a submodule or a repository of its own" in second


def test_a_deliverable_that_commits_leave_out_counts_only_if_allowed_or_tracked(bench):
    bench.write({"t1.env": "A=1", "old.env": "A=2"})
    (reason,) = findings(bench, BUILT_IN, deliverables=["t1.env", "old.env"])
    assert "commits leave out t1.env (may hold secrets)" in reason
    assert findings(bench, BUILT_IN | {"with": {"allow": ["{{taskId}}.env"]}}, deliverables=["t1.env"]) == []
    assert findings(bench, SHELL, deliverables=["t1.env"]) == []


def test_files_that_are_left_out_are_not_held_against_the_work(bench):
    bench.write({"web/node_modules/x/view.js": "// TODO: later", "web/view.js": "go();"})
    assert findings(bench, BUILT_IN, placeholder=True) == []
    assert findings(bench, BUILT_IN, placeholder=True, deliverables=["web"]) == []
    task = {"prompt": "Acceptance criteria:\n- view.js runs"}
    assert findings(bench, BUILT_IN, task, placeholder=True, deliverables="auto") == []
    assert len(findings(bench, SHELL, placeholder=True)) == 1
