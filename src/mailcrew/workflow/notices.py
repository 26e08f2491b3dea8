"""The intake of notices: the only module that reads a subject or the words of a report.

Our own reports carry a `TaskEvent`. The original's, and those of mailcrew 0.1, get one here.
"""

import re
from contextlib import suppress

from mailcrew.records.errors import Refused
from mailcrew.records.event import Remedy, Standing, TaskEvent
from mailcrew.records.message import Assignment, Message, Notice
from mailcrew.records.usage import Usage
from mailcrew.text import cut, line, slug
from mailcrew.workflow import mail

_ESCALATION, _HANDED_BACK = "Escalation:", "[Workflow Complete]"
_REPORT_SUBJECT = re.compile(
    r"Escalation:|Task Complete:|QA Approved:|Assignment \d+ completed|\[Workflow Complete\]"
)
_AGENT_ID = re.compile(r"[^\s@<]+_[^\s@<]+")
_OPENING = re.compile(r"Task \S+ (is done|is not done|is held|has been waiting|needs approval)")
_SPENT = re.compile(
    r"^Spent on the task: ([\d,]+) model requests?, [\d,]+ tokens? \(([\d,]+) in(?:, ([\d,]+) cached)?, "
    r"([\d,]+) out\), cost (at least |unknown)?(?:\$([\d,]+\.\d+))?",
    re.M,
)


def is_notice(message: Message) -> bool:
    """Notices are taken at once, whatever the agent is doing, and never start a run."""
    if message.kind in ("status", "control") or message.standing:
        return True
    try:
        carried = mail.payload(message)
    except Refused:
        return False
    if isinstance(carried, Assignment):
        return bool(carried.is_terminal)
    return carried is None and _from_an_agent(message) and _REPORT_SUBJECT.match(message.subject) is not None


def rejected_task(message: Message) -> str | None:
    """The task that a QA model sends back, outside any workflow."""
    return _after("QA Rejection:", message.subject)


def read(message: Message) -> Notice:
    """Reading a notice again changes nothing, so those that an earlier release stored are read too."""
    notice = Notice(**dict(message))
    notice.task_id, standing = message.task_id, message.standing
    if ended := _ending(message):
        task, state = ended.task_state, ended.task_state.current_state or ended.target_state
        notice.task_id, notice.event = ended.task_id, ended.event or message.event
        notice.change = task.change
        standing = standing or ("done" if state == "DONE" else "failed" if state == "FAILED" else "escalated")
        notice.body = ended.task_prompt
        if not (ended.is_terminal or standing == "done"):
            notice.body = f"{message.sender} has done its part, and knows nobody to hand {line(state)} to."
    elif handed_back := _after(_HANDED_BACK, message.subject):
        notice.task_id, standing = notice.task_id or handed_back.rpartition(": ")[2], "done"
    elif re.match(r"Assignment \d+ completed", message.subject):
        standing = standing or "done"
    elif message.id is None and message.subject.startswith(_ESCALATION):
        standing = standing or "escalated"
    notice.standing = standing
    notice.event = notice.event or (standing and _from_words(notice, standing))
    notice.approves = _after("QA Approved:", message.subject)
    if notice.event is None and (asks := _after(_ESCALATION, message.subject)):
        notice.asks, notice.body = asks, notice.body.partition("\n\nTo answer:")[0]  # views offer their own
    return notice


def _from_an_agent(message: Message) -> bool:
    """A model's mail counts its hops. The original's has no id, and `agent send` always gives one."""
    return message.hops > 0 or (message.id is None and bool(_AGENT_ID.fullmatch(message.sender or "")))


def _after(prefix: str, subject: str) -> str | None:
    return (subject.removeprefix(prefix).strip() or subject) if subject.startswith(prefix) else None


def _ending(message: Message) -> Assignment | None:
    """A terminal notice, or the hand-off that the original gives back when it has no team."""
    handed_back = message.subject.startswith(_HANDED_BACK)
    with suppress(Refused):
        carried = mail.payload(
            message.model_copy(update={"kind": "unstructured"}) if handed_back else message
        )
        if isinstance(carried, Assignment) and (carried.is_terminal or handed_back):
            return carried
    return None


def _from_words(notice: Notice, standing: Standing) -> TaskEvent:
    """The reports of mailcrew 0.1 have a fixed shape: title, opening, reason, and at the end the commands."""
    paragraphs = notice.body.split("\n\n")
    shaped = paragraphs[0].startswith("# ") and len(paragraphs) > 2 and _OPENING.match(paragraphs[1])
    reason = paragraphs[2] if shaped else notice.body
    return TaskEvent(
        task=notice.task_id or slug(notice.subject, "-", 48),
        agent=notice.sender or "unknown",
        at=notice.date,
        status=standing,
        subject=line(paragraphs[0].removeprefix("# ") if shaped else notice.subject),
        request=notice.in_reply_to,
        reason="" if shaped and reason.startswith(("## ", "Agent ")) else cut(reason, 600),
        remedy=_remedy_in(paragraphs[-1]) if shaped else None,
        usage=_spent(notice.body),
        change=notice.change,
    )


def _remedy_in(closing: str) -> Remedy | None:
    if not closing.startswith("    agent "):
        return None
    marks: dict[str, Remedy] = {" --done ": "settle", "agent approve ": "decide", "agent tell ": "tell"}
    return next((remedy for mark, remedy in marks.items() if mark in closing), "retry")


def _spent(report: str) -> Usage:
    if not (found := _SPENT.findall(report)):
        return Usage()
    *counts, unpriced, dollars = (text.replace(",", "") for text in found[-1])
    requests, given, cached, written = (int(text[:18] or 0) for text in counts)
    return Usage(
        requests=requests,
        input_tokens=given,
        cached_tokens=cached,
        output_tokens=written,
        usd=float(dollars[:18] or 0),
        unpriced=bool(unpriced),
    )
