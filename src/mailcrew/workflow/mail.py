"""What a message is: a task, a hand-off, or a notice that asks for no work."""

import re
from typing import TypeVar

from pydantic import ValidationError

from mailcrew.records.base import Record
from mailcrew.records.errors import Refused
from mailcrew.records.message import Assignment, Message, Order, OutOfBand

_MARKER_OPEN, _MARKER_CLOSE = "<!-- WORKFLOW_MSG:", ":END_WORKFLOW_MSG -->"
_REPORT_SUBJECT = re.compile(
    r"Escalation:|Task Complete:|QA Approved:|Assignment \d+ completed|\[Workflow Complete\]"
)
_Payload = TypeVar("_Payload", bound=Record)


def payload(message: Message) -> Assignment | OutOfBand | Order | None:
    """The JSON that a message carries. Raises `Refused` if it is JSON of the wrong shape."""
    body = message.body.strip()
    if message.kind == "control":
        return _read(Order, body)
    if message.kind in ("workflow", "oob") and body.startswith("{"):
        return _read(Assignment, body) if message.kind == "workflow" else _read(OutOfBand, body)
    start, end = body.find(_MARKER_OPEN), body.rfind(_MARKER_CLOSE)
    if message.kind != "status" and 0 <= start < end:
        try:
            return _read(Assignment, body[start + len(_MARKER_OPEN) : end])
        except Refused:
            return None  # a task may well talk about the marker
    return None


def is_notice(message: Message) -> bool:
    """Notices are taken at once, whatever the agent is doing, and never start a run."""
    if message.kind in ("status", "control") or message.standing:
        return True
    try:
        carried = payload(message)
    except Refused:
        return True  # to be set aside now, not when its turn comes
    if isinstance(carried, Assignment):
        return bool(carried.is_terminal)
    return carried is None and _REPORT_SUBJECT.match(message.subject) is not None


def _read(shape: type[_Payload], text: str) -> _Payload:
    try:
        return shape.model_validate_json(text)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}" for fault in error.errors()]
        raise Refused(f"Its JSON body cannot be used ({'; '.join(faults[:5])}).") from None
