"""Reading, writing and editing text files for a model, keeping their encoding, line ends and mode."""

import difflib
import os
import re
import stat
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mailcrew.coders.tools.links import open_checked, pinned
from mailcrew.records.errors import Refused
from mailcrew.system import durable
from mailcrew.system.decoding import encoding_of
from mailcrew.text import count, cut

MAX_BYTES = 10_000_000


@dataclass(frozen=True)
class TextFile:
    text: str
    encoding: str = "utf-8"
    bom: bytes = b""
    data: bytes = b""
    """As saved, after the byte order mark."""

    @property
    def newline(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    @property
    def lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").split("\n") if self.text else []

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            letter = ascii(error.object[error.start])
            raise Refused(f"The file is in {self.encoding}, which cannot hold {letter}.") from error

    def replaced(self, matches: list[re.Match[str]], new: str) -> bytes:
        """The bytes between the matches are copied, since cp932 has two spellings for some letters."""
        pieces, after_match, offset = [], 0, 0
        for match in matches:
            kept = len(self.encode(self.text[after_match : match.start()]))
            pieces.append(self.data[offset : offset + kept])
            after_match, offset = match.end(), offset + kept + len(self.encode(match[0]))
        return self.bom + self.encode(new).join([*pieces, self.data[offset:]])


def load(path: Path, *, resolved: bool = False) -> TextFile:
    """Raises `Refused` for anything but a text file of a sane size, and `OSError`.

    `resolved`: the path had no link in it when it was checked, so none is followed now.
    """
    status = _regular(path)
    if status.st_size > MAX_BYTES:
        raise Refused(f"{path} has {status.st_size:,} bytes, more than {MAX_BYTES:,}. Use head, grep or sed.")
    with open_checked(path if resolved else path.resolve()) as file:
        data = file.read(status.st_size or MAX_BYTES) or b""
    encoding = (encoding_of(data) or "utf-8").removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # under these names Python writes its own byte order
        encoding += "-le" if data[0] == 0xFF else "-be"
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(encoding, "surrogateescape")):
            bom = "\ufeff".encode(encoding) if text.startswith("\ufeff") else b""
            return TextFile(text.removeprefix("\ufeff"), encoding, bom, data[len(bom) :])
    raise Refused(f"{path} is a binary file of {count(len(data), 'byte')}.")


def read(path: Path, first: int, most: int | None, limit: int) -> str:
    """Whole lines from line `first`, up to about `limit` characters. A folder gives its names."""
    if path.is_dir():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in islice(path.iterdir(), 10_000))
        return cut("\n".join(["A folder:", *names]), limit)
    lines = load(path, resolved=True).lines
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
        before = load(path, resolved=True)
    except (FileNotFoundError, Refused):
        before = TextFile("")
    text = content if "\r" in content else content.replace("\n", before.newline)
    _save(path, before.bom + before.encode(text))
    return f"Wrote {count(len(TextFile(content).lines), 'line')}."


def edit(path: Path, old: str, new: str, everywhere: bool) -> str:
    if not old:
        raise Refused("`old` is empty. Give the text to replace, or use write_file.")
    document = load(path, resolved=True)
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
    matches = list(pattern.finditer(document.text))
    _save(path, document.replaced(matches, new.replace("\n", document.newline)))
    return f"Replaced {count(len(matches), 'place')}, from line {_line_of(first)}."


def _line_of(match: re.Match[str]) -> str:
    return str(match.string.count("\n", 0, match.start()) + 1)


def _nearest(document: TextFile, old: str, new: str) -> str:
    """The passage most like `old`. Counting matching lines for each start keeps the search linear."""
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
    with pinned(path, make_folders=True) as place:
        durable.write(place, data, mode)
