"""Runs one scenario under `agent team start --once`, with real daemons and git, and checks the results."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.ops import sending
from mailcrew.records.usage import Usage
from mailcrew.settings.load import load, load_config
from mailcrew.settings.workflows import shipped_workflows
from mailcrew.store.runs import Store
from smoke_tests.scenario import Scenario

Overlay = Mapping[str, Any]

_SEED_PROJECT = """
    git init -q --bare -b trunk project.git && cd seed && git init -q -b trunk && git add -A &&
    git -c user.name=Seed -c user.email=seed@example.invalid commit -q --no-gpg-sign -m 'Begin' &&
    git push -q ../project.git trunk
"""


@dataclass
class Result:
    output: str = ""
    faults: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    def __str__(self) -> str:
        return "\n".join([self.output, *self.faults])


def run(
    scenario: Scenario,
    root: Path,
    model: ScriptedServer | None,
    overlay: Overlay | None = None,
    env: Mapping[str, str] = {},
    timeout: float = 240,
) -> Result:
    """`overlay` is merged over every agent's config. With no scripted `model`, it must name a real one."""
    scenario, overlay = _filled(scenario, overlay or {}, root)
    if model:
        model.play(scenario.script)
    stage = _Stage(scenario, root, env)
    stage.lay_out(merged({"llm": model.llm()} if model else {}, overlay))
    stage.send_tasks()
    stage.play(time.monotonic() + timeout)
    stage.check()
    if model:
        shown = "\n".join(seen.text for seen in model.requests)
        unseen = [text for text in scenario.prompts if text not in shown]
        stage.result.faults += [f"The model was never shown {text!r}." for text in unseen]
        needless = {seen.purpose for seen in model.requests} & set(scenario.unasked)
        stage.result.faults += [f"The model was asked to {purpose}." for purpose in needless]
    return stage.result


def merged(base: Overlay, more: Overlay) -> dict[str, Any]:
    both = [key for key in more if isinstance(more[key], Mapping) and isinstance(base.get(key), Mapping)]
    return {**base, **more, **{key: merged(base[key], more[key]) for key in both}}


class _Stage:
    def __init__(self, scenario: Scenario, root: Path, env: Mapping[str, str]) -> None:
        self.scenario, self.root, self.result = scenario, root, Result()
        self.configs = {role: root / "team" / role / "config.json" for role in scenario.agents}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1", **env}
        self.exit_code: int | None = None

    def lay_out(self, overlay: Overlay) -> None:
        scenario, roles = self.scenario, list(self.configs)
        shared: dict[str, Any] = {
            "agent": {"hostname": "team", "minWorkItems": 1},
            "mailbox": {"repoPath": "../shared-mailbox"},
            "manager": {"hostname": "team", "role": "manager"},
        }
        files = {f"seed/{name}": text for name, text in (scenario.project or {}).items()} | scenario.files
        if scenario.project:
            shared["workspace"] = {"projectRepo": str(self.root / "project.git")}
        if flow := scenario.workflow:
            shared["agent"]["workflowFile"] = "../team.workflow.json"
            text = shipped_workflows()[flow].read_text() if isinstance(flow, str) else flow
            files["team/team.workflow.json"] = text
        for role, own in scenario.agents.items():
            others = [{"hostname": "team", "role": other} for other in roles if other != role]
            identity = {"agent": {"role": role}, "teamMembers": others}
            files[f"team/{role}/config.json"] = reduce(
                merged, [shared, identity, overlay, scenario.config, own]
            )
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(
                content if isinstance(content, str) else json.dumps(content, indent=2)
            )
        for command in (_SEED_PROJECT if scenario.project else "", scenario.setup):
            if fault := self.shell(command):
                raise RuntimeError(f"The scenario cannot be set up: {fault}")

    def send_tasks(self) -> None:
        for task in self.scenario.tasks:
            letter = sending.NewTask(**task.model_dump(by_alias=False) | {"to": f"team_{task.to}"})
            sending.send(load(self.configs[task.to]), letter)

    def play(self, deadline: float) -> None:
        log, faults = self.root / "team.log", self.result.faults
        with log.open("wb") as output:
            command = [sys.executable, "-m", "mailcrew", "team", "start", "--once"]
            team = subprocess.Popen(command, cwd=self.root, env=self.env, stdout=output, stderr=output)
        try:
            for event in self.scenario.events:
                while (
                    (early := self.shell(event.when)) and team.poll() is None and time.monotonic() < deadline
                ):
                    time.sleep(0.1)
                if fault := early or self.shell(event.do):
                    faults.append(f"An event did not take place: {fault}")
                    return
            self.exit_code = team.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            faults.append("The team did not come to rest in time.")
        finally:
            team.terminate()
            team.wait()
            self.result.output = log.read_text(errors="replace")

    def check(self) -> None:
        runs, faults, wanted = [], self.result.faults, self.scenario.outcomes
        if fault := self.shell(self.scenario.rescue):
            faults.append(f"The rescue failed: {fault}")
        for path in self.configs.values():
            with closing(Store(load_config(path).workspace)) as store:
                runs += store.history.runs()
                self.result.usage += sum((store.run(live).usage for live in store.live()), Usage())
        self.result.usage += sum((summary.usage for summary in runs), Usage())
        for task, outcome in wanted.items():
            endings = [summary.outcome for summary in runs if summary.task_id == task and summary.outcome]
            if endings != [outcome]:
                faults.append(f"{task} should end once, as {outcome}, but ended as {endings}.")
        if self.exit_code != bool(self.scenario.rescue or {"failed", "escalated"} & set(wanted.values())):
            faults.append(f"`agent team start --once` exited {self.exit_code}.")
        for claim, command in self.scenario.checks.items():
            if fault := self.shell(command):
                faults.append(f"Not true: {claim}. {fault}")

    def shell(self, command: str) -> str | None:
        """What went wrong, if anything."""
        done = subprocess.run(
            ["sh", "-ec", command], cwd=self.root, env=self.env, capture_output=True, text=True, timeout=120
        )
        return (
            f"`{command}` exited {done.returncode}: {done.stdout}{done.stderr}" if done.returncode else None
        )


def _filled(scenario: Scenario, overlay: Overlay, root: Path) -> tuple[Scenario, Overlay]:
    @cache
    def port(name: str) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return str(probe.getsockname()[1])

    text = json.dumps([scenario.model_dump(), overlay]).replace("${root}", json.dumps(str(root))[1:-1])
    # A port that stands alone becomes a number.
    text = re.sub(
        r'(?<!\\)"\$\{port:(\w+)\}"|\$\{port:(\w+)\}', lambda found: port(found[1] or found[2]), text
    )
    data, overlay = json.loads(text)
    return Scenario.model_validate(data), overlay
