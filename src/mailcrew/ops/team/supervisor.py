"""Runs several agents as children of this process: restarts one that dies, and stops them together."""

import ctypes
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from mailcrew.ops.team import agents
from mailcrew.ops.team.idleness import Idleness
from mailcrew.records.backoff import backoff
from mailcrew.records.errors import MailcrewError, Refused
from mailcrew.records.settings import Settings
from mailcrew.store import lock
from mailcrew.system import children, clock

_FIRST_PAUSE_S = 0.5
_HEALTHY_S = 600.0
"""An agent that has lived this long starts its count of restarts afresh."""
_POLL_S = 0.2
_CHUNK = 65_536
_PR_SET_PDEATHSIG = 1


@dataclass
class _Child:
    name: str
    path: Path
    settings: Settings
    process: subprocess.Popen[bytes] | None = None
    started: datetime = field(default_factory=clock.now)
    restarts: int = 0
    due: float = 0.0
    partial: bytes = b""


class Supervisor:
    def __init__(
        self, configs: Mapping[str, Path], show: Callable[[str, str], None], most_restarts: int = 5
    ) -> None:
        """`show` gets an agent's name and a line. Raises `MailcrewError` if any agent could not start."""
        self._children = [_Child(name, path, agents.startable(path)) for name, path in configs.items()]
        first: dict[str, _Child] = {}
        for child in self._children:
            address = child.settings.config.agent_id
            if (other := first.setdefault(address, child)) is not child:
                raise Refused(
                    f"{other.path} and {child.path} are both {address}. Change agent.hostname in one of them."
                )
        self._show = show
        self._most = most_restarts
        self._stopping = False
        self._pipes = selectors.DefaultSelector()

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def run(self, *, once: bool = False) -> bool:
        """With `once`, returns False if a task failed or has not ended. Raises if an agent keeps dying."""
        idleness, looked = Idleness([child.settings.config for child in self._children]), time.monotonic()
        try:
            while not self._stopping:
                for child in self._children:
                    self._tend(child)
                self._relay(_POLL_S)
                if once and time.monotonic() - looked >= _POLL_S:
                    looked = time.monotonic()
                    up = all(child.process for child in self._children)
                    if idleness.reached([child.started for child in self._children]) and up:
                        break
        finally:
            self._shut_down()
        if not once:
            return True
        undone = [(child.name, why) for child in self._children for why in idleness.undone(child.settings)]
        for name, why in undone:
            self._show(name, why)
        return not undone

    def _tend(self, child: _Child) -> None:
        if child.process is None:
            if time.monotonic() >= child.due:
                self._spawn(child)
        elif (code := child.process.poll()) is not None:
            self._relay(0)
            child.process = None
            if (clock.now() - child.started).total_seconds() > _HEALTHY_S:
                child.restarts = 0
            ending = f"exited {code}" if code >= 0 else f"was killed by signal {-code}"
            if child.restarts == self._most:
                raise MailcrewError(
                    f"{child.name} {ending} after {self._most} restarts, so the team has been stopped. "
                    f"No task is lost. See the lines above, and {child.settings.config.logging.path}."
                )
            pause = backoff(child.restarts + 1, first=_FIRST_PAUSE_S, longest=_HEALTHY_S)
            child.restarts, child.due = child.restarts + 1, time.monotonic() + pause
            self._show(child.name, f"It {ending}. Restart {child.restarts} of {self._most} in {pause:g} s.")

    def _spawn(self, child: _Child) -> None:
        child.started = clock.now()
        # A new session keeps Ctrl-C from the agent: with our SIGTERM it would get two signals, and die at
        # once.
        child.process = subprocess.Popen(
            agents.command(child.path),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
            preexec_fn=_stop_with_parent if sys.platform == "linux" else None,
        )
        assert child.process.stdout
        self._pipes.register(child.process.stdout, selectors.EVENT_READ, (child, child.process.stdout))

    def _relay(self, timeout: float) -> None:
        for key, _ in self._pipes.select(timeout):
            child, pipe = key.data
            data = os.read(key.fd, _CHUNK)
            *lines, child.partial = (child.partial + data).split(b"\n")
            if child.partial and (not data or len(child.partial) > _CHUNK):
                lines, child.partial = [*lines, child.partial], b""
            if not data:
                self._pipes.unregister(pipe)
                pipe.close()
            for text in lines:
                self._show(child.name, text.decode(errors="replace"))

    def _shut_down(self) -> None:
        running = [child.process for child in self._children if child.process]
        for process in running:
            process.terminate()
        deadline = time.monotonic() + agents.STOP_S
        try:
            while any(process.poll() is None for process in running) and time.monotonic() < deadline:
                self._relay(0.02)
            self._relay(0)
        finally:
            for process in running:
                process.kill()
                process.wait()
            for child in self._children:
                workspace = child.settings.config.workspace.path
                if lock.holder(workspace) is None:
                    children.track(workspace / "children")  # the commands of an agent that was killed


def _stop_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
