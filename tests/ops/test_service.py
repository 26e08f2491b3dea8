"""Service files, for an agent whose folder has an awkward name."""

import json
import plistlib
import subprocess
import sys

import pytest

from mailcrew.ops import service
from mailcrew.records.errors import Refused
from mailcrew.settings.load import load
from mailcrew.system.secrets import keys_file
from tests.support.helpers import program

AWKWARD = 'my 100% "team" $HOME & it\'s é'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def agent_in(folder, role="qa", **config):
    folder.mkdir(parents=True)
    basics = {"agent": {"hostname": "box", "role": role}, "mailbox": {"repoPath": "../mail"}}
    (folder / "config.json").write_text(json.dumps(basics | config))
    return load(folder / "config.json")


def test_a_teams_units_are_installed_and_systemd_accepts_them(tmp_path):
    for role in ("qa", "developer"):
        agent_in(tmp_path / AWKWARD / role, role)
    argv = [sys.executable, "-m", "mailcrew", "service", "--install", "--format", "systemd"]
    said = subprocess.run(argv, cwd=tmp_path / AWKWARD, capture_output=True, text=True, check=True).stdout
    assert "systemctl --user enable --now mailcrew-box-qa.service" in said
    units = sorted((tmp_path / ".config" / "systemd" / "user").iterdir())
    assert len(units) == 2 and r"my 100%% \"team\" $$HOME" in units[0].read_text()
    verified = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert verified.returncode == 0 and "mailcrew" not in verified.stderr, verified.stderr


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_another_agents_file_is_not_overwritten(tmp_path, manager):
    first, second = (agent_in(tmp_path / team / "qa") for team in (AWKWARD, "other"))
    service.install(service.describe(first, manager))
    service.install(service.describe(first, manager))
    with pytest.raises(Refused, match="--name"):
        service.install(service.describe(second, manager))
    with pytest.raises(Refused, match="letters"):
        service.describe(second, manager, "../escape")
    with pytest.raises(Refused, match="Rename"):
        service.describe(agent_in(tmp_path / "two\nlines"), manager)


def test_the_plists_command_starts_the_agent_with_its_keys(crew, tmp_path):
    settings = agent_in(tmp_path / AWKWARD / "qa", llm=crew.model.llm(apiKeyEnv="MY_KEY"))
    keys_file().parent.mkdir(parents=True)
    keys_file().write_text("MY_KEY=from-the-file\n")
    inbox = settings.config.mailbox.repo_path / "mailbox" / "to_box_qa"
    inbox.mkdir(parents=True)
    (inbox / "task.md").write_text("# Task")
    job = plistlib.loads(service.describe(settings, "launchd").text.encode())
    env = job["EnvironmentVariables"] | {"HOME": str(tmp_path)}
    subprocess.run([*job["ProgramArguments"], "--once"], cwd=job["WorkingDirectory"], env=env, check=True)
    assert crew.model.requests[0].headers["authorization"] == "Bearer from-the-file"


def test_installing_names_the_variables_that_the_service_would_lose(tmp_path):
    agent_in(tmp_path / "qa", "qa", llm={"provider": "openai", "apiKeyEnv": "OUR_KEY"})
    env = {
        "HOME": str(tmp_path),
        "OUR_KEY": "never-shown",
        "SSH_AUTH_SOCK": "/s",
        "HTTPS_PROXY": "p",
        "EDITOR": "ed",
    }
    (folder := tmp_path / ".config" / "mailcrew").mkdir(parents=True)
    (folder / "env").write_text("HTTPS_PROXY=p\n# OUR_KEY=old\n")
    argv = [sys.executable, "-m", "mailcrew", "service", "--install", "--format", "systemd"]
    said = subprocess.run(
        argv, cwd=tmp_path / "qa", env=env, capture_output=True, text=True, check=True
    ).stdout
    assert "not for the service: OUR_KEY, SSH_AUTH_SOCK." in said and "never-shown" not in said
