"""Puts a daemon together from its settings."""

import queue
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import structlog

from mailcrew.daemon import jobs, recovery, team
from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.loop import Daemon
from mailcrew.daemon.reload import Reloader, announce
from mailcrew.daemon.team.wip import WorkInProgress
from mailcrew.project import folders
from mailcrew.records.errors import Unavailable
from mailcrew.records.settings import Settings
from mailcrew.records.stop import Stop
from mailcrew.steps.performer import Performer
from mailcrew.store import lock
from mailcrew.store.runs import Store
from mailcrew.system import children, secrets
from mailcrew.transports.folder import FolderTransport

if TYPE_CHECKING:
    from mailcrew.coders.backends import Backend

log = structlog.get_logger()


class Models:
    """The back end, opened again at its next use when a reload has changed what it is made from."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._open: tuple[object, Backend] | None = None

    def backend(self) -> "Backend":
        from mailcrew.coders.backends import open_backend

        config = self._desk.settings.config
        made_from = (config.llm, config.copilot, config.mcp_servers)
        if self._open is None or self._open[0] != made_from:
            self.close()
            self._open = made_from, open_backend(config)
            log.info("model_chosen", text=f"Model: {self._open[1].name}")
        return self._open[1]

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None


@contextmanager
def open_daemon(
    settings: Settings,
    *,
    working: bool = True,
    configure_logs: Callable[[Settings], None] = lambda settings: None,
) -> Iterator[Daemon]:
    """Takes the locks. With `working` false it only takes orders: it needs no model and serves nothing."""
    config = settings.config
    secrets.learn(config)
    with ExitStack() as stack:
        if config.mailbox.git_sync:
            FolderTransport(config).make()  # from git, if it is missing
        stack.enter_context(lock.locked(config))
        store = Store(config.workspace)
        stack.callback(store.close)
        store.open()
        stack.callback(children.untrack)
        if ended := children.track(store.root / "children"):
            log.warning("children_ended", text=f"Ended {ended} processes that outlived the last run.")

        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        desk = Desk(settings, store, lambda: bell.put(None))
        models, wip = Models(desk), WorkInProgress(desk)
        stack.callback(models.close)
        performer = Performer(lambda: desk.settings, models.backend, store, desk.router, desk.quota)
        if working:
            announce(settings, "loaded")
            desk.quota.prepare()
            models.backend()  # a missing login or model should show now, not with the first task
            _set_up_project(settings)

        stack.callback(desk.router.close)
        for transport in desk.router.transports:
            transport.serving = working
        desk.router.start(desk.wake)
        desk.side_jobs = [wip, *team.side_jobs(desk, working=working), *jobs.side_jobs(desk, working=working)]
        if working:
            desk.side_jobs.append(Reloader(desk, configure_logs))
        for side_job in desk.side_jobs:
            stack.callback(_close, side_job)
        recovery.revive(desk)
        daemon = Daemon(desk, performer.perform, wip, bell)
        daemon.working = working
        yield daemon


def _set_up_project(settings: Settings) -> None:
    try:
        folders.set_up(settings, folders.checkout_for(settings), Stop())
    except Unavailable as outage:
        log.warning("clone_failed", text=f"{outage} The first task will try again.")


def _close(side_job: SideJob) -> None:
    with suppress(OSError, Unavailable):  # a full disk must not keep the rest from closing
        side_job.close()
