"""Presence records on one disk: a small JSON file for each agent."""

import secrets
from pathlib import Path

import structlog
from pydantic import ValidationError

from mailcrew.records.team import Presence
from mailcrew.transports.folder import files

log = structlog.get_logger()

FOLDER = "presence"
MAX_BYTES = 256 * 1024


def write(folder: Path, agent: str, record: bytes) -> None:
    """Atomic but not durable: the record is renewed soon, and an fsync at every step would be felt."""
    if not (folder / ".gitignore").exists():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")  # the original stages all of mailbox/
    temporary = folder / f".{secrets.token_hex(6)}.tmp"
    try:
        temporary.write_bytes(record)
        temporary.replace(folder / f"{agent}.json")
    finally:
        temporary.unlink(missing_ok=True)


def read(path: Path) -> Presence | None:
    try:
        with path.open("rb") as file:
            return Presence.model_validate_json(file.read(MAX_BYTES))
    except (OSError, ValidationError) as error:
        log.debug("presence_unreadable", text=f"{path} is no presence record.", error=str(error))
        return None


def read_all(folder: Path) -> list[Presence]:
    names = sorted(entry.name for entry in files.entries(folder) if entry.name.endswith(".json"))
    return [found for name in names if (found := read(folder / name))]
