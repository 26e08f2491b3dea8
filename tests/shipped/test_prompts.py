"""The prompts of the shipped workflows, whole, as the model gets them. To renew the files in `prompts/`:

RENEW_PROMPTS=1 .venv/bin/python -m pytest tests/shipped/test_prompts.py
"""

import json
import os
import re
from pathlib import Path

import pytest

from tests.shipped.test_workflows import DEV, MANAGER, QA, doing, remote, staff

__all__ = ["remote"]

SNAPSHOTS = Path(__file__).parent / "prompts"
RENEW = bool(os.environ.get("RENEW_PROMPTS"))
ANALYST = "a_requirements-analyst"
REJECT = {"summary": "answer.txt should hold 42.", "verdict": "reject"}
REPORT = "## Findings\\n`answer.txt` holds 41.\\n## Recommendation\\nWait.\\n"
OUTPUTS = {"summary": "Read.", "outputs": {"headline": "It is 41", "risk": "low"}}
TRACED = "echo REQ-answer-1 | tee answer.sh > test_answer.sh"
PLAYS = {
    "hello-world": ([DEV], [doing("echo Hello > hello.txt")]),
    "linear": ([DEV], [doing("echo 42 > answer.txt")]),
    "dev-qa-merge": (
        [MANAGER, DEV, QA],
        [
            {"purpose": "work", "anywhere": "+40", "replies": [{"finish": REJECT}]},
            doing("true", "Review this commit"),
            doing("echo 42 > answer.txt", "has come back"),
            doing("echo 40 > answer.txt"),
        ],
    ),
    "regulatory": (
        [ANALYST, DEV, QA],
        [
            doing(
                "mkdir -p docs/requirements; echo REQ-answer-1 It shall be 42. > docs/requirements/answer.md",
                "Write the requirements",
            ),
            doing("echo REQ-answer-1 > answer.sh", "Implement every"),
            doing(TRACED, "has come back"),
            doing("true"),
        ],
    ),
    "quality-pipeline": (
        [DEV],
        [
            doing(f"mkdir -p reports; printf '{REPORT}' > reports/answer.md", "write a report"),
            {"purpose": "work", "replies": [{"finish": OUTPUTS}]},
        ],
    ),
}


def rendered(office):
    """The first request of each conversation, less what differs from run to run."""
    parts = []
    for seen in office.model.requests:
        request = seen.request
        if all(turn.role != "assistant" for turn in request.turns):
            tools = ", ".join(tool.name for tool in request.tools) or "none"
            parts.append(f"======== {seen.purpose} (tools: {tools})")
            parts += [f"---- {turn.role}\n{turn.text}" for turn in request.turns]
    text = "\n\n".join(parts).replace(str(office.root), "/team") + "\n"
    text = re.sub(r"\b(?=[a-f]*\d)[0-9a-f]{7,40}\b|\b[a-f]{7,40}\b", "HASH", text)
    return re.sub(r"\b\d+(\.\d+)? m?s\b", "TIME", text)


@pytest.mark.usefixtures("remote")
@pytest.mark.parametrize("name", PLAYS)
def test_the_prompts_are_the_committed_ones(office, name):
    agents, rules = PLAYS[name]
    plan = {"title": "Do the task", "content": "Do as the task says."}
    verdict = json.dumps({"score": 1, "verdict": "pass", "reason": "Sound."})
    office.model.play(
        [
            *rules,
            {"purpose": "plan", "replies": [{"plan": [plan]}]},
            {"purpose": "judge", "replies": [verdict]},
        ]
    )
    staff(office, name, agents, {"testCommand": "test -f answer.txt"})
    office.send(agents[0], "Answer", "The answer must be 42.")
    assert office.ending("answer")[0] == "done"
    snapshot = SNAPSHOTS / f"{name}.txt"
    if RENEW:
        snapshot.write_text(rendered(office))
    assert rendered(office) == snapshot.read_text(), __doc__
