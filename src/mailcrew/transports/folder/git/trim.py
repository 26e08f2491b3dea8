"""Keeps a synced archive short. Every git command reads the whole tree, so a long one slows all mail."""

from mailcrew.transports.folder.git import commits
from mailcrew.transports.folder.git.clone import MailboxClone


def trim_archive(clone: MailboxClone, agent: str, keep: int) -> int:
    """Remove the agent's oldest archived mail, and return how much. HEAD must be on the remote.

    Only committed, unchanged files are removed, so the remote's history has each of them.
    """
    archive = f"{clone.mailbox}/to_{agent}/archive"
    committed = clone.records("ls-tree", "-r", "--name-only", "HEAD", "--", archive)
    if len(committed) <= keep + keep // 10:  # in batches, not with each message
        return 0
    files = [clone.top / path for path in set(committed) - set(commits.changed(clone))]
    surplus = sorted(files, key=lambda file: (file.lstat().st_ctime_ns, file.name))[:-keep]
    for file in surplus:
        file.unlink()
    return len(surplus)
