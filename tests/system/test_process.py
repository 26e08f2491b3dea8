import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mailcrew.records.errors import Refused, Stopped
from mailcrew.records.stop import Stop
from mailcrew.system import process
from mailcrew.system.shell import SystemShell
from tests.support.helpers import program, until

# Writes its pid once it has got away, and stays.
STAY = "sh -c 'echo $$ >pid; exec sleep 600'"
WAIT = "until [ -s pid ]; do sleep 0.01; done"


def sh(command, cwd, stop=None, timeout_ms=60_000):
    return SystemShell().run(command, cwd, stop or Stop(), timeout_ms=timeout_ms)


def pid_in(folder):
    return int(until(lambda: (folder / "pid").exists() and (folder / "pid").read_text()))


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_command_gives_its_streams_and_exit_code(tmp_path):
    output = sh("pwd; echo oops >&2; exit 3", tmp_path)
    assert (output.stdout, output.stderr, output.exit_code) == (f"{tmp_path}\n", "oops\n", 3)


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_script_of_any_length_runs_with_no_input(tmp_path, padding):
    output = sh(f"cat; read line; echo $? $#\n#{'x' * padding}\necho end; exit 4", tmp_path)
    assert (output.stdout, output.exit_code) == ("1 0\nend\n", 4)


def test_any_bytes_are_taken(tmp_path):
    assert sh(r"printf 'a\377\000b'", tmp_path).stdout == "a\ufffd\0b"


def test_long_output_keeps_its_head_and_tail(tmp_path):
    output = sh("echo first; head -c 20000000 /dev/zero; echo last", tmp_path)
    assert output.truncated
    assert output.stdout.startswith("first\n") and output.stdout.endswith("last\n")
    assert len(output.stdout) < process.LIMIT + 100


def test_input_larger_than_a_pipe_goes_through_or_is_left_unread(tmp_path):
    output = process.run(["cat"], tmp_path, timeout_ms=60_000, stdin=b"x" * 300_000)
    assert (output.stdout, output.truncated) == ("x" * 300_000, False)
    assert process.run(["true"], tmp_path, timeout_ms=60_000, stdin=b"x" * 300_000).ok


def test_what_cannot_start_says_why(tmp_path):
    output = process.run(["no-such-program"], tmp_path, timeout_ms=60_000)
    assert output.exit_code == 127 and "no-such-program" in output.stderr
    assert "gone" in sh("true", tmp_path / "gone").stderr
    with pytest.raises(Refused, match="NUL"):
        sh("echo \0", tmp_path)


def test_a_timeout_ends_a_command_that_has_closed_its_output(tmp_path):
    output = sh("exec >&- 2>&-; sleep 600", tmp_path, timeout_ms=100)
    assert output.timed_out and not output.ok


@pytest.mark.parametrize(
    "launch",
    [
        f"{STAY} &",
        f"setsid {STAY} &",
        f"(setsid {STAY} >/dev/null 2>&1 &);",
        f"(env -i setsid {STAY} >/dev/null 2>&1 &);",
        f"(trap '' TERM; {STAY}) &",
    ],
)
def test_no_descendant_outlives_a_command(tmp_path, launch):
    program("setsid")
    output = sh(f"{launch} {WAIT}; echo done", tmp_path)
    assert (output.ok, output.stdout) == (True, "done\n")
    assert not alive(pid_in(tmp_path))


def test_a_stop_ends_a_command_and_lets_it_tidy_up(tmp_path):
    stop = Stop()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sh, f"trap 'touch tidied' TERM; {STAY} & wait", tmp_path, stop)
        pid = pid_in(tmp_path)
        stop.set("cancel")
        with pytest.raises(Stopped, match="cancel"):
            running.result()
    assert not alive(pid)
    assert (tmp_path / "tidied").exists()


def test_nothing_starts_after_a_stop(tmp_path):
    stop = Stop()
    stop.set("pause")
    with pytest.raises(Stopped):
        sh("touch ran", tmp_path, stop)
    assert not (tmp_path / "ran").exists()


def test_processes_that_others_start_meanwhile_are_left_alone(tmp_path):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sh, f"{STAY} & until [ -e go ]; do sleep 0.01; done", tmp_path)
        pid_in(tmp_path)
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
            others = [pool.submit(sh, "sleep 0.02; echo fine", tmp_path) for _ in range(8)]
            (tmp_path / "go").touch()
            assert running.result().ok
            assert [other.result().stdout for other in others] == ["fine\n"] * 8
        assert bystander.returncode == 0


def test_no_descriptor_is_left_open(tmp_path):
    before = psutil.Process().num_fds()
    for _ in range(10):
        sh("echo a", tmp_path)
        sh("sleep 9", tmp_path, timeout_ms=1)
        sh("true", tmp_path / "gone")
    assert psutil.Process().num_fds() <= before


def test_a_system_without_pidfd_works_too(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    assert sh(f"{STAY} & {WAIT}; exit 5", tmp_path).exit_code == 5
    assert not alive(pid_in(tmp_path))


def daemon(code, folder):
    start = (
        "import subprocess, time; from pathlib import Path; from mailcrew.system import children, process\n"
        "print(children.track(Path('notes')), flush=True)\n"
    )
    return subprocess.Popen([sys.executable, "-c", start + code], cwd=folder, stdout=subprocess.PIPE)


def ended_at_start(folder):
    with daemon("", folder) as started:
        return int(started.stdout.read())


@pytest.mark.parametrize(
    "code",
    [
        f"process.run(['sh', '-c', {f'(setsid {STAY} &); sleep 600'!r}], Path(), timeout_ms=600_000)",
        f"child = subprocess.Popen({f'read go; {STAY}; true'!r}, shell=True, stdin=subprocess.PIPE)\n"
        "children.adopt(child.pid); child.communicate(b'\\n')",
    ],
    ids=["command", "adopted"],
)
def test_the_next_start_ends_the_children_of_a_killed_daemon(tmp_path, code):
    with daemon(code, tmp_path) as first:
        pid = pid_in(tmp_path)
        first.kill()
    assert alive(pid)
    assert ended_at_start(tmp_path) >= 2
    assert not alive(pid)
    assert not list((tmp_path / "notes").iterdir())


def test_a_note_about_a_reused_pid_ends_nothing(tmp_path):
    (tmp_path / "notes").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        (tmp_path / "notes" / str(2**50)).write_text(f"{bystander.pid} 12345.0")
        (tmp_path / "notes" / str(2**51)).write_bytes(b"\xff torn")
        assert ended_at_start(tmp_path) == 0
    assert bystander.returncode == 0
