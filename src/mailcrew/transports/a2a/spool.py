"""Unsent mail on disk: `a2a/outbox/<agent>/`, and `refused/` below it for what the peer would not take."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import ValidationError

from mailcrew.records.config.root import Config
from mailcrew.records.errors import Refused
from mailcrew.records.message import Delivery, Message
from mailcrew.system import durable
from mailcrew.transports.a2a import access
from mailcrew.workflow import notices


class Spool:
    """The daemon and one-off commands share it."""

    def __init__(self, config: Config) -> None:
        self._root = access.home(config) / "outbox"

    def put(self, message: Message) -> None:
        """The file is named after the message id, so a repeat replaces it."""
        assert message.id and message.to
        rank = "notice" if notices.is_notice(message) else "task"
        name = f"{rank}_{hashlib.sha256(message.id.encode(errors='replace')).hexdigest()[:24]}.json"
        text = json.dumps(message.model_dump(), default=datetime.isoformat, ensure_ascii=False, indent=1)
        durable.write(self._folder(message.to) / name, text)

    def addresses(self) -> list[str]:
        return sorted(unquote(path.name[3:]) for path in self._root.glob("to_*"))

    def waiting(self, address: str) -> list[tuple[Path, float]]:
        """Each file and its time. Reports and orders come first: a peer with a full queue takes them."""
        found = []
        for path in self._folder(address).glob("[!.]*.json"):
            with suppress(FileNotFoundError):
                found.append((path, path.stat().st_mtime))
        return sorted(found, key=lambda pair: (pair[0].name.startswith("task"), pair[1]))

    def any_waiting(self, address: str) -> bool:
        return any(self._folder(address).glob("[!.]*.json"))

    def backlog(self, address: str) -> int:
        return sum(1 for _ in self._folder(address).glob("task_*.json"))

    def tasks(self, address: str, limit: int) -> list[Delivery]:
        """All of them with a limit of -1."""
        paths, found = [path for path, _ in self.waiting(address) if path.name.startswith("task")], []
        for path in paths[: limit if limit >= 0 else None]:
            with suppress(FileNotFoundError, Refused):
                message = self.read(path)
                found.append(Delivery(transport="a2a", key=message.id or "", name=path.name, message=message))
        return found

    def withdraw(self, address: str, task: Delivery) -> None:
        durable.remove(self._folder(address) / task.name)

    def read(self, path: Path) -> Message:
        try:
            return Message.model_validate_json(path.read_bytes())
        except ValidationError:
            raise Refused("Its file is damaged.") from None

    def refuse(self, path: Path, reason: str) -> None:
        kept = path.parent / "refused" / path.name
        durable.write(kept.with_suffix(".txt"), f"{reason}\n")
        durable.move(path, kept)

    def refusal(self, address: str) -> str | None:
        folder = self._folder(address) / "refused"
        for path in sorted(folder.glob("[!.]*.json")):
            with suppress(FileNotFoundError):
                return (
                    f"{path.with_suffix('.txt').read_text(errors='replace').strip()} What {address} refused "
                    f"is kept in {folder}. It is tried again at the next start; delete it to give up."
                )
        return None

    def retry_refused(self) -> None:
        for path in list(self._root.glob("to_*/refused/[!.]*.json")):
            durable.move(path, path.parents[1] / path.name)
            durable.remove(path.with_suffix(".txt"))

    @contextmanager
    def claimed(self, address: str) -> Iterator[None]:
        """Only one process at a time delivers to a peer, so nothing goes twice or out of order."""
        descriptor = os.open(self._folder(address), os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _folder(self, address: str) -> Path:
        return self._root / f"to_{quote(address, safe='')}"
