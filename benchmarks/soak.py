"""Sends many tasks through three agents, with kills, model errors and outages of the mailbox's git remote.

Usage: python benchmarks/soak.py [--tasks N] [--seed N] [--keep FOLDER]

Two developers build and one QA agent checks, each with its own clone of the mailbox. This script is their
manager. One developer is never killed, so that a leak has the whole run in which to show. It exits 0 only
if every task ended once, as it should, and nothing grew.
"""

import argparse
import json
import os
import random
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import psutil

from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.config.root import Config
from mailcrew.records.message import Message, Order
from mailcrew.records.workflow import Workflow
from mailcrew.system import clock, logs
from mailcrew.system.git import git
from mailcrew.transports.folder import FolderTransport
from mailcrew.workflow import admission, mail

STEADY, SHAKY, QA, MANAGER = "steady_developer", "shaky_developer", "qa_qa", "lead_manager"
IN_FLIGHT = 24
KILL_EVERY, OUTAGE_EVERY, DOOMED_EVERY = 20, 50, 50
MODEL_ERRORS = 0.02
STALL_S = 180
PARTS = 5
# How far the last fifth of the run may lie above the second. The first is for warming up.
ALLOWED = {
    "memory MB": (1.15, 0),
    "open files": (1, 4),
    "threads": (1, 2),
    "children": (1, 2),
    "own CPU ms/task": (1.5, 0),
    "all CPU ms/task": (1.5, 0),
}
FAULTS = (
    {"status": 503},
    {"status": 429, "headers": {"Retry-After": "1"}},
    {"status": 400},
    {"text": "Half a rep", "drop": True},
    {"text": "Neither a plan nor a call."},
)
WORKFLOW = {
    "id": "soak",
    "initialState": "BUILD",
    "terminalStates": ["DONE", "ESCALATED"],
    "states": {
        "BUILD": {
            "role": "developer",
            "prompt": "Build it.",
            "transitions": {"onSuccess": "CHECK", "onFailure": "ESCALATED"},
        },
        "CHECK": {
            "role": "qa",
            "prompt": "",
            "onEntryCommands": [{"command": "echo checked {{taskId}} >> ../../../journal"}],
            "transitions": {"onSuccess": "DONE", "onFailure": "ESCALATED"},
        },
        "DONE": {"role": "manager"},
        "ESCALATED": {"role": "manager"},
    },
}


def is_doomed(task: str) -> bool:
    return int(task.removeprefix("T-")) % DOOMED_EVERY == DOOMED_EVERY - 1


class Agent:
    def __init__(self, root: Path, name: str, llm: dict) -> None:
        self.name, self.folder = name, root / name
        self.process: subprocess.Popen | None = None
        git(root, "clone", "-q", "remote.git", f"{name}/post")
        hostname, role = name.split("_")
        self.config = {
            "agent": {
                "hostname": hostname,
                "role": role,
                "checkIntervalMs": 1000,
                "workflowFile": "../soak.json",
            },
            "mailbox": {"repoPath": str(self.folder / "post"), "gitSync": True},
            "workspace": {"path": str(self.folder / "workspace")},
            "manager": {"hostname": "lead"},
            "teamMembers": [{"hostname": "qa", "role": "qa"}, {"hostname": "lead", "role": "manager"}],
            "llm": llm,
        }
        (self.folder / "config.json").write_text(json.dumps(self.config))

    def start(self) -> None:
        with (self.folder / "console.txt").open("a") as console:
            command = [sys.executable, "-m", "mailcrew", "start"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=console, stderr=console)

    def stop(self, how: int = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def cpu(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:4])

    def gauges(self) -> dict[str, float]:
        process = psutil.Process(self.process.pid)
        return {
            "memory MB": process.memory_info().rss / 2**20,
            "open files": process.num_fds(),
            "threads": process.num_threads(),
            "children": len(process.children(recursive=True)),
        }


@dataclass
class Soak:
    root: Path
    tasks: int
    chance: random.Random
    sent: int = 0
    endings: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """By task, the outcome in each final notice."""
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    samples: list[list[dict[str, float]]] = field(default_factory=lambda: [[] for _ in range(PARTS)])
    marks: list[tuple[int, float, float, float]] = field(default_factory=list)
    """At each part's border: tasks ended, the steady daemon's own CPU time, everyone's, and the time."""
    back_at: float | None = None

    def run(self) -> None:
        git(self.root, "init", "-q", "--bare", "remote.git")
        (self.root / "soak.json").write_text(json.dumps(WORKFLOW))
        (self.root / "journal").touch()
        with ExitStack() as stack:
            self.model = stack.enter_context(ScriptedServer(self.answer))
            self.agents = {name: Agent(self.root, name, self.model.llm()) for name in (STEADY, SHAKY, QA)}
            self.post = FolderTransport(Config.model_validate(Agent(self.root, MANAGER, {}).config))
            self.bell = threading.Event()
            self.post.start(self.bell.set)
            stack.callback(self.post.close)
            for agent in self.agents.values():
                agent.start()
                stack.callback(agent.stop, signal.SIGTERM)
            self.churn()
            self.restore_remote()
            if not self.problems:
                self.drain()
        self.audit()

    def answer(self, request) -> dict:
        """The scripted model. It makes an interrupted call again, as a real one would."""
        self.model.requests.clear()
        if self.chance.random() < MODEL_ERRORS:
            self.counts["model errors"] += 1
            return self.chance.choice(FAULTS)
        if request.purpose == "plan":
            return {"plan": ["Build"]}
        task = re.search(r"Task (T-\d+):", "\n".join(turn.text for turn in request.turns))[1]
        if is_doomed(task):
            return {"finish": {"status": "failed", "summary": "It cannot be built."}}
        if any(turn.role == "tool" and turn.text.startswith("exit 0") for turn in request.turns):
            return {"finish": "Built it."}
        return {"shell": f"echo {task} > built.txt; echo built {task} >> ../../../journal"}

    def churn(self) -> None:
        ended, moved_at = 0, time.monotonic()
        while ended < self.tasks and not self.problems:
            if len(self.marks) <= ended * PARTS // self.tasks:
                self.mark()
            while self.sent < min(self.tasks, ended + IN_FLIGHT):
                self.send()
            self.bell.wait(0.25)
            self.bell.clear()
            self.listen()
            self.disturb()
            if len(self.endings) > ended:
                ended, moved_at = len(self.endings), time.monotonic()
            if time.monotonic() - moved_at > STALL_S:
                self.problems.append(f"No task has ended for {STALL_S} s.")
            if dead := [name for name, agent in self.agents.items() if agent.process.poll() is not None]:
                self.problems.append(f"{', '.join(dead)} exited unasked.")
            else:
                self.samples[len(self.marks) - 1].append(self.agents[STEADY].gauges())
        if not self.problems:
            self.mark()

    def mark(self) -> None:
        buried = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = buried.ru_utime + buried.ru_stime + sum(agent.cpu() for agent in self.agents.values())
        own = sum(psutil.Process(self.agents[STEADY].process.pid).cpu_times()[:2])
        self.marks.append((len(self.endings), own, cpu, time.monotonic()))
        print(f"{len(self.endings):,} of {self.tasks:,} tasks have ended", file=sys.stderr, flush=True)

    def send(self) -> None:
        task, to = f"T-{self.sent}", (STEADY, SHAKY)[self.sent % 2]
        asked = Message(
            id=uuid.uuid4().hex, date=clock.now(), sender=MANAGER, to=to, subject=task, body="Go."
        )
        self.post.send(admission.starting(Workflow.model_validate(WORKFLOW), task, asked, "BUILD", {}))
        self.sent += 1

    def listen(self) -> None:
        for delivery in self.post.fetch(free=True):
            notice = delivery.message
            if notice.standing == "held":
                # Three kills fell in one step. A person would say retry.
                order = Order(id=delivery.key, action="retry", task=notice.task_id, by="soak", at=clock.now())
                self.post.send(mail.control(order, notice.sender))
                self.counts["holds released"] += 1
            elif notice.standing not in (None, "waiting"):
                self.endings[notice.task_id][delivery.key] = notice.standing
            self.post.ack(delivery)

    def disturb(self) -> None:
        """By tasks, not by time, so that each part of the run gets as many faults."""
        if self.counts["kills"] < len(self.endings) // KILL_EVERY and self.chance.random() < 0.3:
            victim = self.agents[self.chance.choice([SHAKY, QA])]
            if (code := victim.stop()) != -signal.SIGKILL:
                self.problems.append(f"{victim.name} had exited unasked, with {code}.")
            victim.start()
            self.counts["kills"] += 1
        if self.back_at:
            if time.monotonic() > self.back_at:
                self.restore_remote()
        elif self.counts["outages"] < (len(self.endings) + OUTAGE_EVERY // 2) // OUTAGE_EVERY:
            (self.root / "remote.git").rename(self.root / "away.git")
            self.back_at = time.monotonic() + self.chance.uniform(0.5, 3)
            self.counts["outages"] += 1

    def restore_remote(self) -> None:
        if self.back_at:
            (self.root / "away.git").rename(self.root / "remote.git")
            self.back_at = None

    def drain(self) -> None:
        """A second ending would come late, so go on until every clone is in step and nothing is live."""
        deadline = time.monotonic() + STALL_S
        while (restless := self.restless()) and time.monotonic() < deadline:
            time.sleep(0.5)
            self.listen()
        if restless:
            self.problems.append(f"The team did not come to rest: {', '.join(restless[:5])}")

    def restless(self) -> list[str]:
        found, tip = [], git(self.root / "remote.git", "rev-parse", "HEAD")
        for name in (*self.agents, MANAGER):
            folder = self.root / name
            found += map(str, folder.glob("workspace/runs/.live/[0-9]*"))
            for box in ("priority", "normal", "control"):
                found += map(str, folder.glob(f"post/mailbox/*/{box}/*.md"))
            if git(folder / "post", "rev-parse", "HEAD") != tip:
                found.append(f"{name} is out of step")
        return found

    def audit(self) -> None:
        journal = Counter((self.root / "journal").read_text().splitlines())
        for task in (f"T-{number}" for number in range(self.tasks)):
            outcomes, right = list(self.endings[task].values()), "escalated" if is_doomed(task) else "done"
            if outcomes != [right]:
                self.problems.append(f"{task} ended as {outcomes}, not as ['{right}'].")
            elif right == "done" and not (journal[f"built {task}"] and journal[f"checked {task}"]):
                self.problems.append(f"{task} is reported done, but was not both built and checked.")
        self.counts["commands repeated"] = journal.total() - len(journal)
        if self.counts["commands repeated"] > self.counts["kills"]:
            self.problems.append("More commands were repeated than kills can account for.")
        for agent in self.agents.values():
            if re.search("Traceback|Unexpected error|is a bug", (agent.folder / "console.txt").read_text()):
                self.problems.append(f"{agent.name} printed an unexpected error.")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.root) and process.pid != os.getpid():
                    self.problems.append(f"Process {process.pid} ({process.name()}) outlived the team.")

    def figures(self) -> dict[str, list[float]]:
        """For each fifth of the run. The gauges are the steady developer's. `all CPU` includes git."""
        rows = {
            name: [statistics.median(s[name] for s in part) for part in self.samples]
            for name in self.samples[0][0]
        }
        spans = [[b - a for a, b in zip(*pair, strict=True)] for pair in pairwise(self.marks)]
        for column, name in enumerate(("own CPU", "all CPU", "wall"), 1):
            rows[f"{name} ms/task"] = [1000 * span[column] / span[0] for span in spans]
        return rows

    def report(self) -> bool:
        outcomes = Counter(outcome for told in self.endings.values() for outcome in told.values())
        print(", ".join(f"{number:,} {what}" for what, number in (*outcomes.items(), *self.counts.items())))
        if len(self.marks) == PARTS + 1:
            print(f"{'fifth of the run':<18}{''.join(f'{part + 1:>8}' for part in range(PARTS))}")
            for name, row in self.figures().items():
                print(f"{name:<18}{''.join(f'{value:8.0f}' for value in row)}")
                if name in ALLOWED and row[-1] > row[1] * ALLOWED[name][0] + ALLOWED[name][1]:
                    self.problems.append(f"{name} grew from {row[1]:.0f} to {row[-1]:.0f}.")
            print(f"{self.marks[-1][-1] - self.marks[0][-1]:.0f} s in all")
        elif not self.problems:
            self.problems.append("Too few measurements were taken.")
        self.problems += [
            f"There were no {what}." for what in ("kills", "outages", "model errors") if not self.counts[what]
        ]
        print(
            *self.problems[:20],
            f"FAILED: {len(self.problems):,} problems" if self.problems else "PASSED",
            sep="\n",
        )
        return not self.problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tasks", type=int, default=5000, help="at least 200; default 5000")
    parser.add_argument("--seed", type=int, default=0, help="for the faults; timing still varies")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and leave it")
    arguments = parser.parse_args()
    if arguments.tasks < 200:
        parser.error("--tasks must be at least 200, or a fifth of the run is too short to measure")
    with tempfile.TemporaryDirectory() as home:
        root = (arguments.keep or Path(home) / "soak").resolve()
        root.mkdir()
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=home, GIT_CONFIG_NOSYSTEM="1")
        logs.configure(None, console=False)
        soak = Soak(root, arguments.tasks, random.Random(arguments.seed))
        soak.run()
    sys.exit(not soak.report())


if __name__ == "__main__":
    main()
