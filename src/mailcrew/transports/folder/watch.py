"""File events for a few folders. They only make pickup quick: polling alone finds everything."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers.api import BaseObserver

Change = Literal["renamed", "written", "touched", "lost"]
"""`lost`: a folder has gone or events were dropped, so the folders must be scanned again."""

_CHANGES: dict[str, Change] = {"moved": "renamed", "modified": "written"}
_CHANGES |= dict.fromkeys(("created", "closed", "deleted"), "touched")


class Watch(FileSystemEventHandler):
    """Raises `OSError` if the system has no watches left."""

    def __init__(self, folders: Iterable[Path], tell: Callable[[Change, Path], None]) -> None:
        self._folders = set(folders)
        self._tell = tell
        self._observer = _observer()
        self._observer.start()
        try:
            for folder in self._folders:
                self._observer.schedule(self, str(folder))
        except OSError:
            self.close()
            raise

    def on_any_event(self, event: FileSystemEvent) -> None:
        path = Path(os.fsdecode(event.dest_path or event.src_path))
        if path in self._folders:
            if event.event_type != "modified":
                self._tell("lost", path)
        elif not event.is_directory and event.event_type in _CHANGES:
            self._tell(_CHANGES[event.event_type], path)

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()


def _observer() -> BaseObserver:
    if sys.platform != "linux":
        from watchdog.observers import Observer

        return Observer()

    from watchdog.observers.inotify import InotifyFullEmitter
    from watchdog.observers.inotify_c import InotifyConstants as Flag
    from watchdog.observers.inotify_c import Mask

    class Emitter(InotifyFullEmitter):
        """The full emitter tells a rename from a creation.

        Moves away are not asked for: after each, watchdog holds all events back for half a second
        in the hope of pairing it, and archiving is such a move.
        """

        def get_event_mask_from_filter(self) -> Mask:
            writes = Flag.IN_CREATE | Flag.IN_MODIFY | Flag.IN_CLOSE_WRITE
            return Mask(writes | Flag.IN_MOVED_TO | Flag.IN_DELETE | Flag.IN_DELETE_SELF)

    return BaseObserver(Emitter)
