"""A message as it is stored on the server. Its attachments, and anything large, go to the object store."""

import re
from pathlib import Path

from pydantic import Field, ValidationError

from mailcrew.records.base import Record
from mailcrew.records.errors import Refused
from mailcrew.records.message import Message
from mailcrew.system import clock, durable
from mailcrew.transports.folder import FolderTransport
from mailcrew.transports.nats.link import Link, StreamEntry
from mailcrew.transports.nats.names import KEPT, digest

# Far below the usual limit of 1 MiB: passing that by a header's length closes the connection.
_INLINE_BYTES = 128 * 1024
_POINTER = re.compile(rb"@([0-9a-f]{32})")


class Envelope(Record):
    message: Message
    files: dict[str, str] = Field(default_factory=dict)
    """The object name of each attachment."""
    damage: str | None = Field(None, exclude=True)


def pack(link: Link, record: Record) -> bytes:
    data = record.model_dump_json(exclude_none=True).encode()
    return data if len(data) <= _INLINE_BYTES else b"@" + link.upload(data).encode()


def unpack(link: Link, data: bytes) -> bytes:
    pointer = _POINTER.fullmatch(data)
    return (pointer and link.download(pointer[1].decode())) or data


def wrap(link: Link, folder: FolderTransport, message: Message) -> Envelope:
    """A missing attachment is sent as its name alone, and the receiver is warned."""
    # Half of a surrogate pair, from a model or a terminal, cannot be written as JSON.
    texts = {key: value.encode(errors="replace").decode() for key, value in message if isinstance(value, str)}
    files = {name: path for name in message.attachments if (path := _here(folder, name))}
    return Envelope(
        message=message.model_copy(update=texts),
        files={name: link.upload(path.read_bytes()) for name, path in files.items()},
    )


def read(link: Link, entry: StreamEntry) -> Envelope:
    """What cannot be read becomes a task that is held, so that a person is told."""
    data = unpack(link, entry.data)
    try:
        return Envelope.model_validate_json(data)
    except ValidationError:
        why = f"has expired after {KEPT.days} days" if _POINTER.fullmatch(data) else "is not our mail"
        message = Message(
            id=f"unreadable-{digest(b'%d %b' % (entry.revision, entry.data))}",
            date=clock.now(),
            subject="Unreadable mail on NATS",
            body=data[:_INLINE_BYTES].decode(errors="replace"),
        )
        return Envelope(
            message=message, damage=f"What was at {entry.key} {why}. Cancel this, and send it again."
        )


def unwrap(link: Link, folder: FolderTransport, envelope: Envelope) -> list[str]:
    """Download the attachments to `attachments/`, replacing no file. Returns warnings."""
    warnings = []
    for name in envelope.message.attachments:
        wanted, problem = envelope.files.get(name), None
        if path := _here(folder, name):
            if wanted and digest(path.read_bytes()) != wanted:
                problem = "differs from the file of that name here, which is used instead"
        elif (target := _place(folder.attachments, name)) is None:
            problem = "has a name that cannot be used below attachments/"
        elif wanted and (content := link.download(wanted)) is not None:
            durable.write(target, content)
        else:
            problem = "is not on the server. Ask its sender to attach it again"
        if problem:
            warnings.append(f"The attachment {name[:200]!r} {problem}.")
    return warnings


def _here(folder: FolderTransport, name: str) -> Path | None:
    try:
        return folder.attachment(name)
    except Refused:
        return None


def _place(root: Path, name: str) -> Path | None:
    parts = name.removeprefix("attachments/").split("/")
    plain = all(0 < len(part.encode()) < 256 and part[0] != "." and "\x00" not in part for part in parts)
    if not plain or len(name) >= 1000:
        return None
    path = root.joinpath(*parts)
    blocked = path.exists() or any(parent.is_file() for parent in path.parents)
    return path if not blocked and path.resolve().is_relative_to(root.resolve()) else None
