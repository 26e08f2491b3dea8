"""Removes a finished task's clone, after saving any unpushed work in it as a git bundle."""

import os
import re
import shlex
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.project.snapshots.repository import Repository, text
from mailcrew.records.errors import Refused
from mailcrew.system import durable
from mailcrew.text import slug

BUNDLE = "work.bundle"
MOST_BYTES = 100_000_000
_KEPT = "refs/mailcrew/kept"
_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)


@dataclass(frozen=True)
class Work:
    """The commits of one repository that no remote has."""

    repository: Repository
    commits: dict[str, str]
    """By the name that each gets in the bundle."""


class TaskClone(Checkout):
    def unique_work(self, name: str) -> list[Work]:
        """All work that no remote has. The folder's current content gets the label `latest`."""
        own = _unpushed(self.repository(), self.keep(self.snapshot(), name))
        return [*own, *self.nested_work(name)]

    def nested_work(self, name: str) -> list[Work]:
        """The unpushed work of submodules and other repositories inside the folder, even ignored ones."""
        outer = self.repository()
        found: dict[Path, tuple[Repository, str | None]] = {}
        for folder in list(_nested(outer.folder)):
            inner = self._inner(folder)
            repository = inner.repository()
            if not (repository.is_shadow or outer.holds(folder)):
                raise Refused(f"{folder} belongs to a repository elsewhere.")
            found[folder.relative_to(outer.folder)] = repository, inner.keep(inner.snapshot(), name)
        # git keeps a submodule's history after its folder has gone.
        seen = {repository.path.resolve() for repository, _ in found.values()}
        for owner in (outer, *(repository for repository, _ in list(found.values()))):
            for store in _submodule_stores(owner.path):
                if store.resolve() not in seen:
                    seen.add(store.resolve())
                    repository = Repository(store, store)
                    path = Path("removed", str(len(seen)), store.name)
                    found[path] = repository, repository.resolve("HEAD")
        work: list[Work] = []
        labels: set[str] = set()
        for path, (repository, latest) in found.items():
            label = slug(str(path), "-", 100) or "repository"
            while label in labels:
                label += "_"
            labels.add(label)
            work += _unpushed(repository, latest, f"nested/{label}/")
        return work

    def bundle(self, work: list[Work], target: Path) -> None:
        """A nested repository goes in with its whole history. Raises `Refused` if the work is too large."""
        outer = self.repository()
        # Any other branch may be deleted from the remote, and a bundle that rests on it cannot be opened.
        base = outer.resolve("refs/remotes/origin/HEAD") or "--remotes"
        size, large_files = 0, []
        for each in work:
            excluded = ["--not", base] if each.repository.path == outer.path else []
            commits = [*each.commits.values(), *excluded]
            size += int(each.repository.git("rev-list", "--disk-usage", "--objects", *commits))
            large_files += _lfs_content(each.repository, commits) if size <= MOST_BYTES else []
        _check_size(size + sum(file.stat().st_size for file in large_files))
        for each in work:
            if each.repository.path != outer.path:
                wanted = "".join(f"{commit}\n" for commit in each.commits.values()).encode()
                pack = each.repository.raw("pack-objects", "-q", "--revs", "--stdout", stdin=wanted)
                # Strictly, so that a history with gaps is refused now, and not when it is wanted back.
                outer.raw("index-pack", "--stdin", "--check-self-contained-and-connected", stdin=pack)
        _copy_lfs(large_files, target)
        refs = {f"{_KEPT}/{label}": commit for each in work for label, commit in each.commits.items()}
        updates = "".join(f"update {ref} {commit}\n" for ref, commit in refs.items())
        outer.raw("update-ref", "--stdin", stdin=updates.encode())
        durable.write(target, outer.raw("bundle", "create", "-q", "-", *refs, "--not", base))

    def keep_unsent_lfs(self, bundle: Path) -> Path | None:
        """Without the hook of git-lfs, `git push` sends only pointers. Returns where the content is kept."""
        repository = self.repository()
        has_hook = "lfs" in text(repository.common / "hooks" / "pre-push")
        if has_hook or not (repository.common / "lfs").is_dir():
            return None
        cloned_at = repository.git("rev-list", "-g", "HEAD", check=False).split()[-1:]
        files = _lfs_content(repository, ["--remotes", "--not", *cloned_at])
        _check_size(sum(file.stat().st_size for file in files))
        _copy_lfs(files, bundle)
        return _lfs_folder(bundle) if files else None

    def discard(self, trash: Path) -> None:
        """Rename the clone away first, so that a kill never leaves half of one to be bundled or used."""
        durable.move(self.folder, trash / uuid.uuid4().hex)
        self.remove()


def rescue_command(bundle: Path, task: str) -> str:
    """To be run in any clone of the project."""
    branches = f"refs/heads/rescued/{slug(task, '-', 100) or 'task'}"
    command = f"git fetch {shlex.quote(str(bundle))} '{_KEPT}/*:{branches}/*'"
    if (lfs := _lfs_folder(bundle)).is_dir():
        command += f' && cp -R {shlex.quote(f"{lfs}/.")} "$(git rev-parse --git-common-dir)/lfs"'
    return command


def _unpushed(repository: Repository, latest: str | None, prefix: str = "") -> list[Work]:
    tips = {repository.git("rev-parse", latest): "latest"} if latest else {}
    layout = "--format=%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end) %(refname)"
    refs = [row.split(" ", 1) for row in repository.git("for-each-ref", layout).split("\n") if row]
    # Only the newest entry of the stash has a ref.
    stashes = repository.git("rev-list", "-g", "refs/stash", check=False).split()
    refs += [[entry, "stash"] for entry in stashes]
    for commit, ref in refs:
        if not ref.startswith(_KEPT):
            tips.setdefault(commit, f"{slug(ref.split('/', 2)[-1], '-', 60) or 'work'}-{commit[:7]}")
    unpushed = set(repository.git("rev-list", "--all", *tips, "--not", "--remotes").split())
    commits = {prefix + label: commit for commit, label in tips.items() if commit in unpushed}
    return [Work(repository, commits)] if commits else []


def _nested(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        if ".git" in (*folders, *files) and Path(parent) != root:
            yield Path(parent)
        folders[:] = sorted(name for name in folders if name != ".git")


def _submodule_stores(git_folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(git_folder / "modules"):
        if "HEAD" in files and "objects" in folders:
            yield Path(parent)
            folders[:] = [name for name in folders if name == "modules"]


def _lfs_content(repository: Repository, commits: Collection[str]) -> list[Path]:
    """A bundle holds only the pointers to these files."""
    store = repository.common / "lfs" / "objects"
    if not store.is_dir():
        return []
    small = repository.raw("rev-list", "--objects", "--no-object-names", "--filter=blob:limit=1024", *commits)
    contents = repository.raw("cat-file", "--batch", stdin=small)
    ids = {found.decode() for found in _LFS_POINTER.findall(contents)}
    files = (store / each[:2] / each[2:4] / each for each in sorted(ids))
    return [file for file in files if file.is_file() and not file.is_symlink()]


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Refused(f"It holds {size / 1e6:,.0f} MB of work that is on no remote.")


def _copy_lfs(files: list[Path], bundle: Path) -> None:
    for file in files:
        durable.write(_lfs_folder(bundle).joinpath(*file.parts[-4:]), file.read_bytes())


def _lfs_folder(bundle: Path) -> Path:
    return bundle.with_suffix(".lfs")
