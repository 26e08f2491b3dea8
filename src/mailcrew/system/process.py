"""Runs a program to its end: bounded in time and memory, stoppable, and leaving no process behind."""

import os
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.records.stop import Stop
from mailcrew.records.work import Output
from mailcrew.system import children, secrets

LIMIT = 512 * 1024
_CHUNK = 64 * 1024


class BoundedOutput:
    """At most `limit` bytes of a stream: all of it, or its head and its tail."""

    def __init__(self, limit: int, watch: Callable[[bytes], object] | None = None) -> None:
        self._limit, self._watch = limit, watch
        self._data = bytearray()
        self.left_out = 0

    def add(self, chunk: bytes) -> None:
        if self._watch:
            self._watch(chunk)
        self._data += chunk
        if (excess := len(self._data) - self._limit) > 0:
            del self._data[self._limit // 2 : self._limit // 2 + excess]
            self.left_out += excess

    def __bytes__(self) -> bytes:
        gap = f"\n[... {self.left_out:,} bytes left out ...]\n" if self.left_out else ""
        return bytes(self._data[: self._limit // 2] + gap.encode() + self._data[self._limit // 2 :])

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")


@dataclass
class Captured:
    stdout: BoundedOutput
    stderr: BoundedOutput
    exit_code: int = 0
    timed_out: bool = False


def run(
    argv: Sequence[str],
    cwd: Path,
    stop: Stop | None = None,
    *,
    timeout_ms: int,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    limit: int = LIMIT,
    watch: Callable[[bytes], object] | None = None,
) -> Output:
    """`env` is the whole environment, by default `secrets.environment()`. Raises `Stopped`.

    A program that cannot be started gives exit code 127 or 126, as in a shell.
    `watch` gets each piece of output as it comes.
    """
    began = time.monotonic()
    done = capture(argv, cwd, stop, timeout_ms=timeout_ms, env=env, stdin=stdin, limit=limit, watch=watch)
    return Output(
        exit_code=done.exit_code,
        stdout=str(done.stdout),
        stderr=str(done.stderr),
        timed_out=done.timed_out,
        truncated=bool(done.stdout.left_out or done.stderr.left_out),
        duration_ms=round((time.monotonic() - began) * 1000),
    )


def capture(
    argv: Sequence[str],
    cwd: Path,
    stop: Stop | None = None,
    *,
    timeout_ms: int,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    limit: int = LIMIT,
    watch: Callable[[bytes], object] | None = None,
) -> Captured:
    """`run`, with the output as bytes."""
    stop = stop or Stop()
    stop.check()
    done = Captured(BoundedOutput(limit, watch), BoundedOutput(limit, watch))
    tree = children.ProcessTree()
    tree.note()
    try:
        process = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            env={**(secrets.environment() if env is None else env), children.MARK: str(tree.mark)},
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        tree.end()
        if isinstance(error, ValueError):
            raise Refused(f"Cannot run {argv[0]!r}: {error}. Take the character out.") from error
        done.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        done.stderr.add(f"Cannot run {argv[0]}: {error}".encode(errors="replace"))
        return done

    assert process.stdout and process.stderr
    streams = {process.stdout.fileno(): done.stdout, process.stderr.fileno(): done.stderr}
    exited = False
    with ExitStack() as cleanup:
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            os.set_blocking(pipe.fileno(), False)
            cleanup.enter_context(pipe)
        try:
            tree.lead(process.pid)
            exited = _communicate(process, streams, stdin or b"", stop, time.monotonic() + timeout_ms / 1000)
        finally:
            tree.end(leader_gone=exited)
            with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, and `end` has logged it
                process.wait(0.2)
        for descriptor, kept in streams.items():
            _drain(descriptor, kept)
    if not exited:
        stop.check()
    done.exit_code = -9 if process.returncode is None else process.returncode
    done.timed_out = not exited
    return done


def _communicate(
    process: subprocess.Popen[bytes],
    streams: dict[int, BoundedOutput],
    stdin: bytes,
    stop: Stop,
    deadline: float,
) -> bool:
    """Feed and read the process until it exits (true), or until the deadline or the stop.

    The end of its output does not tell whether it has exited: a background child may hold the pipes open.
    """
    unsent = memoryview(stdin)
    woken, waker = socket.socketpair()

    def wake() -> None:
        with suppress(OSError):  # the process ended at the same moment
            waker.send(b".")

    with woken, waker, selectors.PollSelector() as selector, ExitStack() as cleanup:
        cleanup.enter_context(stop.interrupting(wake))
        exit_descriptor = _exit_descriptor(process)
        cleanup.callback(os.close, exit_descriptor)
        for descriptor in (*streams, woken.fileno(), exit_descriptor):
            selector.register(descriptor, selectors.EVENT_READ)
        if process.stdin:
            selector.register(process.stdin, selectors.EVENT_WRITE)
        while stop.reason is None and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(min(left, 3600)):
                if key.fd == exit_descriptor:
                    return True
                if key.fd in streams:
                    if chunk := os.read(key.fd, _CHUNK):
                        streams[key.fd].add(chunk)
                    else:
                        selector.unregister(key.fd)
                elif process.stdin and key.fileobj is process.stdin:
                    unsent = _feed(key.fd, unsent)
                    if not unsent:
                        selector.unregister(key.fd)
                        process.stdin.close()
    return False


def _exit_descriptor(process: subprocess.Popen[bytes]) -> int:
    """A descriptor that becomes readable when the process exits."""
    with suppress(AttributeError, OSError):  # only Linux 5.3 and later has these
        return os.pidfd_open(process.pid)
    sign, held = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(held)

    threading.Thread(target=wait, name="process-wait", daemon=True).start()
    return sign


def _feed(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent[:_CHUNK]) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:
        return unsent[:0]


def _drain(descriptor: int, kept: BoundedOutput) -> None:
    """Take what is still in a pipe, which holds 1 MB at most."""
    with suppress(BlockingIOError):
        for _ in range(16):
            if not (chunk := os.read(descriptor, _CHUNK)):
                return
            kept.add(chunk)
