"""One thing that validation found."""

from pathlib import Path
from typing import Literal, Self

from mailcrew.records.base import Record


class Finding(Record):
    code: str
    """Stable across releases."""
    severity: Literal["error", "warning"] = "error"
    file: str = ""
    line: int | None = None
    where: str = ""
    """The key's path, such as `agent.role`."""
    problem: str
    fix: str = ""

    def at(self, file: Path, line: int | None, where: str) -> Self:
        return self.model_copy(update={"file": str(file), "line": line, "where": where})

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        parts = (place, f"{self.severity} {self.code}", self.where, f"{self.problem} {self.fix}".strip())
        return ": ".join(part for part in parts if part)
