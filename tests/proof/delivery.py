"""Scenarios of the crash matrix for the built-in git steps, on the shipped `dev-qa-merge`."""

import json
import subprocess
import tempfile
from pathlib import Path

from mailcrew.settings.workflows import shipped_workflows
from tests.proof.scenarios import Scenario, shell
from tests.support.helpers import git

# Git does not ignore what set-up makes, and the tests fail on what a killed set-up leaves.
PROJECT = {
    ".gitattributes": "*.txt filter=crash\n",
    "setup.sh": "mkdir -p installed; echo half > installed/tool; ${CRASH_AGENT:+crash-point set-up}; echo whole > installed/tool\n",
    "test.sh": "set -e; grep -q whole installed/tool; ${CRASH_AGENT:+crash-point tests}; grep -q metres tides.txt\n",
    "tides.txt": "In metres:\n",
}
COMMANDS = {"setupCommand": "sh setup.sh", "testCommand": "sh test.sh"}
RECEIVE_HOOK = """#!/bin/sh
[ -n "$CRASH_AGENT" ] || exit 0
read -r old new ref
case $new in *[!0]*) what=push ;; *) what=removal ;; esac
crash-point "the $what of ${ref#refs/heads/}, ${0##*/}"
"""
REVIEWED = "review|answered"


def git_locks(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*.lock"))
    return sorted(str(path) for path in found if any(part.endswith(".git") for part in path.parts))


class Merge(Scenario):
    """The developer commits, verifies and pushes. QA reviews, and merges into a target that has moved on."""

    method = "merge"
    watches_git = True
    once_only = REVIEWED

    def arrange(self):
        self.plans = {"Add the low": ["Write low"], "Add the high": ["Write high"]}
        self.calls = {
            f"Write {tide}": shell(f"Write {tide}", f"echo 'metres, {tide}' > tides.txt; echo 6 > {tide}.txt; echo KEY=1 > .env")
            for tide in ("high", "low")
        }  # fmt: skip
        self.origin = self.crew.origin(PROJECT)
        self.start = git(self.origin, "rev-parse", "main")
        for name in ("pre-receive", "post-receive"):
            (self.origin / "hooks" / name).write_text(RECEIVE_HOOK)
            (self.origin / "hooks" / name).chmod(0o755)
        self.theirs = self.colleagues_commit()

        workflow = json.loads(shipped_workflows()["dev-qa-merge"].read_text())
        del workflow["states"]["ASSIGN"]
        workflow |= {"initialState": "IMPLEMENTING", "globalContext": COMMANDS}
        workflow["states"]["MERGE"]["onEntryCommands"] = [{"uses": "merge", "with": {"method": self.method}}]
        team = [{"hostname": "dev", "role": "developer"}, {"hostname": "qa", "role": "qa"}]
        dev, qa = (
            self.crew.agent(
                role, workflow=workflow, teamMembers=team, workspace={"projectRepo": "../origin.git"}
            )
            for role in ("developer", "qa")
        )
        dev.drop("# High\n\nAdd the high tide.", "high.md")
        return [dev, qa]

    def colleagues_commit(self):
        seed = self.crew.folder / "seed"
        (seed / "NEWS").write_text("From a colleague.\n")
        git(seed, "add", "NEWS")
        git(seed, "commit", "-qm", "News")
        git(self.origin, "fetch", "-q", str(seed), "HEAD:refs/colleague/news")
        return git(seed, "rev-parse", "HEAD")

    def answer(self, request):
        if not any("Review this commit" in turn.text for turn in request.turns):
            return super().answer(request)
        if git(self.origin, "rev-parse", "main") == self.start:
            git(self.origin, "update-ref", "refs/heads/main", self.theirs)
        self._note(REVIEWED)
        return {"finish": {"summary": "It is right.", "verdict": "approve"}}

    def worth_a_kill(self, turn, points):
        """Those in and after git, and each record of the run. Other scenarios have the other writes."""
        labels = [point.rpartition(" #")[0] for point in points]
        chosen = []
        for point, label, before, after in zip(
            points, labels, ["", *labels], [*labels[1:], ""], strict=False
        ):
            if label.startswith("inside "):
                keep = label != before
            elif label.startswith("after "):
                keep = not after.endswith("/run.json")  # nothing changes between the two
            else:
                keep = label.endswith(("/run.json", "/transcript.jsonl"))
            # QA's clone is made as the developer's was.
            chosen += [point] if keep and not (turn and "git clone" in label) else []
        return chosen

    def product(self):
        return self.delivered(["high"])

    def carry_on(self, launcher):
        self.turns[0].drop("# Low\n\nAdd the low tide.", "low.md")
        for agent in self.turns:
            launcher.once(agent)
        self.delivered(["high", "low"])

    def delivered(self, tasks):
        """Look as a user would. Returns the target's history."""
        origin, reports = self.origin, self.crew.mail()
        assert [(m.task_id, m.standing) for m in reports] == [(task, "done") for task in tasks], reports
        form = "--format=%H|%P|%(trailers:key=Task-Id,valueonly,separator=%x2C)"
        rows = [
            row.split("|")
            for row in git(
                origin, "log", "--first-parent", "--reverse", form, f"{self.theirs}..main"
            ).splitlines()
        ]
        parents = 2 if self.method == "merge" else 1
        assert [(row[2], len(row[1].split())) for row in rows] == [(task, parents) for task in tasks], rows
        for (commit, *_), report in zip(rows, reports, strict=True):
            assert commit[:7] in report.body, f"the report does not name {commit}: {report.body}"
        assert git(origin, "branch", "--format=%(refname:short)") == "main", "the task's branch is left"
        ever = set(git(origin, "log", "--all", "--format=", "--name-only").split())
        assert ever == {*PROJECT, *(f"{task}.txt" for task in tasks)} | ({"NEWS"} & ever), ever
        with tempfile.TemporaryDirectory() as clone:
            git(origin, "clone", "-q", ".", clone)
            tested = subprocess.run(" && ".join(COMMANDS.values()), shell=True, cwd=clone)
            assert tested.returncode == 0, "a fresh clone fails its test"
            assert Path(clone, "tides.txt").read_text() == f"metres, {tasks[-1]}\n"
        assert not (locks := git_locks(self.crew.folder)), locks
        return git(origin, "log", "--topo-order", "--format=%T %s", "main")


class Squash(Merge):
    """The same, squashed onto a target that has not moved."""

    method = "squash"

    def colleagues_commit(self):
        return self.start

    def worth_a_kill(self, turn, points):
        """Until the squashed commit is made, nothing differs from a merge."""
        made = max((at for at, point in enumerate(points) if "git commit-tree" in point), default=0)
        return super().worth_a_kill(turn, points[made:]) if turn == 1 else []
