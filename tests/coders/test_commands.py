"""The shell tool: what a model sees of a command, and what the report is told."""

import os
import re
import shlex
import socket
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.coders.tools.catalog import work_tools
from mailcrew.coders.tools.commands import MAX_BACKGROUND, MAX_SAVED
from mailcrew.coders.tools.screen import as_displayed
from mailcrew.records.errors import Refused, Stopped
from mailcrew.system import secrets
from mailcrew.system.shell import open_shell
from tests.support.coding import Desk
from tests.support.helpers import git, program, until

PYTHON = shlex.quote(os.path.realpath(sys.executable))


class Attempt:
    def __init__(self, desk, permissions=None, **fields):
        self.brief = desk.brief(permissions, **fields)
        self.tools = {tool.spec.name: tool for tool in work_tools(self.brief, desk.project, desk.stop)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.brief.cleanup.close()

    def run(self, command, **options):
        return self.tools["shell"].call({"command": command, **options})

    def read(self, path, **options):
        return self.tools["read_file"].call({"path": path, **options})


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def attempt(desk):
    with Attempt(desk) as attempt:
        yield attempt


@pytest.fixture(params=["none", "bubblewrap"])
def either_desk(request, desk, tmp_path):
    if request.param == "bubblewrap":
        program("bwrap")
        bounds = {"mode": "bubblewrap", "readable": [sys.base_prefix]}
        sandbox = type(desk.config.sandbox).model_validate(bounds)
        desk.config = desk.config.model_copy(update={"sandbox": sandbox})
        desk.shell = open_shell(desk.config, tmp_path / "config.json")
    return desk


def running_with(word):
    return [p for p in psutil.process_iter(["cmdline"]) if word in " ".join(p.info["cmdline"] or ())]


@pytest.mark.parametrize(
    ("printed", "seen"),
    [
        ("\x1b[1;31mFAILED\x1b[0m a\r\n", "FAILED a\n"),
        ("10%\r50%\r100%\ndone", "100%\ndone"),
        ("downloading\r\x1b[Kok", "ok"),
        ("wait |\b/\b-", "wait -"),
        ("note\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "note\na 2\nb 2\n"),
        ("one\ntwo\x1b[1F\x1b[Jend", "end"),
        ("\x1b[?25l\x1b]8;;file:///a\x1b\\a.py\x1b]8;;\x07\x1b(B", "a.py"),
        ("error\n\x1b[2J\x1b[H\x1bcagain", "error\nagain"),
    ],
)
def test_output_is_what_a_terminal_would_leave(printed, seen):
    assert as_displayed(printed) == seen


@settings(derandomize=True)
@given(st.text("\x1b[]\r\n\b\x07;129AGJKm é", max_size=40))
def test_no_control_code_is_left(printed):
    assert not re.search("[\x1b\r\b\x07]", as_displayed(printed))


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("(echo bad; exit 3) 2>&1 | cat | tail -1", 3),
        ("cd . && (echo bad; exit 2) | head -20", 2),
        ("exec 2>&1; set -x; false | cat", 1),
        ("yes | head -2", 0),
        (f"{PYTHON} -c 'while True: print(1)' 2>&1 | head -n 3", 0),
        ("yes | head -1 && exit 7", 7),
        ("false | cat || true; echo on", 0),
        ("if true | false; then :; fi", 0),
    ],
)
def test_a_failure_in_a_pipe_is_recorded_but_a_reader_that_leaves_is_none(attempt, desk, command, code):
    result = attempt.run(command)
    assert result.startswith(f"exit {code}") and "pipe-status" not in result
    assert desk.commands == [(command, code)]


def test_a_pipe_does_not_shift_line_numbers(attempt):
    assert attempt.run("true | true\necho $LINENO") == "exit 0\n2"


def test_the_users_editor_is_not_started(attempt, desk, monkeypatch):
    monkeypatch.setenv("VISUAL", "touch opened; :")
    monkeypatch.setenv("GIT_EDITOR", "touch opened; :")
    git(desk.project, "init")
    commit = "git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    assert attempt.run(f"{commit} -m one && {commit} --amend").startswith("exit 0")
    assert not (desk.project / "opened").exists()


def test_the_limit_is_stated_and_a_configured_command_gets_longer(desk):
    with Attempt(desk, timeout_ms=100, configured_commands=["sleep 0.3"]) as attempt:
        assert "default 0.1" in attempt.tools["shell"].spec.description
        assert attempt.run("sleep 0.3 2>&1 | tail") == "exit 0"
        with pytest.raises(Refused, match="timeout of up to 1800"):
            attempt.run("sleep 600")


def test_cut_output_can_be_read_in_full_without_secrets(either_desk):
    secrets.remember("tide-9f8e7d6c5b4a")
    with Attempt(either_desk, {"read": "deny"}) as attempt:
        result = attempt.run("seq 10000; echo tide-9f8e7d6c5b4a; seq 10000")
        path = re.search(r"full output is in (\S+)", result)[1]
        assert attempt.read(path, offset=10000, limit=2).endswith("\n10000\n***")
        assert attempt.run(f"wc -l < {path}") == "exit 0\n20001"
        assert not any(either_desk.project.iterdir())
    assert not os.path.lexists(path)


def test_only_the_latest_outputs_are_kept_and_git_ignores_them(attempt, desk):
    for number in range(MAX_SAVED + 2):
        attempt.run(f"seq {number} 9000")
    workspace = desk.config.workspace.path
    assert len(list(workspace.rglob("*.txt"))) == MAX_SAVED
    git(workspace, "init")
    assert not git(workspace, "status", "--porcelain")


def test_a_server_is_used_in_later_calls_and_ends_with_the_attempt(either_desk, tmp_path):
    (either_desk.project / "page").write_text("high tide")
    serve = f"{PYTHON} -m http.server 0 --bind 127.0.0.1 --directory {tmp_path}/workspace/project"
    with Attempt(either_desk) as attempt:
        log = re.search(r"goes to (\S+log)", attempt.run(f"{serve} &", background="web"))[1]
        port = until(lambda: re.search(r"port (\d+)", attempt.read(log)))[1]
        fetch = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{port}/page').read())"
        assert "high tide" in attempt.run(f'no_proxy=127.0.0.1 {PYTHON} -c "{fetch}"')
        until(lambda: "GET /page" in attempt.run(f"cat {log}"))
    assert not running_with(f"--directory {tmp_path}")
    assert {code for _, code in either_desk.commands} == {0}


@pytest.mark.parametrize("either_desk", ["bubblewrap"], indirect=True)
def test_confined_commands_share_a_tmp_and_a_network_that_are_not_the_hosts(either_desk):
    with Attempt(either_desk) as attempt, socket.create_server(("127.0.0.1", 0)) as ours:
        attempt.run("echo kept > /tmp/note", background="writer")
        until(lambda: "kept" in attempt.run("cat /tmp/note"))
        assert "refused" in attempt.run(f"echo > /dev/tcp/127.0.0.1/{ours.getsockname()[1]}")
        assert "Read-only" in attempt.run(f"touch {either_desk.config.workspace.path}/.coder/output/x")
    with Attempt(either_desk) as attempt:
        assert attempt.run("test -e /tmp/note") == "exit 1"


def test_background_commands_are_bounded_replaced_by_name_and_stopped(desk, tmp_path, monkeypatch):
    monkeypatch.setattr("mailcrew.coders.tools.commands.START_SECONDS", 0)
    with Attempt(desk) as attempt:
        for number in range(MAX_BACKGROUND):
            attempt.run(f"sleep 600; : {tmp_path}/{number}", background=f"../{number}")
        with pytest.raises(Refused, match="no more may be"):
            attempt.run("true", background=True)
        until(lambda: running_with(f"{tmp_path}/0"))
        log = re.search(r"goes to (\S+log)", attempt.run("seq 500000; sleep 600", background="0"))[1]
        assert not running_with(f"{tmp_path}/0")
        until(lambda: "500000" in attempt.run(f"tail -1 {log}"))
        assert int(attempt.run(f"wc -c < {log}").split()[-1]) < 300_000
        desk.stop.set("cancel")
        with pytest.raises(Stopped):
            attempt.run("true")
    assert not running_with(f": {tmp_path}/")


def test_a_background_command_that_fails_later_is_told_and_recorded(attempt, desk):
    command = "until test -e go; do sleep 0.02; done; exit 4"
    assert attempt.run(command, background="tests").startswith("running as tests")
    until(lambda: "tests has ended: exit 4" in attempt.run("touch go"))
    assert (command, 4) in desk.commands
