"""Fills in a `Change` for a commit: its files, with the line counts of `git diff --numstat`."""

from mailcrew.project.problems import StepFailed, readable, short
from mailcrew.project.snapshots.repository import file_changes
from mailcrew.project.worktree import Worktree
from mailcrew.records.change import Change, FileChange, Unlisted

_MOST_FILES = 2000
"""A change is sent in one message, so its list of files is limited."""


def describe(tree: Worktree, change: Change, commit: str, base: str) -> None:
    """Point the change at a commit. Its checks are kept if the commit has the same content."""
    start = shared_commit(tree, change, base, commit, "The commit")
    if (commit, start) == (change.commit, change.base):
        return
    files, content = files_between(tree, start, commit), tree.tree(commit)
    same = [check.model_copy(update={"commit": commit}) for check in change.checks if not check.proof]
    change.checks = same if content == change.tree else []
    change.base, change.commit, change.tree, change.merge_commit = start, commit, content, None
    listed, rest = files[:_MOST_FILES], files[_MOST_FILES:]
    for file in listed:
        file.path = readable(file.path)
        file.previous = file.previous and readable(file.previous)
    added, removed = sum(file.added for file in rest), sum(file.removed for file in rest)
    change.files, change.unlisted = listed, Unlisted(files=len(rest), added=added, removed=removed)


def shared_commit(tree: Worktree, change: Change, base: str, commit: str, called: str) -> str:
    if shared := tree.merge_base(base, commit):
        return shared
    problem = f"{called} {short(commit)} has no history in common with {change.target}"
    raise StepFailed("stop", f"{problem} of {change.repository}. Send the task again.")


def files_between(tree: Worktree, base: str, commit: str) -> list[FileChange]:
    options = ("-r", "-z", "-M", "--raw", "--numstat", "--no-ext-diff", "--no-textconv")
    return file_changes(tree.paths("diff-tree", *options, "--ignore-submodules=none", base, commit))
