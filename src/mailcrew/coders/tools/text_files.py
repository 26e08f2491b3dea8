"""Reading, writing and editing text files for a model, keeping their encoding, line ends and mode."""

import codecs
import difflib
import os
import re
import stat
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.system import durable
from mailcrew.text import count, cut

MAX_BYTES = 10_000_000

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class TextFile:
    text: str
    encoding: str = "utf-8"
    bom: bytes = b""

    @property
    def newline(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    @property
    def lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").split("\n") if self.text else []

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            letter = ascii(text[error.start])
            raise Refused(f"The file is in {self.encoding}, which cannot hold {letter}.") from error


def load(path: Path) -> TextFile:
    """Raises `Refused` for anything but a text file of a sane size, and `OSError`."""
    status = _regular(path)
    if status.st_size > MAX_BYTES:
        raise Refused(f"{path} has {status.st_size:,} bytes, more than {MAX_BYTES:,}. Use head, grep or sed.")
    # Non-blocking, because some files of /proc and /sys pass for regular and never answer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        data = file.read(status.st_size or MAX_BYTES) or b""
    bom = next((mark for mark in _BOMS if data.startswith(mark)), b"")
    for encoding in [_BOMS[bom]] if bom else ["utf-8", "cp1252", "latin-1"]:
        try:
            text = data[len(bom) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return TextFile(text, encoding, bom)
    raise Refused(f"{path} is a binary file of {count(len(data), 'byte')}.")


def read(path: Path, first: int, most: int | None, limit: int) -> str:
    """Whole lines from line `first`, up to about `limit` characters. A folder gives its names."""
    if path.is_dir():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in islice(path.iterdir(), 10_000))
        return cut("\n".join(["A folder:", *names]), limit)
    lines = load(path).lines
    if not lines:
        return "The file is empty."
    if first > len(lines):
        raise Refused(f"The file has only {count(len(lines), 'line')}.")
    shown: list[str] = []
    room = limit
    for row in islice(lines, first - 1, first - 1 + min(most or len(lines), len(lines))):
        room -= len(row) + 1
        if room < 0 and shown:
            break
        shown.append(cut(row, limit))
    last = first + len(shown) - 1
    more = f" (read on with offset {last + 1})" if last < len(lines) else ""
    return "\n".join([f"Lines {first}-{last} of {len(lines)}{more}:", *shown])


def write(path: Path, content: str) -> str:
    try:
        before = load(path)
    except (FileNotFoundError, Refused):
        before = TextFile("")
    text = content if "\r" in content else content.replace("\n", before.newline)
    _save(path, before.encode(text))
    return f"Wrote {count(len(TextFile(content).lines), 'line')}."


def edit(path: Path, old: str, new: str, everywhere: bool) -> str:
    if not old:
        raise Refused("`old` is empty. Give the text to replace, or use write_file.")
    document = load(path)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise Refused("`old` and `new` are the same, so nothing would change.")
    pattern = re.compile(
        re.escape(old).replace("\\\n", r"\r?\n") if "\r" in document.text else re.escape(old)
    )
    first = pattern.search(document.text)
    if not first:
        raise Refused(f"`old` is not in the file, and nothing was changed. {_nearest(document, old, new)}")
    if not everywhere and pattern.search(document.text, first.start() + 1 + first[0].startswith("\r\n")):
        places = ", ".join(_line_of(match) for match in islice(pattern.finditer(document.text), 10))
        raise Refused(
            f"`old` matches several places (at line {places}), and nothing was changed. "
            "Add the lines around the one that you mean, or set `all`."
        )
    replacement = new.replace("\n", document.newline)
    text, changes = pattern.subn(lambda _: replacement, document.text)
    _save(path, document.encode(text))
    return f"Replaced {count(changes, 'place')}, from line {_line_of(first)}."


def _line_of(match: re.Match[str]) -> str:
    return str(match.string.count("\n", 0, match.start()) + 1)


def _nearest(document: TextFile, old: str, new: str) -> str:
    """Each line of `old` votes for where the passage starts, so the search stays linear."""
    lines, wanted = document.lines[:100_000], old.strip("\n").split("\n")
    flat = [" ".join(row[:200].split()) for row in lines]
    offsets = {" ".join(row[:200].split()): at for at, row in enumerate(wanted) if row.strip()}
    votes: Counter[int] = Counter()
    for at, row in enumerate(flat):
        if row in offsets:
            votes[max(0, at - offsets[row])] += len(row)
    if not votes and offsets:
        longest = max(offsets, key=len)
        words = set(re.findall(r"\w+", longest))
        likely = sorted(flat, key=lambda row: -len(words.intersection(re.findall(r"\w+", row))))[:200]
        for row in difflib.get_close_matches(longest, likely, n=1):
            votes[max(0, flat.index(row) - offsets[longest])] = 1
    applied = "`new` is there already. " if new.strip() and new in "\n".join(lines) else ""
    if not votes:
        return f"{applied}Nothing like it is there: read the file again."
    start = votes.most_common(1)[0][0]
    passage = cut("\n".join(lines[start : start + len(wanted)]), 2000)
    return f"{applied}The nearest text, whose spacing counts too, is at line {start + 1}:\n{passage}"


def _regular(path: Path) -> os.stat_result:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a device, pipe or socket"
        raise Refused(f"{path} is {kind}, not a file.")
    return status


def _save(path: Path, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise Refused(f"The file would have more than {MAX_BYTES:,} bytes.")
    mode = stat.S_IMODE(_regular(path).st_mode) if path.exists() else None
    if mode is not None and not os.access(path, os.W_OK):
        raise Refused(f"{path} is read-only.")
    durable.write(path, data, mode)
