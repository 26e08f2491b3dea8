"""Every example in the docs is validated, and every link leads somewhere."""

import json
import re
import shlex

import pytest
import typer
import yaml

from mailcrew.checks.config import check_config
from mailcrew.checks.workflow import check_workflow_text
from mailcrew.cli import main
from mailcrew.records.roles import Roles
from mailcrew.settings import jsonc
from mailcrew.settings.document import Document
from mailcrew.settings.workflows import read_manifest
from tests.support.agents import flow, merged
from tests.support.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.M | re.S)
# An example names files, programs and repositories that only its reader has.
ELSEWHERE = re.compile(r"does not exist|not (in|inside) a git|is not a git|not on the PATH", re.I)


def examples(*kinds):
    found = [
        pytest.param(block[2], id=f"{page.name}:{page.read_text().count(chr(10), 0, block.start()) + 1}")
        for page in PAGES
        for block in FENCE.finditer(page.read_text())
        if block[1] in kinds
    ]
    assert found
    return found


def errors(findings):
    return [str(finding) for finding in findings if finding.severity == "error"]


@pytest.mark.parametrize("text", examples("jsonc config"))
def test_a_config_example_is_valid(text, tmp_path):
    config = merged({"agent": {"role": "developer"}, "mailbox": {"repoPath": "."}}, jsonc.loads(text))
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert not [
        error for error in errors(check_config(tmp_path / "config.json")[1]) if not ELSEWHERE.search(error)
    ]


@pytest.mark.parametrize("text", examples("jsonc workflow"))
def test_a_workflow_example_is_valid(text):
    assert not errors(check_workflow_text(text, "example"))


@pytest.mark.parametrize("text", examples("jsonc state"))
def test_a_state_example_is_valid(text):
    state = jsonc.loads(text)
    named = set(re.findall(r'"(?:to|onSuccess|onFailure)": "(\w+)"', text)) - {"DONE", "ESCALATED"}
    workflow = flow({"EXAMPLE": {"prompt": "Work."} | state} | {name: {} for name in sorted(named)})
    assert not errors(check_workflow_text(json.dumps(workflow), "example"))


@pytest.mark.parametrize("text", examples("json roles"))
def test_a_roles_example_is_valid(text):
    assert Roles.model_validate_json(text).by_name


@pytest.mark.parametrize("text", examples("json manifest"))
def test_a_manifest_example_is_valid(text):
    document = Document(ROOT / "example.json", text)
    assert read_manifest(document) and not errors(document.findings)


@pytest.mark.parametrize("text", examples("yaml pre-commit"))
def test_a_pre_commit_example_names_our_hooks(text):
    ours = {hook["id"] for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
    assert {hook["id"] for hook in yaml.safe_load(text)["repos"][0]["hooks"]} == ours


@pytest.fixture(scope="module")
def agent():
    return typer.main.get_command(main.application(list(main.COMMANDS)))


@pytest.mark.parametrize("text", examples("sh", "console"))
def test_a_command_example_uses_real_commands_and_flags(text, agent):
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\$ |&& |bin/)agent (.*)", line):
            words, command = shlex.split(re.split(r" (?:&&|\||[<>]) ", found[1])[0], comments=True), agent
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {
                name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)
            }
            assert {
                word.split("=")[0] for word in words if re.match(r"--?[a-z][\w-]*(=|$)", word)
            } <= known, line
        for script in re.findall(r"^(?:scripts|\.ci)/[\w-]+", line):
            assert (ROOT / script).is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]
