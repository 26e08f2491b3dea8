"""A scenario, as its YAML file gives it.

In any text, `${root}` is the scenario's scratch folder and `${port:NAME}` is a free port, the same one
wherever NAME is used. Shell commands run in that folder, with `agent` on the path.
"""

from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from mailcrew.records.base import Closed, Priority
from mailcrew.records.chat import Purpose
from mailcrew.records.event import Outcome

FOLDER = Path(__file__).parent / "scenarios"


class Task(Closed):
    to: str
    """A role."""
    subject: str
    body: str = ""
    sender: str = "person_owner"
    priority: Priority = "NORMAL"
    workflow: bool = False


class Event(Closed):
    when: str
    """A shell command, tried until it succeeds."""
    do: str
    """A shell command, run once after that."""


class Scenario(Closed):
    description: str
    agents: dict[str, dict[str, Any]]
    """By role, what its config has beyond `config`. It is `team_<role>`, in `team/<role>/`."""
    config: dict[str, Any] = Field(default_factory=dict)
    workflow: str | dict[str, Any] | None = None
    """A shipped workflow's name, or a whole workflow."""
    project: dict[str, str] | None = None
    """The files on `trunk` in `project.git`, which every agent clones."""
    files: dict[str, str | dict[str, Any]] = Field(default_factory=dict)
    """Further files; a mapping is written as JSON."""
    setup: str = ""
    """A shell command, run before the tasks are sent."""
    tasks: list[Task] = Field(default_factory=list)
    events: list[Event] = Field(default_factory=list)
    """What happens, in order, while the team runs."""
    script: list[dict[str, Any]] = Field(default_factory=list)
    """The scripted model's rules; see `mailcrew.llm.scripted.script`."""
    rescue: str = ""
    """A shell command for a team that comes to rest with a task held, as it then must."""
    outcomes: dict[str, Outcome] = Field(default_factory=dict)
    """By task id, how it must end."""
    checks: dict[str, str] = Field(default_factory=dict)
    """By what each shows, shell commands that must succeed afterwards."""
    prompts: list[str] = Field(default_factory=list)
    """Texts that the scripted model must have been shown. They are not looked for with `--live`."""
    unasked: list[Purpose] = Field(default_factory=list)
    """Steps for which the scripted model must not have been called."""
    scripted_only: bool = False
    """It tests what mailcrew does with one particular behaviour of a model, so `--live` skips it."""


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load(name: str) -> Scenario:
    return Scenario.model_validate(yaml.safe_load((FOLDER / f"{name}.yaml").read_text()))
