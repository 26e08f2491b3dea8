import json

from tests.support.agents import flow
from tests.support.helpers import git


def test_a_rehearsal_runs_every_role_and_touches_nothing_real(crew, tmp_path):
    def commands(text, **fields):
        return {"onEntryCommands": [{"command": text, **fields}]}

    workflow = flow({
        "WORK": {"prompt": "Build {{taskDescription}}.", "requiredOutputs": ["note"]},
        "CHECK": commands(f"echo {{{{word}}}} >> {tmp_path}/ran && git push -q origin HEAD:rehearsed")
        | {"role": "qa", "transitions": {"onFailure": "WORK"}},
        "ASK": {"approval": {"prompt": "Ship?"}},
        "SHIP": commands(f"touch {tmp_path}/shipped", idempotent=False),
    })  # fmt: skip
    dev, origin = crew.agent(workflow=workflow), crew.origin()
    rehearse = [
        "test-workflow",
        "test.workflow.json",
        "--task",
        "a shed",
        "--set",
        "word=hi",
        "--repo",
        origin,
    ]

    shown = dev.run(*rehearse, "--dry-run").stdout
    assert "Build a shed." in shown and "would run: echo hi >>" in shown and not (tmp_path / "ran").exists()

    result = dev.json(*rehearse, "--fail", "CHECK")
    assert list(result) == ["path", "outcome", "notes", "report", "spent"]
    assert result["path"] == ["WORK", "CHECK", "WORK", "CHECK", "ASK", "SHIP", "DONE"]
    assert (tmp_path / "ran").read_text() == "hi\n" and not (tmp_path / "shipped").exists()
    assert not crew.model.requests and not crew.mail() and not git(origin, "branch", "--list", "rehearsed")

    assert json.loads(dev.run(*rehearse, "--fail", "ASK", "--json", code=1).stdout)["outcome"] == "escalated"

    crew.model.play(
        [{"purpose": "work", "replies": [{"finish": {"summary": "ok", "outputs": {"note": "n"}}}]}]
    )
    dev.run(*rehearse, "--live", "--side-effects")
    assert (tmp_path / "shipped").exists() and [seen.purpose for seen in crew.model.requests] == [
        "plan",
        "work",
    ]
