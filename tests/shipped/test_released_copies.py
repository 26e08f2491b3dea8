"""A user's copy of a released workflow, which drives git by shell commands, goes on working.

The files in `released/` are as they were shipped. Never edit them.
"""

from pathlib import Path

from tests.support.helpers import git

RELEASED = Path(__file__).parent / "released"
TEAM = MANAGER, DEV, QA = "m_manager", "a_developer", "a_qa"


def test_the_released_dev_qa_merge_reworks_and_merges_a_task(office):
    seed, remote = office.write("seed/answer.txt", "41\n").parent, office.root / "project.git"
    for arguments in (["init", "-q", "-b", "trunk"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(seed, *arguments)
    git(office.root, "clone", "-q", "--bare", "seed", remote.name)

    def work(when, command):
        return {"purpose": "work", "anywhere": when, "replies": [{"shell": command}, {"finish": "Did it."}]}

    office.model.play(
        [
            work("Review this commit", "cat answer.txt"),
            work("has come back", "echo 42 > answer.txt"),
            work("Carry out the task", "echo 43 > answer.txt"),
            {"purpose": "evaluate", "when": "Did the review approve", "times": 1, "replies": ["false"]},
        ]
    )
    office.write("commands.json", {"buildSystem": {"testCommand": "grep -qx '4[23]' answer.txt"}})
    agent = {
        "workflowFile": str(RELEASED / "dev-qa-merge.workflow.json"),
        "customInstructionsFile": "../commands.json",
    }
    for who in TEAM:
        others = [other for other in TEAM if other != who]
        office.hire(who, others, agent=agent, workspace={"projectRepo": "../project.git"})
    office.start(*TEAM)
    office.send(MANAGER, "Answer", "Correct the answer.")

    assert office.ending("answer")[0] == "done"
    assert git(remote, "show", "trunk:answer.txt") == "42"
    merged = git(remote, "log", "--first-parent", "--format=%s", "trunk")
    assert merged.splitlines() == ["Merge task/answer", "Begin"]
