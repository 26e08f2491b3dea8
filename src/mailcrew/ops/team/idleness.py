"""Tells from outside whether a team has nothing left to do, and how its tasks went."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from mailcrew.records.config.root import Config
from mailcrew.records.errors import MailcrewError
from mailcrew.records.run import Run
from mailcrew.store.runs import Store
from mailcrew.system import clock
from mailcrew.system.git import GitError, git
from mailcrew.transports.folder import FolderTransport

_QUIET = timedelta(seconds=0.5)
_QUIET_ON_A_NETWORK = timedelta(seconds=3)
_SYNC_GAP = timedelta(seconds=1)
_SYNC_PATIENCE = timedelta(seconds=90)
"""For a clone that is behind or ahead of its remote. It outlasts the default checkIntervalMs."""
_BRIEF_WAIT = timedelta(seconds=20)


class Idleness:
    """Work is at all times in a queue or in a run, but may move between two looks: so nothing may change."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self._configs = configs
        self._seen: list[object] | None = None
        self._began = self._since = clock.now()
        networked = any(config.communication.a2a or config.communication.nats for config in configs)
        self._quiet = _QUIET_ON_A_NETWORK if networked else _QUIET
        self._clones = {config.mailbox.repo_path for config in configs if config.mailbox.git_sync}
        self._sync_due = self._began

    def reached(self, started: Sequence[datetime]) -> bool:
        """`started`: when each agent's present process was."""
        # The clones first, so that mail which they have just taken in is seen below.
        rested = clock.now() - self._since
        synced = rested >= self._quiet and (rested >= _SYNC_PATIENCE or self._synced())
        try:
            seen = [_at_rest(*agent) for agent in zip(self._configs, started, strict=True)]
        except (OSError, MailcrewError):  # a file on the move; a lasting fault is the agent's to report
            seen = [None]
        if None in seen or seen != self._seen:
            self._seen, self._since = seen, clock.now()
            return False
        return synced

    def all_done(self) -> bool:
        """False if a task failed, or has not ended."""
        for config in self._configs:
            with closing(Store(config.workspace)) as store:
                outcomes = {run.outcome for run in store.history.runs(since=self._began)}
                if store.live() or outcomes & {"failed", "escalated"}:
                    return False
        return True

    def _synced(self) -> bool:
        if clock.now() < self._sync_due:
            return False
        synced = all(map(_matches_remote, self._clones))
        self._sync_due = clock.now() + _SYNC_GAP
        return synced


def _matches_remote(clone: Path) -> bool:
    try:
        if git(clone, "status", "--porcelain", "--", "mailbox"):
            return False
        head = git(clone, "rev-parse", "-q", "--verify", "HEAD", check=False)
        remote = git(clone, "ls-remote", "origin", git(clone, "symbolic-ref", "HEAD"), timeout_ms=10_000)
    except GitError:  # the agents report it
        return False
    return remote.partition("\t")[0] == head


def _at_rest(config: Config, started: datetime) -> object:
    """A value that changes whenever the agent does something; None while it has something to do."""
    folder, me = FolderTransport(config), config.agent_id
    presence = next((seen for seen in folder.presences() if seen.agent == me), None)
    if presence is None or presence.seen_at < started or presence.activity in ("working", "stopped"):
        return None
    queued = folder.backlog(me)
    if (config.workspace.path / "a2a").is_dir():
        from mailcrew.transports.a2a import in_transit

        waiting, leaving = in_transit(config)
        if leaving:
            return None
        queued += waiting
    with closing(Store(config.workspace)) as store:
        runs, ended = [store.run(run_id) for run_id in store.live()], store.history.last_number()
    if sorted(presence.tasks) != sorted(run.task.task_id for run in runs):
        return None
    can_take = queued and not any(run.delay for run in runs)
    if presence.activity != "paused" and (can_take or any(map(_moving, runs))):
        return None
    return queued, ended, [run.updated_at for run in runs]


def _moving(run: Run) -> bool:
    delay = run.delay
    return bool(run.flight or (delay and not delay.escalated and delay.until - delay.since < _BRIEF_WAIT))
