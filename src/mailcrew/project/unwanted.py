"""New files that a commit leaves out although git does not ignore them: keys, dependencies and caches."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

SECRET, DEPENDENCIES, CACHE = "may hold secrets", "installed dependencies", "a cache"
_PATTERNS = {
    SECRET: ".env .env.* *.env !*.example !*.sample !*.template !*.dist !example.env !sample.env "
    "id_rsa id_dsa id_ecdsa id_ed25519 *.p12 *.pfx *.jks *.keystore .netrc .pypirc .git-credentials",
    DEPENDENCIES: "node_modules/ bower_components/ .venv/ site-packages/ .eggs/ *.egg-info/ .pnpm-store/",
    CACHE: "__pycache__/ *.py[co] .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .tox/ .nox/ .cache/ "
    ".coverage .eslintcache .parcel-cache/ .next/ .turbo/ .nyc_output/ .gradle/ .terraform/ .DS_Store",
}
# Tools put these files at the top of the folders that they own, whatever the folder is called.
_FOLDER_MARKS = {"pyvenv.cfg": DEPENDENCIES, "CACHEDIR.TAG": CACHE}
_KEY_SUFFIXES = ("", ".pem", ".key", ".json", ".p8", ".ppk", ".asc", ".txt")
_KEY_SIGNS = (b" PRIVATE KEY-----", b" PRIVATE KEY BLOCK-----", b"PuTTY-User-Key-File-")
_KEY_BYTES = 16_384


def unwanted(folder: Path, paths: Sequence[str], allow: Sequence[str] = ()) -> dict[str, tuple[str, str]]:
    """Of these new files, those to leave out: for each, the file or folder to name, and the reason."""
    allowed = GitIgnoreSpec.from_lines(allow)

    @cache
    def reason_of(name: str) -> str | None:
        """A folder's name ends in a slash."""
        if name.endswith("/"):
            marks = (reason for mark, reason in _FOLDER_MARKS.items() if (folder / name / mark).is_file())
            # A folder called `.env` is a virtual environment, or the project's own.
            return next(marks, None) or _by_name(name, DEPENDENCIES, CACHE)
        by_name = _by_name(name.rpartition("/")[2], *_PATTERNS)
        return by_name or (SECRET if _holds_key(folder / name) else None)

    found = {}
    for path in paths:
        parts = path.split("/")
        names = ["/".join(parts[:depth]) + "/" for depth in range(1, len(parts))] + [path] * bool(parts[-1])
        if (name := next(filter(reason_of, names), None)) and not allowed.match_file(path):
            found[path] = (name, reason_of(name) or "")
    return found


def _by_name(name: str, *reasons: str) -> str | None:
    return next((reason for reason in reasons if _spec(reason).match_file(name)), None)


@cache
def _spec(reason: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(_PATTERNS[reason].split())


def _holds_key(file: Path) -> bool:
    if file.suffix not in _KEY_SUFFIXES or file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        head = opened.read(_KEY_BYTES)
    return any(sign in head for sign in _KEY_SIGNS)
