"""Bytes to text, in whichever encoding an editor chose."""

import codecs
import re

from mailcrew.records.errors import Refused

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DOCUMENTS = (b"%PDF-", b"{\\rtf", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\x1f\x8b")
_CONTROLS = re.compile(r"[\x01-\x07\x0e-\x19\x1c-\x1f]")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
_SAMPLE = 65_536
_NOT_TEXT = "It is not a text file. Save it as plain text or Markdown, or send it as an attachment."


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text with LF line ends, and a warning if its encoding was guessed. Raises `Refused`."""
    if data.startswith(_DOCUMENTS):
        raise Refused(_NOT_TEXT)
    text, guess = _text(data)
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    sample = text[:_SAMPLE]
    if "\x00" in text or len(_CONTROLS.findall(sample)) > 2 + len(sample) // 50:
        raise Refused(_NOT_TEXT)
    warnings = [f"It is not UTF-8, and was read as {guess}. If letters look wrong, save it as UTF-8."]
    return re.sub(r"\r\r?\n|\r", "\n", text), warnings if guess else []


def _text(data: bytes) -> tuple[str, str | None]:
    if wide := _wide_encoding(data):
        try:
            return data.decode(wide), None
        except UnicodeDecodeError:
            raise Refused(f"It begins as {wide.upper()} but is damaged. Save it again as UTF-8.") from None
    try:
        return data.decode(), None
    except UnicodeDecodeError:
        return _legacy(data)


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each space, digit and Latin letter.
    sample = data[:_SAMPLE].rstrip(b"\x00")
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(1, len(sample) // 25, 10 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy(data: bytes) -> tuple[str, str]:
    text = data.decode(errors="surrogateescape")
    sample = text[:_SAMPLE]
    strays = len(_STRAY_BYTE.findall(sample))
    mostly_utf8 = sum(letter > "\x7f" for letter in sample) > 2 * strays
    # Detection is unreliable on a few accents among ASCII, and good on whole words of another script.
    if not mostly_utf8 and re.search(rb"[\x80-\xff]{4}", data[:_SAMPLE]):
        from charset_normalizer import from_bytes

        if match := from_bytes(data[: data.rfind(b"\n", 0, _SAMPLE) + 1 or _SAMPLE]).best():
            return data.decode(match.encoding, errors="replace"), match.encoding
    if not mostly_utf8:
        return data.decode("cp1252", errors="replace"), "cp1252"
    mended = _STRAY_BYTE.sub(lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "replace"), text)
    return mended, "UTF-8 mixed with cp1252"
