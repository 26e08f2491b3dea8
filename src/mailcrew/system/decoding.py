"""Bytes to text, for the files that people save in whichever encoding their editor chose."""

import re
from contextlib import suppress

from mailcrew.records.errors import Refused

# Without a short list of candidates, short files are often misread.
_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "cp932", "gb18030")
# These can decode without an error, but are not plain text.
_DOCUMENTS = (b"%PDF-", b"{\\rtf", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\x1f\x8b")


def encoding_of(data: bytes) -> str | None:
    """None if the data is not text."""
    # chardet takes 0.1 s to load, and every command reads a config. NULs are a sign of UTF-16.
    if b"\0" not in data.rstrip(b"\0"):
        with suppress(UnicodeDecodeError):
            data.decode()
            return "utf-8"
    import chardet

    sample = _telling_lines(data)
    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"]


def _telling_lines(data: bytes) -> bytes:
    """In source code, the lines of ASCII outweigh a few Russian or Japanese words, so they are left out.

    Single accents and signs are not words, and are read rightly only with the text around them.
    """
    if b"\0" in data or not re.search(rb"[\x80-\xff]{2}", data):
        return data
    return b"\n".join(line for line in data.split(b"\n") if not line.isascii())


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text with LF line ends, and a warning if it is not UTF-8. Raises `Refused` if it is not text."""
    encoding = encoding_of(data)
    saved = data.decode(encoding or "utf-8", errors="replace")
    text = re.sub(r"\r\r?\n|\r", "\n", saved.lstrip("\ufeff").rstrip("\0\x1a"))
    if not encoding or "\0" in text or data.startswith(_DOCUMENTS):
        raise Refused(
            "It is not a text file. Save it as plain text or Markdown, or send it as an attachment."
        )
    warning = f"It is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
    return text, [] if saved.encode() == data else [warning]
