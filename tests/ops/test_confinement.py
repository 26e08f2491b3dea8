"""The sandbox and the masking of keys, from a task's arrival to its report."""

import shlex

from mailcrew.ops import detail
from mailcrew.records.config.root import Config
from mailcrew.records.stop import Stop
from mailcrew.settings.load import load
from mailcrew.system.shell import open_shell
from tests.support.agents import flow
from tests.support.helpers import program
from tests.support.operating import commands

KEY = "sk-test-4f9a1c77e2b85d03"


def test_a_sandboxed_command_cannot_write_outside_the_project_or_read_a_key(crew, tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MY_MODEL_KEY", KEY)
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "key").write_text(KEY)
    probe = f"touch ../outside {tmp_path}/outside; {{ cat {tmp_path}/home/key; env; }} > $0 2>&1; true"
    tools = [
        {"name": "write_file", "arguments": {"path": "../outside", "content": "x"}},
        {"name": "read_file", "arguments": {"path": str(tmp_path / "home" / "key")}},
    ]
    replies = [{"shell": probe.replace("$0", "model")}, {"calls": tools}, {"finish": "Tried."}]
    crew.model.play([{"purpose": "work", "replies": replies}])
    ending = commands(probe.replace("$0", "workflow")) + commands("touch ../trusted", sandbox=False)
    dev = crew.agent(
        workflow=flow({"A": {"prompt": "Work.", "onExitCommands": ending}}),
        llm=crew.model.llm(apiKeyEnv="MY_MODEL_KEY"),
        sandbox={"mode": "bubblewrap"},
        copilot={"permissions": {"shell": "allow", "read": "allow", "write": "allow"}},
    )
    dev.drop("# Probe")
    dev.once()
    for who in ("model", "workflow"):
        seen = (dev.project / who).read_text()
        assert "No such file" in seen and "PATH=" in seen and KEY not in seen
    assert not list(tmp_path.rglob("outside")) and (dev.workspace / "trusted").exists()
    assert not any(KEY in request.text for request in crew.model.requests)


def test_key_files_are_hidden_even_in_a_folder_that_can_be_read(crew, tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "keys"))
    files = [tmp_path / "keys" / name for name in ("mailcrew/env", "team.creds", "tls.key", "other")]
    files[0].parent.mkdir(parents=True)
    for file in files:
        file.write_text(file.name)
    config = Config(
        agent={"role": "qa"},
        mailbox={"repoPath": crew.repo},
        communication={
            "nats": {"servers": ["127.0.0.1"], "credentials": files[1], "tls": {"keyPath": files[2]}}
        },
        sandbox={"mode": "bubblewrap", "readable": [tmp_path / "keys"]},
    )
    shell = open_shell(config, tmp_path / "config.json")
    assert (
        shell.run(f"cat {shlex.join(map(str, files))}", crew.repo, Stop(), timeout_ms=60_000).stdout
        == "other"
    )


def test_a_key_that_turns_up_is_masked_wherever_we_write(crew, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_MODEL_KEY", KEY)
    replies = [{"shell": f"echo {KEY} | tee leaked"}, {"finish": f"The key is {KEY}."}]
    crew.model.play([{"purpose": "work", "replies": replies}])
    dev = crew.agent(
        workflow=flow(
            {"A": {"prompt": "Work.", "maxRetries": 0, "onExitCommands": commands("cat leaked; exit 1")}}
        ),
        llm=crew.model.llm(apiKeyEnv="MY_MODEL_KEY"),
        notify={"command": "cat > notified"},
    )
    dev.drop("# Leak")
    console = dev.once(code=1)
    assert crew.model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    settings = load(dev.path)
    views = [detail.show(settings, "leak"), *detail.diff(settings, "leak")]
    written = {
        "console": console.stdout + console.stderr,
        "log": settings.config.logging.path.read_text(),
        "mail": crew.told("escalated").body,
        "notification": (dev.folder / "notified").read_text(),
        "transcript": (dev.workspace / "runs" / "001" / "transcript.jsonl").read_text(),
        "shown": dev.run("show", "leak", "--transcript").stdout,
        **{type(view).__name__: view.model_dump_json() for view in views},
    }
    assert [place for place, text in written.items() if KEY in text or "***" not in text] == []
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert holders == [dev.project / "leaked"]
