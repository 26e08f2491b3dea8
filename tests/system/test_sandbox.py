import shlex
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mailcrew.records.config.root import Config
from mailcrew.records.errors import MailcrewError, Stopped
from mailcrew.records.stop import Stop
from mailcrew.system.shell import open_shell
from tests.support.helpers import git, program, until

HIDDEN = [
    "home/.netrc",
    "config.json",
    "team/mailbox/to_a_qa/task.md",
    "logs/agent.log",
    "workspace/runs/1/run.json",
]
READABLE = ["team/attachments/spec.txt", "home/tools/compiler"]
WRITABLE = ["workspace/project/file", "cache/file"]


class Site:
    def __init__(self, root):
        self.root = root
        self.project = root / "workspace/project"

    def shell(self, *, confined=True, **sandbox):
        bounds = {"writable": [self.root / "cache"], "readable": [self.root / "home/tools"]}
        config = Config(
            agent={"role": "qa"},
            mailbox={"repoPath": self.root / "team"},
            workspace={"path": self.root / "workspace"},
            logging={"path": self.root / "logs/agent.log"},
            sandbox={"mode": "bubblewrap", **bounds, **sandbox},
        )
        return open_shell(config, self.root / "config.json", confined=confined)

    def run(self, command, stop=None, **options):
        return self.shell(**options).run(command, self.project, stop or Stop(), timeout_ms=60_000)


@pytest.fixture
def site(tmp_path, monkeypatch):
    program("bwrap")
    for name in HIDDEN + READABLE + WRITABLE:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("content")
    (tmp_path / "home/.gitconfig").write_text("[user]\nname = At Home\nemail = home@example.invalid\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Site(tmp_path)


# With the whole site readable, each path must be hidden by its own bound and not by the private /tmp.
@pytest.mark.parametrize("site_readable", [False, True])
def test_commands_and_file_tools_have_the_same_bounds(site, site_readable):
    shell = site.shell(readable=[site.root / "home/tools", *[site.root] * site_readable])
    for name in [*HIDDEN, *READABLE, *WRITABLE, "outside"]:
        path = site.root / name
        script = f"grep -q content {path} && echo read; echo more >>{path} && echo write"
        expected = ["read", "write"] if name in WRITABLE else ["read"] if name in READABLE else []
        assert shell.run(script, site.project, Stop(), timeout_ms=60_000).stdout.split() == expected, name
        allowed = [access for access in ("read", "write") if not shell.refusal(path, access, site.project)]
        assert allowed == expected or (name == "outside" and allowed == ["read"]), name
    assert not (site.root / "outside").exists()


def test_file_tools_see_through_links_and_dots(site):
    shell = site.shell()
    (site.project / "link").symlink_to(site.root / "home")
    for path in ("link/.netrc", "../runs/1/run.json", "/proc/self/environ"):
        assert "hides" in shell.refusal(Path(path), "read", site.project)
    assert shell.refusal(Path("/usr/bin/env"), "read", site.project) is None
    assert "write" in shell.refusal(Path("/usr/bin/env"), "write", site.project)


def test_keys_are_not_in_reach(site, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    output = site.run("env")
    assert "PATH=" in output.stdout and "sk-made-up" not in output.stdout


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_there_only_if_asked_for(site, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        readable = [Path(sys.prefix), Path(sys.base_prefix)]
        output = site.run(shlex.join([sys.executable, "-c", code]), network=network, readable=readable)
    assert output.ok if network else "ConnectionRefusedError" in output.stderr


def test_git_works_but_its_hooks_and_config_cannot_be_changed(site):
    git(site.project, "init", "-q")
    git(site.project, "remote", "add", "origin", str(site.root / "elsewhere"))
    before = (site.project / ".git/config").read_text()
    output = site.run(
        "git add -A && git commit -qm one && git update-ref refs/remotes/origin/dev HEAD"
        " && git checkout -q -b dev origin/dev"
    )
    assert output.ok, output.text
    assert git(site.project, "log", "--format=%an") == "At Home"
    for attempt in ("git config core.fsmonitor x", "touch .git/hooks/pre-push", "mv .git other"):
        assert not site.run(attempt).ok
    site.run("echo ../other >.git/commondir")
    assert not (site.project / ".git/commondir").exists()
    assert (site.project / ".git/config").read_text() == before
    assert site.shell().refusal(Path(".git/commondir"), "write", site.project)


def test_a_long_script_runs_confined(site):
    assert site.run(f"#{'x' * 200_000}\necho end >/tmp/note; cat /tmp/note").stdout == "end\n"


def test_a_stop_ends_a_confined_command(site):
    stop = Stop()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(site.run, "flock lock sh -c 'touch began; sleep 600'", stop)
        until((site.project / "began").exists)
        stop.set("cancel")
        with pytest.raises(Stopped):
            running.result()
    assert site.run("flock -n lock true").ok


def test_an_unconfined_shell_reaches_outside(site):
    assert site.run("cat ../../config.json", confined=False).stdout == "content"


def test_a_sandbox_that_cannot_be_had_is_an_error(site, monkeypatch):
    monkeypatch.setenv("PATH", str(site.root))
    with pytest.raises(MailcrewError, match="bwrap is not installed"):
        site.shell()
    (site.root / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (site.root / "bwrap").chmod(0o755)
    with pytest.raises(MailcrewError, match="no namespaces"):
        site.shell()
