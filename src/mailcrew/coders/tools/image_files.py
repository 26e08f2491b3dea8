"""Reading an image file for a model."""

import os
import re
from pathlib import Path

from mailcrew.llm.images import MAX_BYTES
from mailcrew.records.errors import Refused
from mailcrew.records.protocols import Transcript
from mailcrew.records.work import ToolResult
from mailcrew.text import line

# The formats that every provider takes, by their first bytes.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def read(path: Path, transcript: Transcript) -> ToolResult | None:
    """None if it is not an image. Raises `Refused` if it is too large, and `OSError`."""
    if not path.is_file():
        return None
    # Non-blocking, because some files of /proc and /sys look like regular files but block when read.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        head = file.read(12) or b""
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
        if kind is None:
            return None
        data = head + file.read(MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise Refused(f"{path} is an image of more than {MAX_BYTES:,} bytes. Read a smaller copy.")
    image = transcript.keep_image(line(path.name), kind, data)
    return ToolResult(f"An image ({kind}, {len(data):,} bytes).", [image])
