"""A task's clone at the end of its life. The work that only it holds outlives it as a git bundle."""

import os
import shlex
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.system import durable
from mailcrew.system.checkout import Checkout
from mailcrew.workflow.text import slug

BUNDLE = "work.bundle"
MOST_BYTES = 100_000_000
_KEPT = "refs/mailcrew/kept"


class Clone(Checkout):
    def unique_work(self, name: str) -> dict[str, str]:
        """A name for each commit that no remote has. `latest` is the folder as it is now."""
        latest = self.keep(self.snapshot(), name)
        repository = self._repository()
        tips = {repository.git("rev-parse", latest): "latest"} if latest else {}
        layout = "--format=%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end) %(refname)"
        refs = [row.split(" ", 1) for row in repository.git("for-each-ref", layout).split("\n") if row]
        # Only the newest entry of the stash has a ref.
        refs += [
            [entry, "stash"] for entry in repository.git("rev-list", "-g", "refs/stash", check=False).split()
        ]
        for commit, ref in refs:
            if not ref.startswith(_KEPT):
                tips.setdefault(commit, f"{slug(ref.split('/', 2)[-1], '-', 60) or 'work'}-{commit[:7]}")
        unpushed = set(repository.git("rev-list", "--all", *tips, "--not", "--remotes").split())
        return {label: commit for commit, label in tips.items() if commit in unpushed}

    def bundle(self, work: dict[str, str], target: Path) -> None:
        """Raises `Refused` if the work is too large."""
        repository = self._repository()
        # Any other branch may be deleted from the remote, and a bundle that rests on it cannot be opened.
        base = repository.resolve("refs/remotes/origin/HEAD") or "--remotes"
        size = int(repository.git("rev-list", "--disk-usage", "--objects", *work.values(), "--not", base))
        if size > MOST_BYTES:
            raise Refused(f"It holds {size / 1e6:,.0f} MB of work that is on no remote.")
        refs = {f"{_KEPT}/{label}": commit for label, commit in work.items()}
        updates = "".join(f"update {ref} {commit}\n" for ref, commit in refs.items())
        repository.raw("update-ref", "--stdin", stdin=updates.encode())
        durable.write(target, repository.raw("bundle", "create", "-q", "-", *refs, "--not", base))

    def discard(self, trash: Path) -> None:
        """By a rename, so that a kill never leaves half a clone to be bundled or worked in."""
        durable.move(self.folder, trash / uuid.uuid4().hex)
        self.remove()


def empty(trash: Path) -> None:
    """Build tools leave folders that are read-only."""
    if not trash.exists():
        return
    for parent, folders, _ in os.walk(trash):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                with suppress(OSError):  # another user's, which the removal reports
                    folder.chmod(0o700)
    shutil.rmtree(trash)


def rescue_command(bundle: Path, task: str) -> str:
    """To be run in any clone of the project."""
    branches = f"refs/heads/rescued/{slug(task, '-', 100) or 'task'}"
    return f"git fetch {shlex.quote(str(bundle))} '{_KEPT}/*:{branches}/*'"
