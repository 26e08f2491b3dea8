"""One run at its gates, with a real project, shell and quota. Only the model is scripted."""

import json
import subprocess
import sys
from pathlib import Path

from mailcrew.llm.quota.spending import Quota
from mailcrew.llm.scripted.script import ScriptedLLM
from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.records.config.root import Config
from mailcrew.records.run import Run
from mailcrew.records.settings import Settings
from mailcrew.records.stop import Stop
from mailcrew.records.workflow import Workflow
from mailcrew.step_job import StepJob
from mailcrew.store.transcript import FileTranscript
from mailcrew.system import clock
from mailcrew.system.shell import open_shell


def item(summary, title="Do it", number=1):
    return {"number": number, "title": title, "content": title, "status": "done", "summary": summary}


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.project = folder / "workspace" / "project"
        self.project.mkdir(parents=True)
        self.checkout = Checkout(self.project, folder / "scratch")
        self.baseline, self.commands, self.llm = None, [], ScriptedLLM()

    def write(self, files):
        for name, content in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def begin(self, files=None):
        """Start the run, on a project that has these files."""
        self.write(files or {})
        self.baseline = self.checkout.snapshot()

    def job(self, state, *replies, context=None, local=None, quota=None, **fields):
        """The scripted model gives `replies`, each once."""
        self.llm = ScriptedLLM([{"times": 1, "replies": [reply]} for reply in replies])
        config = Config.model_validate(
            {
                "agent": {"role": "developer", "hostname": "box"},
                "mailbox": {"repoPath": self.folder / "mail"},
                "workspace": {"path": self.folder / "workspace"},
                "quota": quota or {},
            }
        )
        flow = Workflow.model_validate(
            {
                "id": "flow",
                "initialState": "WORK",
                "terminalStates": [],
                "globalContext": local or {},
                "states": {"WORK": {"role": "developer", "prompt": "Work.", **state}},
            }
        )
        now = clock.now()
        run = Run.model_validate(
            {
                "id": "001",
                "uid": "uid",
                "origin": {"transport": "folder", "key": "key", "date": now},
                "subject": "Report",
                "prompt": "Write the report.",
                "task": {"taskId": "t1", "currentState": "WORK", "context": context or {}},
                "policy": {"agent": "box_developer", "role": "developer", "manager": "box_manager"},
                "created_at": now,
                "updated_at": now,
                "baseline": self.baseline,
                "items": [item("Wrote it.")],
                **fields,
            }
        )
        return StepJob(
            settings=Settings(path=self.folder / "config.json", config=config),
            flow=flow,
            run=run,
            stop=Stop(),
            checkout=self.checkout,
            shell=open_shell(config, self.folder / "config.json"),
            llm=self.llm,
            meter=Quota(config).meter("t1", "NORMAL", run.usage, lambda usage: None),
            transcript=FileTranscript(self.folder / "transcript.jsonl"),
            ran=lambda command, output: self.commands.append((command, output.exit_code)),
        )

    @property
    def asked(self):
        """What the scripted model was last asked."""
        return self.llm.requests[-1].turns[-1].text


def agent(folder, *arguments):
    command = [Path(sys.executable).with_name("agent"), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def run_task(folder, *rules):
    """Take one task through `flow.json` on a real daemon, and return its runs."""
    config = {
        "agent": {"role": "developer", "hostname": "box", "workflowFile": "flow.json"},
        "mailbox": {"repoPath": "mail", "gitSync": False},
        "workspace": {"path": "workspace"},
        "llm": {"provider": "scripted", "script": "script.json"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "script.json").write_text(json.dumps({"rules": rules}))
    sent = agent(
        folder, "send", "--to", "box_developer", "--workflow", "-s", "Tides", "-b", "Report on them."
    )
    assert sent.returncode == 0, sent.stderr
    done = agent(folder, "start", "--once")
    files = sorted(folder.glob("workspace/runs/*/run.json"))
    assert files, done.stdout + done.stderr
    return [Run.model_validate_json(file.read_bytes()) for file in files]
