"""A run's mail: what it has to send, and what it hears back."""

from mailcrew.records.message import EVERYONE, Message, Standing
from mailcrew.records.run import Delegation, Run
from mailcrew.text import cut, line
from mailcrew.workflow import mail
from mailcrew.workflow.draft import Draft
from mailcrew.workflow.reports import task_report

_OPEN = ("held", "waiting", "approval")


def requester(run: Run) -> tuple[str | None, str | None]:
    """Who asked for the task, and the id of the message that asked."""
    context = run.task.context
    if run.plain and mail.REQUEST_ID not in context and mail.REQUESTER not in context:
        return run.origin.sender, run.origin.message_id
    return context.get(mail.REQUESTER) or None, context.get(mail.REQUEST_ID) or None


def post(draft: Draft, message: Message) -> Message:
    """Queue a message. Its id is committed with it, so sending it twice delivers it once."""
    run = draft.run
    message = message.model_copy(
        update={"id": message.id or f"{run.uid}-{len(run.mailed) + 1}", "sender": run.policy.agent}
    )
    run.mailed.append(message.id or "")
    run.outbox.append(message)
    return message


def tell(draft: Draft, standing: Standing, report: str, already: Message | None = None) -> None:
    """Tell the manager, and whoever asked for the task, how it stands. `already` has told one of them."""
    run = draft.run
    asker, request_id = requester(run)
    done = standing == "done"
    message = Message(
        date=draft.now,
        subject=f"Assignment {run.id} completed: {line(run.subject)}"
        if done
        else f"Escalation: {line(run.subject)}",
        priority="NORMAL" if done else run.policy.escalation_priority,
        kind="status",
        body=report,
        task_id=run.task.task_id,
        in_reply_to=request_id,
        standing=standing,
    )
    others = [asker] if asker and asker != run.policy.agent else []
    readers = [to for to in dict.fromkeys([run.policy.manager, *others]) if not already or to != already.to]
    sent = [post(draft, message.model_copy(update={"to": to})) for to in readers]
    first = already or sent[0]
    run.report = report
    run.notices.append(
        message.model_copy(update={"id": first.id, "sender": first.sender, "body": cut(report, 3000)})
    )


def from_model(draft: Draft, message: Message) -> None:
    """Its id comes from its content, so a call that is repeated after a crash adds nothing."""
    run = draft.run
    if message.id in run.mailed:
        return
    post(draft, message)
    draft.note("mail_written", f"To {message.to}: {message.subject}")
    if (
        run.policy.delegates
        and message.id
        and message.to not in (None, EVERYONE)
        and not mail.is_notice(message)
    ):
        run.delegations.append(
            Delegation(message_id=message.id, to=message.to or "", subject=message.subject, sent_at=draft.now)
        )


def sent(draft: Draft, message_id: str | None, refusal: str | None) -> None:
    run = draft.run
    message = next((message for message in run.outbox if message.id == message_id), None)
    if message is None:
        return
    run.outbox.remove(message)
    if refusal is None:
        return
    problem = f"'{line(message.subject)}' could not be sent to {message.to}: {refusal}"
    draft.warn("mail_refused", problem)
    for delegation in run.delegations:
        if delegation.message_id == message_id:
            delegation.standing, delegation.ended, delegation.report = "failed", True, problem
    if message.kind == "workflow" and not message.standing:
        run.handed_to, run.outcome, run.reason = None, "escalated", problem
        tell(draft, "escalated", task_report.final(run, run.task))


def heard(draft: Draft, message_id: str, report: Message) -> None:
    for delegation in draft.run.delegations:
        if delegation.message_id == message_id and (standing := mail.standing(report)):
            delegation.standing, delegation.ended = standing, standing not in _OPEN
            delegation.report = cut(mail.readable(report), 2000)
            draft.note("delegation_reported", f"{delegation.to} on '{delegation.subject}': {standing}.")
