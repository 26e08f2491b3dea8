"""One thing that validation found."""

from typing import Literal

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

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        parts = (place, f"{self.severity} {self.code}", self.where, f"{self.problem} {self.fix}".strip())
        return ": ".join(part for part in parts if part)
