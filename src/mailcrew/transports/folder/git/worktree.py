"""Updates the clone's files to a new commit while a daemon is using them.

Incoming files are unpacked to a hidden folder, a plan is written, and each file is then renamed into
place. After a crash the plan is carried on with what is still unpacked, so a message that was
delivered and archived does not come back, and one that was not is not committed as deleted.
"""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from mailcrew.system import durable
from mailcrew.transports.folder import mail_files
from mailcrew.transports.folder.git.clone import Blob, MailboxClone, TreeChange
from mailcrew.transports.folder.git.commits import beside, report_conflict

_SUBMODULE, _LINK = "160000", "120000"


def advance(clone: MailboxClone, old: str | None, new: str) -> None:
    clone.run("update-index", "--force-write-index")  # if a person holds the index, fail before any change
    changes = clone.changes(old, new)
    incoming = {
        path: each.after for path, each in changes.items() if each.after and each.after.mode != _SUBMODULE
    }
    staging = _staging(clone)
    staging.mkdir()
    (staging / ".gitignore").write_text("*\n")
    clone.load(None)
    clone.stage(incoming, scratch=True)
    clone.run("checkout-index", "--all", f"--prefix={staging}/files/", scratch=True)
    durable_files = (staging / "files" / path for path, blob in incoming.items() if blob.mode != _LINK)
    for file in durable_files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    durable.write(staging / "plan.json", json.dumps({"old": old, "new": new}))
    _carry_out(clone, old, new, changes)


def resume(clone: MailboxClone) -> None:
    """Finish an advance that was cut short. It must come before any commit of what is on disk."""
    staging = _staging(clone)
    if (staging / "plan.json").exists():
        plan = json.loads((staging / "plan.json").read_text())
        if clone.commit_of("HEAD") == plan["old"]:
            _carry_out(clone, plan["old"], plan["new"], clone.changes(plan["old"], plan["new"]))
    if staging.exists():
        shutil.rmtree(staging)


def _staging(clone: MailboxClone) -> Path:
    """In the mailbox, so that it is on the same file system."""
    return clone.top / clone.mailbox / ".incoming"


def _carry_out(clone: MailboxClone, old: str | None, new: str, changes: dict[str, TreeChange]) -> None:
    on_disk = _blobs_on_disk(clone, changes)
    for path in sorted(changes, key=lambda path: _placing_order(clone, path, changes[path])):
        try:
            _place(clone, path, changes[path], on_disk.get(path))
        except (IsADirectoryError, NotADirectoryError, FileExistsError):
            report_conflict(path, "A file and a folder have that name; yours is left as it is.")
    staged = set(
        clone.records("diff-index", "--cached", "--name-only", "--no-renames", old or clone.empty_tree())
    )
    clone.stage({path: each.after for path, each in changes.items() if path not in staged}, scratch=False)
    clone.run("update-index", "-q", "--refresh", check=False)
    clone.move_head(old, new)
    shutil.rmtree(_staging(clone))


def _placing_order(clone: MailboxClone, path: str, change: TreeChange) -> int:
    """Attachments come before their message, urgent mail before other, and a move's new name first."""
    in_mailbox = path.startswith(f"{clone.mailbox}/")
    if change.after is None:
        was_file = change.before and change.before.mode != _LINK
        return 4 if in_mailbox and was_file and mail_files.is_mail(path) else 0
    return 1 if not in_mailbox else 2 if "/priority/" in path else 3


def _blobs_on_disk(
    clone: MailboxClone, changes: dict[str, TreeChange]
) -> dict[str, tuple[str, mail_files.Signature]]:
    found = {}
    for path in changes:
        with suppress(FileNotFoundError, NotADirectoryError):
            if (clone.top / path).is_file() and not (clone.top / path).is_symlink():
                found[path] = mail_files.signature((clone.top / path).stat())
    hashes = clone.hashes(list(found))
    return {path: (blob, found[path]) for path, blob in zip(found, hashes, strict=True)}


def _place(
    clone: MailboxClone, path: str, change: TreeChange, seen: tuple[str, mail_files.Signature] | None
) -> None:
    target, unpacked = clone.top / path, _staging(clone) / "files" / path
    if change.after and not os.path.lexists(unpacked):
        return  # placed before a crash
    is_mail = path.startswith((f"{clone.mailbox}/", f"{clone.attachments}/"))
    there = os.path.lexists(target)
    if change.after and there and _holds(target, seen, change.after):
        unpacked.unlink()
        return
    untouched = _holds(target, seen, change.before) if there else is_mail or change.before is None
    if change.after is None:
        if there and untouched:
            target.unlink(missing_ok=True)
            _drop_empty_folders(clone, target)
    elif untouched:
        durable.move(unpacked, target)
    elif is_mail:
        durable.move(unpacked, clone.top / beside(path, change.after))
        report_conflict(path, f"Both are kept: the other is {mail_files.shown(beside(path, change.after))}.")
    else:
        report_conflict(path, "Your copy is left as it is, and git diff shows how it differs from theirs.")


def _holds(target: Path, seen: tuple[str, mail_files.Signature] | None, blob: Blob | None) -> bool:
    if blob and blob.mode == _LINK:
        return target.is_symlink() and _link_id(target, len(blob.id)) == blob.id
    if blob is None or seen is None:
        return False
    try:
        return seen == (blob.id, mail_files.signature(target.lstat()))
    except FileNotFoundError:
        return False


def _link_id(link: Path, digits: int) -> str:
    """`git hash-object` would follow the link."""
    text = os.fsencode(link.readlink())
    return hashlib.new("sha1" if digits == 40 else "sha256", b"blob %d\0%s" % (len(text), text)).hexdigest()


def _drop_empty_folders(clone: MailboxClone, removed: Path) -> None:
    """As git would, except in the mailbox, whose folders are being watched."""
    if removed.is_relative_to(clone.top / clone.mailbox):
        return
    for folder in removed.parents:
        if folder in (clone.top, clone.top / clone.attachments) or mail_files.entries(folder):
            return
        folder.rmdir()
