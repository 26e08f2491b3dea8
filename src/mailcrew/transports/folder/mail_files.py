"""Single files in a mailbox: which of them are mail, reading one, and moving one without loss."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import signal
import stat
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from urllib.parse import quote_from_bytes

from mailcrew.records.base import Priority
from mailcrew.records.errors import Refused
from mailcrew.records.message import MAX_MESSAGE_BYTES, Delivery
from mailcrew.system import durable
from mailcrew.transports import mail_format

Signature = tuple[int, int, int, int]

QUEUES: dict[Priority, str] = {"HIGH": "priority", "NORMAL": "normal", "LOW": "background"}
BROADCASTS = "to_all"
REASON = ".reason"
WRONG_EXTENSION = "Only .md and .txt files are read. Save the task as one of those."
_FOLDER_PRIORITY = {folder: priority for priority, folder in QUEUES.items()}
_TEXT = (".md", ".markdown", ".mdown", ".mkd", ".txt", ".text")
_TEMPORARY = re.compile(
    r"^(\.|~\$|#.*#$|(thumbs\.db|desktop\.ini|4913)$)|(~|___jb_\w+|:zone\.identifier)$"
    r"|\.(sw[a-px]|kate-swp|te?mp([.-]?\d[\w.-]*)?|bak|backup|old|orig|save(\.\d+)?|lock"
    r"|part|partial|filepart|crdownload|crswap|download)$",
    re.IGNORECASE,
)


def is_temporary(name: str) -> bool:
    """Swap, lock, backup and half-copied files."""
    return _TEMPORARY.search(name) is not None


def is_mail(name: str) -> bool:
    return name.rstrip().lower().endswith(_TEXT) and not is_temporary(name)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except (FileNotFoundError, NotADirectoryError):
        return []


def signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def shown(name: str) -> str:
    """A name that JSON can hold: one that is not UTF-8 is percent-encoded."""
    return quote_from_bytes(os.fsencode(name)) if re.search("[\udc80-\udcff]", name) else name


def read(mailbox: Path, name: str, *, priorities: bool) -> tuple[Delivery, Signature]:
    """The file at `name` below `mailbox/`. Raises `Refused` if it is no usable message, or `OSError`."""
    path = mailbox / name
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Refused("It is not an ordinary file. Put the task in a Markdown file.")
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            mail_format.check_size(status.st_size)
            data = file.read(min(status.st_size, MAX_MESSAGE_BYTES) + 1)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ELOOP) or (error.errno == errno.ENOENT and path.is_symlink()):
            raise Refused(f"It cannot be opened ({error.strerror}). Let the agent's user read it.") from None
        raise
    modified = datetime.fromtimestamp(status.st_mtime, UTC)
    message, warnings = mail_format.parse(
        data, path.name, modified, _FOLDER_PRIORITY.get(path.parent.name, "NORMAL")
    )
    if not priorities:
        message.priority = "NORMAL"
    # A broadcast never moves, so its key can leave out the inode, and holds in a fresh clone too.
    identity = "" if path.parent.name == BROADCASTS else f"{status.st_ino}:{status.st_ctime_ns}"
    key = message.id or f"file-{hashlib.sha256(os.fsencode(f'{name}:{identity}:') + data).hexdigest()[:32]}"
    delivery = Delivery(transport="folder", key=key, message=message, name=shown(name), warnings=warnings)
    return delivery, signature(status)


def tagged(name: str, tag: str) -> str:
    """The name with a tag before its extension, still short enough for the file system."""
    stem, dot, extension = name.rpartition(".")
    if not dot or len(extension) > 10:
        stem, dot, extension = name, "", ""
    return f"{os.fsencode(stem)[:180].decode(errors='ignore')}_{tag}{dot}{extension}"


def store(source: Path, folder: Path) -> Path:
    """Move a file into a folder, never over another."""
    target = folder / source.name
    while len(os.fsencode(target.name + REASON)) > 255 or os.path.lexists(target):
        target = folder / tagged(source.name, secrets.token_hex(4))
    durable.move(source, target)
    return target


def is_open_for_writing(path: Path, device: int) -> bool | None:
    """None if the system will not say. Linux refuses a read lease on a file that has a writer."""
    if sys.platform != "linux" or _is_remote(device):
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        # A writer that comes during the lease has us signalled, by default with the fatal SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    finally:
        os.close(descriptor)
    return False


@cache
def _is_remote(device: int) -> bool:
    """Network file systems refuse leases for reasons of their own."""
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    except OSError:
        return True
    return bool(re.search(rf" {os.major(device)}:{os.minor(device)} .* - (nfs|cifs|smb)", mounts))
