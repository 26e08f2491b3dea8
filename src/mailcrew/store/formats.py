"""Reading what we stored, which may be damaged or from a newer release."""

from pathlib import Path
from typing import TypeVar

from pydantic_core import from_json

from mailcrew.records.base import Record
from mailcrew.records.errors import MailcrewError
from mailcrew.records.run import FORMAT_VERSION

_Stored = TypeVar("_Stored", bound=Record)


class Damaged(MailcrewError):
    pass


class TooNew(MailcrewError):
    pass


def read(shape: type[_Stored], path: Path) -> _Stored:
    """Raises `Damaged` or `TooNew`. Trailing zero bytes, which a power cut can leave, are ignored."""
    try:
        data = from_json(path.read_bytes().rstrip(b"\0"))
        version = data.get("formatVersion") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise TooNew(
                f"{path} has format version {version}, and this mailcrew reads up to {FORMAT_VERSION}. "
                "Upgrade mailcrew. Nothing was changed."
            )
        return shape.model_validate(data)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing.") from None
    except ValueError as error:
        raise Damaged(f"{path} is damaged ({str(error).splitlines()[0]}).") from None
