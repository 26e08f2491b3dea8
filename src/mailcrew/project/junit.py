"""Reads which tests failed from JUnit XML files."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

_MOST_BYTES = 50_000_000


def report_files(folder: Path, pattern: str) -> list[Path]:
    from wcmatch import glob

    found = glob.glob(pattern, root_dir=folder, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.NODIR)
    files = (folder / name for name in found)
    return [file for file in files if file.resolve().is_relative_to(folder.resolve()) and file.is_file()]


def results(files: Iterable[Path]) -> dict[str, bool] | None:
    """By test that ran, whether it passed. None if there is no report, or one cannot be read."""
    passed: dict[str, bool] = {}
    for file in files:
        try:
            if file.stat().st_size > _MOST_BYTES:
                return None
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, OSError, LookupError, ValueError):
            return None
        for case in root.iterfind(".//{*}testcase"):
            failed = any(case.find(f"{{*}}{tag}") is not None for tag in ("failure", "error"))
            if failed or case.find("{*}skipped") is None:
                name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
                passed[name] = passed.get(name, True) and not failed
    return passed or None
