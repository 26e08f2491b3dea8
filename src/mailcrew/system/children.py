"""Knows which processes a command started, and ends them: after the command, or after our own death.

Each command gets a random mark that all its descendants inherit, also those that leave its session.
Only a marked process, its session and its descendants are ever signalled, so a reused pid is safe.
"""

import os
import resource
import secrets
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    from psutil import Process

log = structlog.get_logger()

MARK = "MAILCREW_PROCESS"
# Linux has ignored RLIMIT_LOCKS since 2.4 but still hands it down, so it carries the mark past `env -i`.
_RLIMIT_LOCKS = 10
_GRACE_SECONDS = 0.5

_folder: Path | None = None
_living: set[int] = set()
_adopted: dict[int, "Family"] = {}


class Family:
    """One child of ours, and all that it starts."""

    def __init__(self, mark: int | None = None) -> None:
        self.mark = mark or secrets.randbits(62) | 1 << 40
        self._leader: int | None = None
        self._began = time.monotonic()
        self._note: Path | None = None
        self._known: set[Process] = set()

    def note(self, content: str = "") -> None:
        """Tell the next daemon, should this one die. Not synced: a power cut ends the children too."""
        _living.add(self.mark)
        if _folder:
            self._note = _folder / str(self.mark)
            try:
                self._note.write_text(content)
            except OSError as error:
                log.debug("child_not_noted", problem=str(error))

    def lead(self, pid: int) -> None:
        """`pid` has just been started, in a session of its own."""
        self._leader = pid
        self._brand(pid)

    def include(self, pid: int, born: float | None = None) -> float | None:
        """Take in a running process, if it was started at `born`. Returns when it was started."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if born in (None, process.create_time()):
                self._known.add(process)
                self._brand(pid)
                return process.create_time()
        return None

    def end(self, *, leader_gone: bool = False) -> int:
        """End every member, and return how many there were."""
        members = self._members(leader_gone)
        count = len(members)
        # SIGTERM first, so that git and its like remove their lock files.
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _GRACE_SECONDS
            while members and time.monotonic() < deadline:
                _signal(members, number)
                while any(map(_running, members)) and time.monotonic() < deadline:
                    time.sleep(0.002)
                members = self._members(leader_gone)
        if members:
            pids = sorted(member.pid for member in members)
            log.warning("children_survived", text=f"Processes {pids} could not be ended.", pids=pids)
        elif self._note:
            with suppress(OSError):  # a stale note matches nothing, and the next start removes it
                self._note.unlink()
        _living.discard(self.mark)
        return count

    def _brand(self, pid: int) -> None:
        if sys.platform == "linux":
            with suppress(OSError, ValueError):  # it has ended, or is not ours to limit: MARK remains
                resource.prlimit(pid, _RLIMIT_LOCKS, (self.mark, resource.RLIM_INFINITY))

    def _members(self, leader_gone: bool) -> list["Process"]:
        parents: dict[Process, int] = {}
        for pid in self._candidates():
            if leader_gone and pid == self._leader:
                continue
            try:
                session = os.getsid(pid)
            except OSError:
                continue
            import psutil

            with suppress(psutil.Error):
                process = psutil.Process(pid)
                parents[process] = process.ppid()
                if session == self._leader or self._marked(process):
                    self._known.add(process)
        while True:
            pids = {member.pid for member in self._known if _running(member)}
            young = {process for process, parent in parents.items() if parent in pids} - self._known
            if not young:
                return [member for member in self._known if member.pid in pids and _running(member)]
            self._known |= young

    def _marked(self, process: "Process") -> bool:
        if sys.platform == "linux" and process.rlimit(_RLIMIT_LOCKS)[0] == self.mark:
            return True
        return process.environ().get(MARK) == str(self.mark)

    def _candidates(self) -> Iterator[int]:
        """Pids are handed out in order, so after a short command only the few newest need a look."""
        first, last = self._leader or 0, _last_pid()
        if first and 0 <= last - first < 500 and time.monotonic() - self._began < 1:
            yield from range(first, last + 1)
        else:
            import psutil

            yield from psutil.pids()
        # A process may fork and leave between our listing it and our looking at it.
        for _ in range(5):
            first, last = last + 1, _last_pid()
            yield from range(first, min(last + 1, first + 500))


def track(folder: Path) -> int:
    """End the children that outlived the last daemon, return how many, and note ours in `folder`."""
    global _folder
    folder.mkdir(parents=True, exist_ok=True)
    _folder = folder
    ended = 0
    for note in folder.iterdir():
        if note.name.isdecimal() and int(note.name) not in _living:
            family = Family(int(note.name))
            with suppress(ValueError):  # only the note of an adopted child has content
                pid, born = note.read_text().split()
                family.include(int(pid), float(born))
            ended += family.end()
            note.unlink(missing_ok=True)
    return ended


def untrack() -> None:
    """The workspace is no longer ours, and its next daemon must not end what we start from now on."""
    global _folder
    _folder = None


def adopt(pid: int) -> None:
    """Note a long-lived child that was started elsewhere, so that it cannot outlive a killed daemon."""
    family = _adopted[pid] = Family()
    family.note(f"{pid} {family.include(pid)}")


def release(pid: int) -> None:
    """We are done with an adopted child: end whatever is left of it and its descendants."""
    if family := _adopted.pop(pid, None):
        family.end()


def _last_pid() -> int:
    try:
        return int(Path("/proc/sys/kernel/ns_last_pid").read_bytes())
    except (OSError, ValueError):
        return -1


def _running(process: "Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal(processes: Iterable["Process"], number: int) -> None:
    import psutil

    # Parents first, so that a script does not go on to its next line when its child dies.
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with suppress(psutil.Error):
            process.send_signal(number)
