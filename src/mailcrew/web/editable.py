"""Lists, reads and writes the files that the dashboard may edit. A save never overwrites a newer edit."""

import codecs
import hashlib
import os
import re
import stat
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mailcrew.records.base import Record
from mailcrew.records.errors import Invalid, Refused
from mailcrew.settings.config import read_config
from mailcrew.settings.load import Files, load, open_config
from mailcrew.settings.reading import MAX_BYTES
from mailcrew.system import durable, secrets
from mailcrew.system.decoding import decode
from mailcrew.text import line
from mailcrew.web.errors import Conflict, NotFound
from mailcrew.web.team import Team

Kind = Literal["config", "instructions", "roster", "workflow"]
SUFFIX = ".workflow.json"
saving = threading.RLock()


class Listed(Record):
    id: str
    kind: Kind
    name: str
    """Its path from the team's folder."""
    used_by: list[str]


@dataclass
class Editable:
    listed: Listed
    path: Path
    readers: list[Files] = field(default_factory=list)
    """The configs that refer to this file. For a config, that config itself."""
    others: list[Files] = field(default_factory=list)
    """For a config, those of the rest of the team."""


@dataclass(frozen=True)
class Saved:
    """A file as it is on disk. `text` has line ends as a browser's editor has them."""

    text: str = "{\n}\n"
    version: str = "new"
    encoding: str = "utf-8"
    newline: str = "\n"


def editables(team: Team) -> dict[str, Editable]:
    found: dict[str, Editable] = {}
    by_path: dict[str, Editable] = {}

    def add(kind: Kind, path: Path, reader: Files | None = None) -> None:
        if (real := os.path.realpath(path)) not in by_path:
            name = os.path.relpath(path, os.path.realpath(team.folder))
            stem = path.parent.name if kind == "config" else path.name.removesuffix(SUFFIX)
            stem = re.sub(r"[^\w.-]", "-", stem)
            wanted = kind if kind in ("instructions", "roster") else f"{kind}-{stem}"
            key = wanted if wanted not in found else f"{wanted}-{_digest(os.fsencode(real))[:6]}"
            by_path[real] = found[key] = Editable(Listed(id=key, kind=kind, name=name, used_by=[]), path)
        if reader:
            by_path[real].readers.append(reader)
            by_path[real].listed.used_by.append(reader.config.agent_id)

    for path in team.config_paths():
        document = open_config(path)
        reader = Files(document, config) if (config := read_config(document)) else None
        add("config", Path(os.path.realpath(path.parent), path.name), reader)
        if reader:
            secrets.learn(reader.config)
            add("instructions", reader.instructions_path, reader)
            add("roster", reader.roster_path, reader)
            if workflow := reader.config.agent.workflow_file:
                add("workflow", workflow, reader)
    for path in sorted(Path(os.path.realpath(team.folder)).glob(f"*{SUFFIX}")):
        add("workflow", path)
    configs = [file for file in found.values() if file.listed.kind == "config"]
    for file in configs:
        file.others = [reader for other in configs if other is not file for reader in other.readers]
    return found


def broken(team: Team) -> list[Listed]:
    """The files whose errors keep an agent on this machine from being loaded."""
    seen = {agent.path.resolve() for agent in team.usable_agents()}
    faulty = set()
    for path in team.config_paths():
        try:
            if path.resolve() not in seen:
                load(path)
        except Invalid as invalid:
            faulty |= {os.path.realpath(each.file) for each in invalid.findings if each.severity == "error"}
    if not faulty:
        return []
    return [file.listed for file in editables(team).values() if os.path.realpath(file.path) in faulty]


def find(team: Team, key: str) -> Editable:
    if file := editables(team).get(key):
        return file
    raise NotFound(f"The team has no file {line(key)!r}.")


def read(file: Editable) -> Saved:
    if not file.path.exists():
        return Saved()
    if not file.path.is_file() or file.path.stat().st_size > MAX_BYTES:
        raise Refused(f"{file.path} is not a file of at most 5 MB.")
    data = file.path.read_bytes()
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    newline = "\r\n" if b"\r\n" in data else "\n"
    return Saved(decode(data)[0], _digest(data), encoding, newline)


def unchanged(file: Editable, version: str) -> Saved:
    """Raises `Conflict` unless the file is still what an editor started from."""
    if (saved := read(file)).version != version:
        raise Conflict(
            f"{file.listed.name} has changed since it was opened. Load it again, and redo your edit."
        )
    return saved


def write(file: Editable, saved: Saved, text: str) -> None:
    """As UTF-8, through a link, and with the file's own mode, byte order mark and line ends."""
    target = Path(os.path.realpath(file.path))
    data = text.replace("\r\n", "\n").replace("\n", saved.newline).encode(saved.encoding, "replace")
    with saving:
        unchanged(file, saved.version)
        durable.write(target, data, stat.S_IMODE(target.stat().st_mode) if target.exists() else None)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
