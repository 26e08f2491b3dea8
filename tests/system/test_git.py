import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mailcrew.system.git import GitError, git


def test_a_failure_says_what_git_said_without_the_password(tmp_path):
    with pytest.raises(GitError, match="not a git repository") as raised:
        git(tmp_path, "remote", "add", "origin", "https://me:hush@example.invalid/a")
    assert "hush" not in str(raised.value)
    assert git(tmp_path, "status", check=False) == ""


def test_a_silent_remote_does_not_hang_the_call(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(GitError, match="did not end"):
        git(tmp_path, "ls-remote", f"git://127.0.0.1:{server.getsockname()[1]}/a", timeout_ms=200)


def test_no_hook_runs_and_no_inherited_repository_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other"))
    git(tmp_path, "init", "-q")
    hook = tmp_path / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    git(tmp_path, "commit", "--allow-empty", "-m", "one")
    assert git(tmp_path, "log", "--format=%s") == "one"


def test_a_remote_that_wants_a_login_is_an_error_and_no_prompt(tmp_path):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(GitError, match="prompts disabled"):
                git(tmp_path, "ls-remote", f"http://127.0.0.1:{server.server_port}/a")
        finally:
            server.shutdown()
