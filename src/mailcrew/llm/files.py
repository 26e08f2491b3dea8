from pathlib import Path

from mailcrew.settings import jsonc


def read_text(path: Path) -> str:
    return path.read_text("utf-8-sig")


def read_json(path: Path, key: str) -> object:
    return jsonc.loads(read_text(path))
