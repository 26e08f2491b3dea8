"""Reading an image file for a model."""

import re
from pathlib import Path

from mailcrew.coders.tools.links import open_checked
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
    """`path` is resolved. None if it is not an image. Raises `Refused` if it is too large, and `OSError`."""
    if not path.is_file():
        return None
    with open_checked(path) as file:
        head = file.read(12) or b""
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
        if kind is None:
            return None
        data = head + file.read(MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise Refused(f"{path} is an image of more than {MAX_BYTES:,} bytes. Read a smaller copy.")
    image = transcript.keep_image(line(path.name), kind, data)
    # An agent such as Copilot drops the image without a word if it does not know that its model takes one.
    text = f"An image ({kind}, {len(data):,} bytes). If you cannot see it, say so, and do not guess."
    return ToolResult(text, [image])
