"""The text of a file that a person wrote, read within the size limit."""

from collections.abc import Callable
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.settings.rules import Rule
from mailcrew.system.decoding import decode

MAX_BYTES = 5 * 1024 * 1024

Report = Callable[[Rule, str, str], object]
"""Takes a rule, the problem and the fix."""


def read_text(path: Path, report: Report) -> str | None:
    """With LF line ends. None if it cannot be read; why has then been reported."""
    try:
        # Opening a pipe would wait for ever.
        if not path.is_file():
            problem = "This is not a file." if path.exists() else "The file does not exist."
            report(Rule.UNREADABLE, problem, "Check the path.")
            return None
        with path.open("rb") as file:
            return text_of(file.read(MAX_BYTES + 1), report)
    except OSError as error:
        report(Rule.UNREADABLE, f"It cannot be read: {error.strerror}.", "Check its permissions.")
        return None


def text_of(data: bytes, report: Report) -> str | None:
    if len(data) > MAX_BYTES:
        report(Rule.TOO_BIG, "The file is larger than 5 MB.", "Check that it is the right one.")
        return None
    try:
        text, warnings = decode(data)
    except Refused:
        report(Rule.UNREADABLE, "This is not a text file.", "Save it as plain text, in UTF-8.")
        return None
    if warnings:
        report(Rule.ENCODING, "The file is not UTF-8, so some letters may be misread.", "Save it as UTF-8.")
    return text
