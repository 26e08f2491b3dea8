"""Refs that keep work which a later `git reset --hard` or `git clean` would destroy.

The same work gets one ref however often it is kept. A ledger says who kept it and when, for pruning.
"""

import json
import re
import shlex
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mailcrew.records.work import Snapshot
from mailcrew.system import clock, durable
from mailcrew.system.repository import Repository, text

PREFIX = "refs/mailcrew/salvage"


class Salvage:
    def __init__(self, repository: Repository, ledger: Path) -> None:
        self._repository = repository
        self._ledger = ledger
        self._refs: dict[str, str] = {}
        """By commit, and by tree and parent."""
        self._tips: dict[str, str] = {}
        self._used: list[str] = []
        layout = "--format=%(refname) %(objectname) %(tree) %(parent)"
        for row in repository.git("for-each-ref", layout, PREFIX, "refs/heads").split("\n"):
            ref, _, rest = row.partition(" ")
            commit, _, content = rest.partition(" ")
            if ref.startswith(PREFIX):
                self._refs |= {commit: ref, content.strip(): ref}
            elif ref:
                self._tips[ref.removeprefix("refs/heads/")] = commit

    def everything(self, snapshot: Snapshot, name: str) -> str | None:
        """Keep uncommitted work and unpushed commits, and say how to get them back."""
        git = "git"
        if self._repository.is_shadow:
            git += f" --git-dir={shlex.quote(str(self._repository.path))} --work-tree=."
        sentences = []
        if snapshot.tree != self._repository.tree_of(snapshot.head):
            ref = self._snapshot(snapshot, name)
            sentences.append(f"Uncommitted work is kept; to get it back: {git} restore --source={ref} -- .")
        tips = self._tips | ({"HEAD": snapshot.head} if snapshot.head and not snapshot.branch else {})
        if tips:
            unpushed = set(
                self._repository.git("rev-list", *set(tips.values()), "--not", "--remotes").split()
            )
            for branch, commit in tips.items():
                if commit in unpushed:
                    ref = self._pin(commit, name, branch)
                    sentences.append(
                        f"Unpushed commits of {branch} are kept; to get them back: "
                        f"git branch {shlex.quote(f'rescued/{branch}')} {ref}"
                    )
        self._record(name)
        return "\n".join(sentences) or None

    def keep(self, snapshot: Snapshot, name: str) -> str | None:
        if snapshot.tree != self._repository.tree_of(snapshot.head):
            ref = self._snapshot(snapshot, name)
        elif snapshot.head:
            ref = self._pin(snapshot.head, name, snapshot.branch or "HEAD")
        else:
            return None
        self._record(name)
        return ref

    def prune(self, older_than: datetime, keep: Collection[str]) -> int:
        ledger = self._read()
        # A ref that the ledger has lost starts its time now.
        ledger = {ref: ledger.get(ref) or {ref.split("/")[3]: clock.now()} for ref in self._refs.values()}
        old = [
            ref
            for ref, users in ledger.items()
            if all(moment < older_than and name not in keep for name, moment in users.items())
        ]
        if old:
            self._repository.raw(
                "update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in old).encode()
            )
        if ledger:
            self._write({ref: users for ref, users in ledger.items() if ref not in old})
        return len(old)

    def _snapshot(self, snapshot: Snapshot, name: str) -> str:
        if ref := self._refs.get(f"{snapshot.tree} {snapshot.head or ''}".strip()):
            self._used.append(ref)
            return ref
        parent = ["-p", snapshot.head] if snapshot.head else []
        message = f"Uncommitted work, kept for {_component(name)}"
        commit = self._repository.git("commit-tree", "--no-gpg-sign", *parent, "-m", message, snapshot.tree)
        return self._pin(commit, name, "uncommitted")

    def _pin(self, commit: str, name: str, label: str) -> str:
        if commit not in self._refs:
            self._refs[commit] = f"{PREFIX}/{_component(name)}/{_component(label)}-{commit[:10]}"
            self._repository.git("update-ref", self._refs[commit], commit)
        self._used.append(self._refs[commit])
        return self._refs[commit]

    def _record(self, name: str) -> None:
        if self._used:
            ledger = self._read()
            for ref in self._used:
                users = ledger.setdefault(ref, {})
                users.pop(name, None)
                # A branch that is never pushed is kept by every run, so only the first and latest stay.
                names = list(users)
                ledger[ref] = {user: users[user] for user in names[:10] + names[-40:]} | {name: clock.now()}
            self._write(ledger)

    def _read(self) -> dict[str, dict[str, datetime]]:
        try:
            return TypeAdapter(dict[str, dict[str, datetime]]).validate_json(text(self._ledger))
        except ValidationError:
            return {}

    def _write(self, ledger: dict[str, dict[str, datetime]]) -> None:
        durable.write(self._ledger, json.dumps(ledger, default=datetime.isoformat))


def _component(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:80] or "work"
