"""Makes `format_1/`: an agent killed in mid-task. Run: python -m tests.proof.make_format_1

Once format 1 is released, that folder is never made again: later versions must read it as it is.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from mailcrew.llm.scripted_server import ScriptedServer
from tests.proof.matrix import scrub_environment
from tests.support.agents import Crew, flow
from tests.support.helpers import until

KEPT = Path(__file__).with_name("format_1")
PLACE = "/srv/example"
# Caches and views. Git cannot hold the first: it has a repository in it.
LEFT_OUT = (
    ".mailcrew",
    "children",
    "logs",
    "presence",
    ".github",
    "agent.lock",
    "console.txt",
    "config.json",
)
WORKFLOW = flow({
    "WRITING": {
        "prompt": "Write it.",
        "onEntryCommands": [{"command": "echo entered >> steps.txt"}],
        "onExitCommands": [{"command": "echo left >> steps.txt"}],
    },
    "CHECKING": {"onEntryCommands": [{"command": "grep second steps.txt"}]},
})  # fmt: skip


def script(last):
    return [
        {"purpose": "plan", "anywhere": "Write it.", "replies": [{"plan": ["First", "Second"]}]},
        {"purpose": "work", "since": "2. Second\n</item>", "replies": [{"shell": "echo second >> steps.txt"}, last]},
        {"purpose": "work", "when": "1. First\n</item>", "replies": [{"shell": "echo first >> steps.txt"}, {"finish": "Wrote the first."}]},
    ]  # fmt: skip


def make(folder):
    with ScriptedServer(script({"stall": "headers"})) as model, closing(Crew(folder, model)) as crew:
        dev = crew.agent()
        dev.run("send", "-s", "Ended", "-b", "An earlier task.")
        dev.once()
        dev = crew.agent(workflow=WORKFLOW)
        dev.run("send", "--workflow", "-s", "Tides", "-b", "Add a tide table.")
        dev.run("send", "--workflow", "--state", "CHECKING", "-s", "Queued", "-b", "Check.", "-p", "LOW")
        dev.start()
        until(lambda: sum("echo second" in str(seen.body) for seen in model.requests))
        until(lambda: len(dev.runs()[-1].commands) == 3)
        dev.kill()


def keep(make, kept, left_out):
    """Copy what `make` leaves in a temporary folder to `kept`, without that folder's path."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        scrub_environment(Path(home))
        make(Path(folder))
        for path in Path(folder).rglob("history.db"):
            with closing(sqlite3.connect(path, isolation_level=None)) as history:
                history.execute("UPDATE notices SET message = replace(message, ?, ?)", (folder, PLACE))
                history.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(folder, kept, ignore=shutil.ignore_patterns(*left_out))
        for path in filter(Path.is_file, kept.rglob("*")):
            if folder.encode() in path.read_bytes():
                if path.suffix == ".db":
                    sys.exit(f"{path} holds a path of this machine.")
                path.write_text(path.read_text().replace(folder, PLACE))


if __name__ == "__main__":
    keep(make, KEPT, LEFT_OUT)
