"""Runs many git syncs against a bare remote, and counts child processes and open files around them.

Usage: python benchmarks/git_sync.py [SYNCS]. Every tenth sync has a message to push; the rest are polls.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from mailcrew.records.config.root import Config
from mailcrew.records.message import Message
from mailcrew.system import clock
from mailcrew.system.git import git
from mailcrew.transports.folder import FolderTransport
from mailcrew.transports.folder.git.sync import GitSync


def counts() -> tuple[int, int]:
    return len(psutil.Process().children(recursive=True)), psutil.Process().num_fds()


def measure(folder: Path, syncs: int) -> bool:
    git(folder, "init", "--bare", "remote.git")
    git(folder, "clone", "remote.git", "clone")
    agent = {"hostname": "elm", "role": "developer"}
    config = Config.model_validate({"agent": agent, "mailbox": {"repoPath": folder / "clone"}})
    mail, syncer = FolderTransport(config), GitSync(config)
    times: dict[str, list[float]] = {"push": [], "poll": []}
    before = counts()
    for number in range(syncs):
        kind = "poll" if number % 10 else "push"
        if kind == "push":
            mail.send(Message(id=f"m{number}", date=clock.now(), to="ash_qa", subject="Test", body="Go."))
        began = time.perf_counter()
        syncer.sync()
        times[kind].append(time.perf_counter() - began)
        if syncer.problem:
            sys.exit(syncer.problem)
    after = counts()
    arrived = len(git(folder / "remote.git", "ls-tree", "-r", "HEAD").splitlines())
    print(f"{syncs} syncs: children {before[0]} -> {after[0]}, open files {before[1]} -> {after[1]}")
    print(f"messages on the remote: {arrived} of {len(times['push'])}")
    for kind, taken in times.items():
        print(f"median {kind}: {statistics.median(taken) * 1000:.0f} ms")
    return before == after and arrived == len(times["push"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000) else 1)
