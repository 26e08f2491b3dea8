"""`code-compiles`: a syntax check, in a fresh folder, by a compiler from outside the project."""

import json
import os
import shutil
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from mailcrew.records.errors import Refused
from mailcrew.records.gates import Language
from mailcrew.records.stop import Stop
from mailcrew.system import process
from mailcrew.text import cut
from mailcrew.workflow.verdicts.documents import code_blocks

_SECONDS = 30
_LABELS: dict[Language, tuple[str, ...]] = {
    "python": ("python", "python3", "py"),
    "javascript": ("javascript", "js", "mjs", "cjs", "node"),
    "typescript": ("typescript", "ts", "mts", "cts"),
}
# Code passes if it is right as any one of these files.
_FILES: dict[Language, tuple[str, ...]] = {
    "python": ("code.py",),
    "javascript": ("code.mjs", "code.cjs"),
    "typescript": ("code.ts",),
}
_TSCONFIG = {
    "files": ["code.ts"],
    "compilerOptions": {"noCheck": True, "noEmit": True, "noResolve": True, "target": "esnext", "types": []},
}


def is_source(language: Language, name: str) -> bool:
    return name.rpartition(".")[2] in _LABELS[language]


def syntax_fault(language: Language, target: str, project: Path, stop: Stop, *, bare: bool) -> str | None:
    """What is wrong with the code, or None. Raises `Refused` if it cannot be checked."""
    blocks = [] if bare else code_blocks(target)
    labelled = [body for label, body, _ in blocks if label in _LABELS[language]]
    pieces = labelled or [body for label, body, _ in blocks if not label] if blocks else [target]
    pieces = [textwrap.dedent(piece) for piece in pieces if piece.strip()]
    if not pieces:
        return f"the target holds no {language} code"
    deadline = time.monotonic() + _SECONDS
    for piece in pieces:
        faults = (_check(language, name, piece, project, stop, deadline) for name in _FILES[language])
        if (first := next(faults)) and all(faults):
            return first
    return None


def _check(
    language: Language, name: str, code: str, project: Path, stop: Stop, deadline: float
) -> str | None:
    search = os.pathsep.join(
        folder for folder in os.get_exec_path() if Path(folder).is_absolute() and not _within(folder, project)
    )
    with tempfile.TemporaryDirectory(prefix="mailcrew-syntax-") as scratch:
        folder = Path(scratch).resolve()
        (folder / name).write_bytes(code.encode(errors="replace"))
        if language == "python":
            argv = [sys.executable, "-I", "-S", "-m", "py_compile", name]
        elif language == "javascript":
            argv = [_compiler("node", "Node.js", search, project), "--check", name]
        else:
            (folder / "tsconfig.json").write_text(json.dumps(_TSCONFIG))
            argv = [_compiler("tsc", "TypeScript 5.6 or later", search, project), "--pretty", "false"]
        left_ms = max(1, int((deadline - time.monotonic()) * 1000))
        env = {"PATH": search, "HOME": str(Path.home()), "TMPDIR": scratch}
        output = process.run(argv, folder, stop, timeout_ms=left_ms, env=env)
    if output.timed_out:
        raise Refused(f"The syntax check took over {_SECONDS} s.")
    said = output.text.replace(f"{folder}/", "").partition("\n    at ")[0].strip()
    return None if output.ok else f"the {language} code does not compile: {cut(said, 600)}"


def _within(path: str, project: Path) -> bool:
    return Path(path).resolve().is_relative_to(project.resolve())


def _compiler(program: str, product: str, search: str, project: Path) -> str:
    found = shutil.which(program, path=search)
    if found is None or _within(found, project):
        raise Refused(f"{program} is not on PATH outside the project folder. Install {product}.")
    return found
