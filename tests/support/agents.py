"""Real daemons in folders of their own, talking to the scripted model over HTTP.

def test_something(crew):                       # the fixture is in conftest.py
    crew.model.play([{"purpose": "work", "replies": [{"shell": "touch a"}, {"finish": "Made a."}]}])
    dev = crew.agent("developer", agent={"taskRetryCount": 0})
    dev.drop("# Make a")
    dev.once()
    assert crew.mail()[0].subject == "Assignment 001 completed: Make a"
"""

import json
import signal
import subprocess
import sys
import uuid
from datetime import UTC, datetime

from mailcrew.records.run import Run
from mailcrew.transports import mail_format
from tests.support.helpers import git, until

AGENT = [sys.executable, "-m", "mailcrew"]
MANAGER = "lead_manager"


def merged(base, more):
    if not (isinstance(base, dict) and isinstance(more, dict)):
        return more
    return base | {key: merged(base.get(key), value) for key, value in more.items()}


def flow(states, **top):
    """A workflow from short states: each is the developer's, and leads to the next, or to ESCALATED."""
    names = [*states, "DONE"]
    full = {
        name: merged(
            {
                "role": "developer",
                "prompt": "",
                "transitions": {"onSuccess": after, "onFailure": "ESCALATED"},
            },
            states[name],
        )
        for name, after in zip(states, names[1:], strict=True)
    }
    ends = {name: {"role": "manager"} for name in ("DONE", "ESCALATED")}
    return {
        "id": "test",
        "initialState": names[0],
        "terminalStates": list(ends),
        "states": full | ends,
        **top,
    }


class Crew:
    """One mailbox and one scripted model."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.repo = folder / "post"
        (self.repo / "mailbox").mkdir(parents=True)
        self.agents = []

    def agent(self, role="developer", hostname=None, workflow=None, **config):
        hostname = hostname or {"developer": "dev", "manager": "lead"}.get(role, role)
        base = {
            "agent": {"role": role, "hostname": hostname, "minWorkItems": 1},
            "mailbox": {"repoPath": str(self.repo)},
            "manager": {"hostname": "lead"},
            "llm": self.model.llm(),
        }
        agent = Agent(self.folder / f"{hostname}_{role}", merged(base, config), workflow)
        self.agents.append(agent)
        return agent

    def mail(self, address=MANAGER, repo=None):
        """All that was ever delivered to an address, oldest first, without control messages."""
        home = (repo or self.repo) / "mailbox" / f"to_{address}"
        while True:
            try:
                paths = {
                    p.name: p
                    for box in ("priority", "normal", "background", "archive")
                    for p in home.glob(f"{box}/*.md")
                }
                read = [
                    mail_format.parse(p.read_bytes(), p.name, datetime.now(UTC), "NORMAL")[0]
                    for p in paths.values()
                ]
            except FileNotFoundError:
                continue  # its owner has just archived it
            return sorted(read, key=lambda message: message.date)

    def told(self, standing, address=MANAGER):
        """Wait for a report or escalation that says a task stands so."""
        found = until(
            lambda: [m for m in self.mail(address) if m.standing == standing], f"a '{standing}' report"
        )
        return found[-1]

    def origin(self, files=None):
        """A bare repository with one commit on main."""
        bare, seed = self.folder / "origin.git", self.folder / "seed"
        git(self.folder, "init", "-q", "--bare", str(bare))
        git(self.folder, "clone", "-q", str(bare), str(seed))
        for name, text in (files or {"README.md": "A project.\n"}).items():
            (seed / name).parent.mkdir(parents=True, exist_ok=True)
            (seed / name).write_text(text)
        git(seed, "add", "-A")
        git(seed, "commit", "-qm", "Start")
        git(seed, "push", "-q", "origin", "HEAD:main")
        return bare

    def close(self):
        for agent in self.agents:
            if agent.process and agent.process.poll() is None:
                agent.stop()


class Agent:
    command = AGENT

    def __init__(self, folder, config, workflow=None):
        self.folder, self.config, self.process = folder, config, None
        self.id = f"{config['agent']['hostname']}_{config['agent']['role']}"
        self.workspace = folder / "workspace"
        self.project = self.workspace / "project"
        self.inbox = folder / config["mailbox"]["repoPath"] / "mailbox" / f"to_{self.id}"
        self.path = folder / "config.json"
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(workflow, dict):
            (folder / "test.workflow.json").write_text(json.dumps(workflow))
            workflow = "test.workflow.json"
        self.configure(**({"agent": {"workflowFile": str(workflow)}} if workflow else {}))

    def configure(self, **changes):
        self.config = merged(self.config, changes)
        self.path.write_text(json.dumps(self.config, indent=2))

    def drop(self, text, name=None):
        """Put a handwritten file in the inbox, by rename."""
        self.inbox.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "draft"
        draft.write_bytes(text.encode() if isinstance(text, str) else text)
        return draft.rename(self.inbox / (name or f"{uuid.uuid4().hex[:8]}.md"))

    def run(self, *arguments, code=0, **options):
        """Run `agent ...` in this agent's folder. `code=None` takes any exit code."""
        options.setdefault("input", "")
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=200,
            **options,
        )
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert not any(sign in done.stderr for sign in ("Traceback", "Unexpected error", "is a bug")), (
            done.stderr
        )
        return done

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def once(self, code=0, **options):
        return self.run("start", "--once", code=code, **options)

    def start(self, wait=True, **options):
        before = len(self.events("ready"))
        with (self.folder / "console.txt").open("a") as console:
            self.process = subprocess.Popen(
                [*self.command, "start"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                **options,
            )
        if wait:
            until(
                lambda: len(self.events("ready")) > before or self.process.poll() is not None,
                f"{self.id} to start",
            )
            assert self.process.poll() is None, self.console
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)

    @property
    def console(self):
        return (self.folder / "console.txt").read_text()

    def events(self, name=None):
        log = self.folder / "logs" / "agent.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [event for event in map(json.loads, lines) if name in (None, event["event"])]

    def runs(self):
        return [
            Run.model_validate_json(path.read_bytes())
            for path in sorted(self.workspace.glob("runs/*/run.json"))
        ]

    def items(self, folder):
        return sorted(path.name for path in (self.workspace / "tasks" / folder).glob("*.md"))
