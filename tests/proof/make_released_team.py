"""Makes `released_team/`: a team that the released code left in mid-task.

Run: python -m tests.proof.make_released_team

Of the manifest, `keel` is done, the developer was killed in `hull`, and `mast` waits for it. The manager has
delegated two tasks to the researcher: one is held, and the report on the other is still unread.
"""

import json
import re
import shutil
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mailcrew.llm.scripted_server import ScriptedServer
from tests.proof.make_format_1 import LEFT_OUT, PLACE, keep
from tests.support import released
from tests.support.agents import Crew, flow
from tests.support.helpers import until
from tests.support.teams import delegating, send

KEPT = Path(__file__).with_name("released_team")
HOSTS = {"manager": "lead", "developer": "dev", "qa": "qa", "researcher": "researcher"}
NEEDS = {"keel": [], "hull": ["keel"], "mast": ["hull"]}
WORKFLOW = flow({
    "BUILDING": {"prompt": "Build it.", "onEntryCommands": [{"command": "echo {{taskId}} >> begun.txt"}]},
    "CHECKING": {"role": "qa", "onEntryCommands": [{"command": "echo {{taskId}} >> checked.txt"}]},
})  # fmt: skip


def hire(crew):
    """The manager, the developer, QA and the researcher."""
    members = [{"hostname": host, "role": role} for role, host in HOSTS.items()]
    team = [
        crew.agent(role, workflow=WORKFLOW, teamMembers=[each for each in members if each["role"] != role])
        for role in HOSTS
    ]
    team[0].configure(agent={"wipLimit": 3})
    tasks = [{"taskId": name, "spec": f"{name}.md", "dependsOn": needs} for name, needs in NEEDS.items()]
    (team[0].folder / "test.task-manifest.json").write_text(
        json.dumps({"workflowId": "test", "tasks": tasks})
    )
    for name in NEEDS:
        (team[0].folder / f"{name}.md").write_text(f"# Lay the {name}\n")
    return team


def script(hull, port):
    parts = ([send("researcher_researcher", subject)] for subject in ("Count the ships", "Name the port"))
    return [
        *delegating(*parts),
        {"purpose": "work", "anywhere": "Name the port", "replies": [port]},
        {"purpose": "work", "since": "Lay the hull", "replies": [{"shell": "echo plank >> hull.txt"}, hull]},
    ]  # fmt: skip


def put_back(folder):
    """As if the team had just stopped in `folder`. With the stored times, its tasks would have expired."""
    shutil.copytree(KEPT, folder, dirs_exist_ok=True)
    texts = {path: path.read_text() for path in folder.rglob("*") if path.is_file() and path.suffix != ".db"}
    second = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
    stopped = datetime.fromisoformat(max(second.findall("".join(texts.values()))) + ".999Z")
    age = datetime.now(UTC) - stopped - timedelta(seconds=1)
    for path, text in texts.items():
        moved = second.sub(lambda found: f"{datetime.fromisoformat(found[0]) + age:%Y-%m-%dT%H:%M:%S}", text)
        path.write_text(moved.replace(PLACE, str(folder)))


def make(folder):
    blocked = {"calls": [{"name": "finish", "arguments": {"status": "blocked", "summary": "Which coast?"}}]}
    with (
        tempfile.TemporaryDirectory() as code,
        ScriptedServer(script({"stall": "headers"}, blocked)) as model,
        closing(Crew(folder, model)) as crew,
    ):
        lead, dev, qa, researcher = hire(crew)
        lead.command = dev.command = qa.command = researcher.command = released.unpack(code)
        lead.run("send", "--from", "ann_owner", "-s", "Survey the harbour", "-b", "Ships and port.")
        for agent in (lead, dev, qa, lead):
            agent.once()
        researcher.once(code=1)
        dev.start()
        until(lambda: sum("echo plank" in str(seen.body) for seen in model.requests))
        until(lambda: len(dev.runs()[-1].commands) == 2)
        dev.kill()


if __name__ == "__main__":
    keep(make, KEPT, (*LEFT_OUT, "test.*flow.json", "test.task-manifest.json"))
