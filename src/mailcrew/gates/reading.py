"""Files of the project as gates read them: never one outside it, and never without a limit."""

from collections.abc import Mapping
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.system.decoding import encoding_of
from mailcrew.text import line
from mailcrew.workflow.templates import PLACEHOLDER, Values

MOST_BYTES = 5 * 1024 * 1024


def resolved(template: str, local: Mapping[str, str], outside: Mapping[str, str]) -> str:
    """A filled template. Raises `Refused` if a name in it has no value."""
    for name in PLACEHOLDER.findall(template):
        if name not in local and name not in outside:
            raise Refused(f"{{{{{name}}}}} has no value.")
    return Values(local, outside).fill(template)


def inside(project: Path, name: str) -> Path:
    """The file that `name` leads to, links followed. Raises `Refused` if that is not in the project."""
    try:
        path = (project / name).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise Refused(f"'{line(name)}' is not a usable path: {line(str(error))}.") from None
    if not path.is_relative_to(project.resolve()):
        raise Refused(f"'{line(name)}' leads outside the project folder.")
    return path


def read_bytes(project: Path, name: str, limit: int) -> bytes:
    path = inside(project, name)
    try:
        # Opening a named pipe would wait for ever.
        if not path.is_file():
            raise Refused(f"'{line(name)}' is {'not a file' if path.exists() else 'missing'}.")
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise Refused(f"'{line(name)}' cannot be read: {error.strerror}.") from None


def read_text(project: Path, name: str) -> str:
    data = read_bytes(project, name, MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise Refused(f"'{line(name)}' is over 5 MB, which is more than a gate reads.")
    return text_of(data)


def text_of(data: bytes) -> str:
    """The same text whichever encoding and line ends it was saved with."""
    text = data.decode(encoding_of(data) or "utf-8", errors="replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
