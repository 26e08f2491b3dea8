"""Tells whether files have changed, without reading them."""

from collections.abc import Iterable
from pathlib import Path

Stamp = tuple[int, int, int] | None


def stamps(paths: Iterable[Path]) -> list[Stamp]:
    found: list[Stamp] = []
    for path in paths:
        try:
            status = path.stat()
            found.append((status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError:
            found.append(None)
    return found
