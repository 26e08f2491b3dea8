"""Reads a reply's body, whether it is server-sent events or one JSON document, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import Any

from mailcrew.llm.providers import loose
from mailcrew.text import line

MAX_EVENT = 8 * 2**20
MAX_STREAM = 128 * 2**20
DONE: dict[str, Any] = {"type": "[DONE]"}


class Garbage(Exception):
    """The body is not in the format of a model's reply."""

    def __init__(self, body: bytes) -> None:
        super().__init__(line(body[:1000].decode(errors="replace")) or "an empty body")


class TooLarge(Exception):
    """The reply has passed a size limit."""


def document(chunks: Iterable[bytes]) -> dict[str, Any]:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_EVENT:
            raise TooLarge
    return _object(bytes(body))


def events(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The data of each event. Comments and other fields are skipped."""
    pending = bytearray()
    for text in _lines(chunks):
        field, _, value = text.partition(b":")
        value = value.strip()
        if field == b"error":
            yield {"error": loose.parse(value) or value.decode(errors="replace")}
        elif field == b"data" and value == b"[DONE]":
            if pending:
                yield _object(bytes(pending))
            yield DONE
        elif field == b"data" and value not in (b"", b"null"):
            # Some servers leave out the blank line, so a line that is whole counts as an event.
            if not pending and isinstance(whole := loose.parse(value), dict):
                yield whole
            else:
                pending += value + b"\n"
        elif not text and pending:
            yield _object(bytes(pending))
            pending.clear()
        if len(pending) > MAX_EVENT:
            raise TooLarge


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    partial = bytearray()
    total = 0
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            yield bytes(partial + piece).rstrip(b"\r")
            partial.clear()
        partial += rest
        total += len(chunk)
        if len(partial) > MAX_EVENT or total > MAX_STREAM:
            raise TooLarge
    yield bytes(partial)


def _object(body: bytes) -> dict[str, Any]:
    for found in loose.mappings(loose.parse(body)):
        return found
    raise Garbage(body)
