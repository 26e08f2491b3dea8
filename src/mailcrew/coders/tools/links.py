"""Opens a checked path without following a link that has appeared in it since.

The file tools run outside the sandbox, while a background command inside it can swap a folder for a link.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from mailcrew.system import durable


@contextmanager
def pinned(path: Path, *, make_folders: bool = False) -> Iterator[Path]:
    """Another name for `path`, whose folder stays the same. `path` is absolute and resolved."""
    if sys.platform != "linux":  # only Linux has the sandbox
        yield path
        return
    with ExitStack() as descriptors:
        folder = Path("/")
        try:
            for name in path.parent.parts[1:]:
                if make_folders and not os.path.lexists(folder / name):
                    durable.make_folder(folder / name)
                descriptor = os.open(folder / name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
                descriptors.callback(os.close, descriptor)
                folder = Path(f"/proc/self/fd/{descriptor}")
            yield folder / path.name
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error


def open_checked(path: Path) -> BinaryIO:
    """Open a resolved path for reading, without following a link that was put into it since."""
    # Non-blocking, because some files of /proc and /sys look like regular files but block when read.
    with pinned(path) as place:
        return open(
            place, "rb", opener=lambda name, mode: os.open(name, mode | os.O_NONBLOCK | os.O_NOFOLLOW)
        )
