"""Makes a checkout ready for work: `workspace.copyFiles`, and then `setupCommand`."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mailcrew.project.problems import StepFailed
from mailcrew.project.worktree import Worktree, is_real
from mailcrew.records.settings import Settings
from mailcrew.records.work import Output
from mailcrew.system import durable


def files_to_copy(settings: Settings) -> dict[str, Path]:
    """By its path in a checkout, where each file comes from."""
    files = {}
    for name in settings.config.workspace.copy_files:
        given = Path(name).expanduser()
        outside = given.is_absolute() or ".." in given.parts
        files[given.name if outside else str(given)] = settings.path.parent / given
    return files


def copy_files(tree: Worktree, settings: Settings, remove: Callable[[list[str]], None]) -> None:
    for path, source in files_to_copy(settings).items():
        if not source.is_file():
            raise StepFailed("stop", f"workspace.copyFiles names {source}, which is not a file.")
        if not is_real(tree.folder, path):
            raise StepFailed("stop", f"workspace.copyFiles cannot write {path}: a link is on its way.")
        content, place = source.read_bytes(), tree.folder / path
        if digest(place) != hashlib.sha256(content).hexdigest():
            remove([path])
            durable.swap(place, content, source.stat().st_mode & 0o777)


def run_setup(tree: Worktree, settings: Settings, command: str, timeout_ms: int) -> Output:
    sandbox = settings.config.sandbox
    output = tree.run(command, timeout_ms, shell=replace(tree.shell, network=sandbox.setup_network))
    if not output.ok and sandbox.mode != "none" and not (sandbox.network or sandbox.setup_network):
        output.stderr += "\n(The sandbox gave set-up no network: sandbox.setupNetwork is false.)"
    return output


def digest(file: Path) -> str:
    """Empty for anything but a regular file."""
    if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK):
        return ""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
