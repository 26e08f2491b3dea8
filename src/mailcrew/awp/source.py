"""The files of a package, read within limits, and findings about them. Nothing outside it is read."""

import ast
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from mailcrew.awp import bounded_yaml
from mailcrew.records.finding import Finding
from mailcrew.settings import jsonc
from mailcrew.settings.document import dotted
from mailcrew.settings.jsonc import KeyPath
from mailcrew.settings.reading import read_text
from mailcrew.settings.rules import Rule
from mailcrew.text import line

Model = TypeVar("Model", bound=BaseModel)
Severity = Literal["error", "warning"]
_MOST_SHAPE_FINDINGS = 50
_NO_MAPPING = "This should be a mapping of keys"


@dataclass
class Source:
    """One file. `text` is None if it cannot be read, and the reason has then been reported."""

    path: Path
    text: str | None
    findings: list[Finding]
    line_of: Callable[[KeyPath], int] = lambda path: 1

    def report(
        self, code: str, where: KeyPath | int, problem: str, fix: str = "", severity: Severity = "error"
    ) -> None:
        """`where` is a key's path, or a line."""
        at, key = (where, "") if isinstance(where, int) else (self.line_of(where), dotted(where))
        found = Finding(code=code, severity=severity, problem=problem, fix=fix)
        self.findings.append(found.at(self.path, at, key))

    def as_yaml(self, model: type[Model]) -> Model | None:
        if self.text is None:
            return None
        try:
            data, lines = bounded_yaml.parse(self.text)
        except bounded_yaml.BadYaml as error:
            rule = Rule.TOO_BIG if isinstance(error, bounded_yaml.YamlTooBig) else Rule.SYNTAX
            self.report(rule.code, error.line, str(error))
            return None
        self.line_of = lambda path: next(
            (lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in lines), 1
        )
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            for fault in invalid.errors(include_url=False)[:_MOST_SHAPE_FINDINGS]:
                if fault["type"] == "missing":
                    self.report(Rule.MISSING_KEY.code, fault["loc"], "This key is missing.", "Add it.")
                else:
                    problem = _NO_MAPPING if fault["type"] == "model_type" else fault["msg"]
                    self.report(Rule.BAD_VALUE.code, fault["loc"], f"{problem.replace('Input', 'This')}.")
            return None

    def as_json(self, code: str) -> dict[str, Any] | None:
        """A file that holds no JSON object breaks the rule `code`."""
        if (text := self.text) is None:
            return None
        try:
            data, outline = jsonc.parse(text)
        except jsonc.InvalidJson as error:
            rule = Rule.TOO_BIG.code if isinstance(error, jsonc.JsonTooBig) else code
            self.report(rule, error.line, error.problem, error.fix)
            return None
        self.line_of = lambda path: text.count("\n", 0, outline.descend(path)[0].key_start) + 1
        if isinstance(data, dict):
            return data
        self.report(code, 1, "The file does not hold an object.", "Put its keys inside { }.")
        return None

    def as_python(self, code: str) -> ast.Module | None:
        """Parsed, never run. Bad syntax is a warning under the rule `code`."""
        if self.text is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            problem = (
                f"This cannot be read as Python: {line(getattr(error, 'msg', 'it is nested too deeply'))}."
            )
            self.report(code, getattr(error, "lineno", None) or 1, problem, severity="warning")
            return None


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.real = Path(os.path.realpath(root))
        self.findings: list[Finding] = []

    def absence(self, name: str, kind: Literal["file", "folder"]) -> str | None:
        """Why `name` is not a file, or a folder, of this package."""
        try:
            path = Path(os.path.realpath(self.real / name))
            if not path.is_relative_to(self.real):
                return "leads outside the package"
            # A named pipe does not count as a file, since opening it would wait for ever.
            if path.is_file() if kind == "file" else path.is_dir():
                return None
            return f"is not a {kind}" if path.exists() else "is missing"
        except (OSError, ValueError):
            return "cannot be reached"

    def read(self, name: str) -> Source:
        source = Source(self.root / name, None, self.findings)

        def report(rule: Rule, problem: str, fix: str) -> None:
            source.report(rule.code, 1, problem, fix, rule.severity)

        if absence := self.absence(name, "file"):
            report(Rule.UNREADABLE, f"The file {absence}.", "Check the path.")
        else:
            source.text = read_text(source.path, report)
        return source

    def python_files(self, name: str) -> list[str]:
        if self.absence(name, "folder"):
            return []
        return sorted(
            str(Path(folder, file).relative_to(self.real))
            for folder, _, files in os.walk(self.real / name)
            for file in files
            if file.endswith(".py") and not file.startswith("._")
        )
