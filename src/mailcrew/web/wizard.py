"""Lays out a first team from the wizard's answers, as `agent team init` does."""

import re
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from mailcrew.ops.team import scaffold
from mailcrew.ops.views import masked
from mailcrew.records.base import Closed, Record
from mailcrew.records.errors import Refused
from mailcrew.records.finding import Finding
from mailcrew.settings.acp_agents import provider_keys
from mailcrew.web import editable, workflows
from mailcrew.web.errors import Conflict
from mailcrew.web.requests import Body
from mailcrew.web.team import Team

_Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[^\x00-\x1f]*$")]
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,99}")
# git would read a leading `-` as an option, and `name::` as a helper program to run.
_NO_REPOSITORY = re.compile(r"-|[\w+.-]+::")


class Model(Closed):
    provider: Literal[
        "auto", "anthropic", "openai", "copilot", "acp", "local", "claude", "codex", "gemini"
    ] = "auto"
    model: _Line = ""
    base_url: _Line = ""
    api_key_env: _Line = ""
    command: _Line = ""
    """For `acp`. It is saved in the configs."""

    def block(self) -> dict[str, str]:
        given = self.model_dump(exclude_defaults=True)
        return given | provider_keys(self.provider) if "provider" in given else given


class Answers(Body):
    workflow: str
    """A shipped workflow's name."""
    name: _Line = "team"
    repository: _Line = ""
    test_command: _Line = ""
    """This and the next three are saved in the custom instructions, for the workflow to use."""
    setup_command: _Line = ""
    """Blank: it is proposed from the project's files."""
    build_command: _Line = ""
    lint_command: _Line = ""
    llm: Model = Field(default_factory=Model)


class Created(Record):
    agents: list[str]
    findings: list[Finding]
    notes: list[str] = Field(default_factory=list)
    """Which commands were proposed, or why none was."""


def set_up(team: Team, answers: Answers) -> Created:
    """Starts nothing. Raises `MailcrewError`, and then has written nothing."""
    template = workflows.template(answers.workflow)
    if template.needs_repository and not answers.repository:
        raise Refused("This workflow pushes a branch, so it needs a repository.")
    if template.needs_tests and not answers.test_command:
        raise Refused("This workflow runs the project's tests, so it needs a test command.")
    if _NO_REPOSITORY.match(answers.repository):
        raise Refused("Give the repository as a URL or a path that `git clone` takes.")
    if answers.llm.api_key_env and not _VARIABLE.fullmatch(answers.llm.api_key_env):
        raise Refused(
            "Give the name of the variable that holds the key, such as OPENAI_API_KEY, not the key."
        )
    plan = scaffold.Plan(
        workflow=template.id,
        folder=team.new_folder,
        name=answers.name,
        repo=answers.repository or None,
        llm=answers.llm.block(),
        setup_command=answers.setup_command or None,
        test_command=answers.test_command,
        build_command=answers.build_command,
        lint_command=answers.lint_command,
        propose=True,
    )
    with editable.saving:
        if team.entry():
            raise Conflict("There is a team here already. Change it under Settings.")
        layout = scaffold.init(plan)
    agents = [agent.config.agent_id for agent in team.agents()]
    return masked(Created(agents=agents, findings=layout.findings, notes=layout.notes))
