"""One line of `agent doctor`."""

from typing import Literal

from mailcrew.records.base import Record

Result = Literal["ok", "warning", "error", "skipped"]


class Diagnosis(Record):
    check: str
    result: Result = "ok"
    detail: str
    fix: str = ""
