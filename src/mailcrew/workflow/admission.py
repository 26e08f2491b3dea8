"""Makes a run out of a message. A plain task gets a built-in workflow, so there is one path for all."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from mailcrew.records.base import RANK, stamp
from mailcrew.records.errors import Refused
from mailcrew.records.message import Assignment, Delivery, Hop, Message, OutOfBand, PlannedItem, TaskState
from mailcrew.records.run import Origin, Policy, Run
from mailcrew.records.steps import Seats
from mailcrew.records.workflow import State, Transitions, Workflow
from mailcrew.text import line, slug
from mailcrew.workflow import actions, mail, phases
from mailcrew.workflow.draft import Draft

MOST_REJECTIONS = 3
_TASK_ID = re.compile(r"(?!.*\.\.)[A-Za-z0-9][\w.-]{0,119}", re.ASCII)
# Only a line of its own counts: "branch and merge" names no branch.
_NAMED = {
    "branch": re.compile(r"^[-* ]{0,6}branch\**:[* `]{0,6}(\w[\w./-]{0,200})`? *$", re.I | re.M | re.A),
    "commitSha": re.compile(r"^[-* ]{0,6}commit\**:[* `]{0,6}([0-9a-f]{7,40})`? *$", re.I | re.M),
}


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """A delivery, and what the agent knows as it takes it."""

    delivery: Delivery
    run_id: str
    uid: str
    policy: Policy
    now: datetime
    taken: Callable[[str], bool] = lambda task_id: False
    """Whether a task id is in use."""
    rejections: int = 0
    """How often QA has rejected this task, counting this message."""
    most_hops: int = 12
    team: Mapping[str, Seats] = field(default_factory=dict)


@cache
def plain_workflow() -> Workflow:
    work = State(
        prompt="{{taskDescription}}", transitions=Transitions(on_success="DONE", on_failure="FAILED")
    )
    states = {"WORK": work, "DONE": State(), "FAILED": State()}
    return Workflow(id="plain", initial_state="WORK", terminal_states=["DONE", "FAILED"], states=states)


def is_task_id(text: str) -> bool:
    return _TASK_ID.fullmatch(text) is not None


def task_id_for(message: Message) -> str:
    """The id that a message asks for; empty if nothing in it can serve as one."""
    if message.task_id and is_task_id(message.task_id):
        return message.task_id
    return slug(message.task_id or "", "-", 48) or slug(message.subject, "-", 48)


def new_task(
    flow: Workflow, task_id: str, message: Message, now: datetime, state: str | None = None
) -> TaskState:
    """A task about to enter its first state, which remembers who asked for it."""
    state = state or flow.initial_state
    asked = {mail.REQUESTER: message.sender, mail.REQUEST_ID: message.id, mail.SUBJECT: line(message.subject)}
    asked[mail.PRIORITY] = message.priority
    prompts = {"_taskPrompt": message.body, "_originalTaskPrompt": message.body}
    return TaskState(
        task_id=task_id,
        workflow_id=flow.id,
        current_state=state,
        context=prompts | {key: value for key, value in asked.items() if value},
        history=[Hop(from_state="__init__", to_state=state, role="manager", timestamp=stamp(now))],
        created_at=stamp(now),
        updated_at=stamp(now),
    )


def starting(flow: Workflow, task_id: str, asked: Message, state: str, context: Mapping[str, str]) -> Message:
    """`asked`, turned into the assignment that starts its task in `state`."""
    task = new_task(flow, task_id, asked, asked.date, state)
    task.context |= {**context, mail.UNENTERED: "true"}
    body = mail.assignment(flow, task, asked.body)
    return asked.model_copy(
        update={
            "subject": f"[Workflow] {state}: {task_id}",
            "kind": "workflow",
            "body": body,
            "task_id": task_id,
        }
    )


def admit(arrival: Arrival, flow: Workflow | None) -> tuple[Workflow, Run]:
    """A message that cannot be worked on still gets a run: one that fails, so that somebody is told."""
    try:
        draft = _open(arrival, flow)
    except Refused as refusal:
        draft = _plain(arrival, arrival.delivery.message.body)
        _keep_story(draft.run, arrival.delivery.message)
        draft.fail(str(refusal), code="refused")
    for warning in arrival.delivery.warnings:
        draft.warn("mail_warning", warning)
    if arrival.delivery.hold:
        draft.hold("moved", arrival.delivery.hold)
    phases.settle(draft)
    return draft.flow, draft.run


def _keep_story(run: Run, message: Message) -> None:
    """A refused hand-off ends a task that somebody else asked for, and that has cost something."""
    with suppress(Refused):
        if isinstance(carried := mail.payload(message), Assignment):
            task = carried.task_state
            asked = (mail.REQUESTER, mail.REQUEST_ID)
            run.task.context = {key: task.context[key] for key in asked if task.context.get(key)}
            run.task.history, run.task.created_at = task.history, task.created_at
            run.subject = line(task.context.get(mail.SUBJECT) or run.subject)


def _open(arrival: Arrival, flow: Workflow | None) -> Draft:
    message = arrival.delivery.message
    if message.hops > arrival.most_hops:
        raise Refused(
            f"It is message {message.hops} in a chain of agents answering each other (agent.maxHops)."
        )
    carried = mail.payload(message)
    if isinstance(carried, Assignment):
        return _handed_over(arrival, flow, carried)
    if isinstance(carried, OutOfBand):
        return _plain(arrival, f"{carried.reason}\n\n{carried.content}")
    text = message.body or message.subject
    if rejected := mail.rejected_task(message):
        if arrival.rejections >= MOST_REJECTIONS:
            raise Refused(
                f"QA has rejected '{rejected}' {MOST_REJECTIONS} times. The last findings:\n\n{text}"
            )
        draft = _plain(arrival, text)
        draft.run.given_items = [PlannedItem(title=f"Rework: {rejected}", content=text)]
        return draft
    if flow is None or flow.states[flow.initial_state].role != arrival.policy.role:
        return _plain(arrival, text)
    asked = message.model_copy(update={"body": text})
    draft = _draft(arrival, flow, new_task(flow, _fresh_id(arrival), asked, arrival.now), text)
    actions.perform(draft, draft.state.entry_actions, draft.run.task, arrival.team)
    return draft


def _handed_over(arrival: Arrival, flow: Workflow | None, assignment: Assignment) -> Draft:
    task, agent = assignment.task_state, arrival.policy.agent
    task.task_id, task.workflow_id = assignment.task_id, assignment.workflow_id
    task.current_state = task.current_state or assignment.target_state
    if flow is None or flow.id != task.workflow_id:
        has = f"runs '{flow.id}'" if flow else "has no agent.workflowFile"
        raise Refused(f"It belongs to the workflow '{line(task.workflow_id)}', but {agent} {has}.")
    if task.current_state not in flow.states or task.current_state in flow.terminal_states:
        raise Refused(f"'{line(task.current_state)}' is not a state of '{flow.id}' in which work is done.")
    if not is_task_id(task.task_id):
        raise Refused(f"Its task id, {line(task.task_id)!r}, must be letters, digits, '.', '_' and '-' only.")
    for key in ("_taskPrompt", "_originalTaskPrompt"):
        task.context.setdefault(key, assignment.task_prompt)
    draft = _draft(arrival, flow, task, assignment.task_prompt)
    run = draft.run
    run.subject, run.given_items = (
        task.context.get(mail.SUBJECT) or task.task_id,
        assignment.work_items or None,
    )
    run.priority = next((level for level in RANK if level == task.context.get(mail.PRIORITY)), run.priority)
    if arrival.policy.delegates and draft.state.role != arrival.policy.role:
        run.forward, run.phase = True, "conclude"
    elif task.context.pop(mail.UNENTERED, None):
        actions.perform(draft, draft.state.entry_actions, run.task, arrival.team)
    return draft


def _plain(arrival: Arrival, prompt: str) -> Draft:
    flow = plain_workflow()
    task = TaskState(task_id=_fresh_id(arrival), workflow_id=flow.id, current_state=flow.initial_state)
    draft = _draft(arrival, flow, task, prompt)
    draft.run.plain, draft.run.outputs = True, {}
    return draft


def _fresh_id(arrival: Arrival) -> str:
    """An id that the sender chose stands. One made from the subject must not be another task's."""
    message = arrival.delivery.message
    wanted = task_id_for(message)
    if wanted and (wanted == message.task_id or not arrival.taken(wanted)):
        return wanted
    return f"{wanted or 'task'}-{arrival.run_id}"


def _draft(arrival: Arrival, flow: Workflow, task: TaskState, prompt: str) -> Draft:
    delivery, message = arrival.delivery, arrival.delivery.message
    named = {name: found[1] for name, pattern in _NAMED.items() if (found := pattern.search(prompt))}
    run = Run(
        id=arrival.run_id,
        uid=arrival.uid,
        origin=Origin(
            transport=delivery.transport,
            key=delivery.key,
            name=delivery.name,
            message_id=message.id,
            sender=message.sender,
            date=message.date,
            hops=message.hops,
            attachments=message.attachments,
            hold=delivery.hold,
        ),
        subject=line(message.subject),
        priority=message.priority,
        prompt=prompt,
        task=task,
        outputs={name: value for name, value in named.items() if task.context.get(name, value) == value},
        irreversible=flow.states[task.current_state].irreversible,
        policy=arrival.policy,
        created_at=arrival.now,
        updated_at=arrival.now,
    )
    draft = Draft(flow, run, arrival.now)
    draft.note("admitted", f"Took '{run.subject}'{f' from {message.sender}' if message.sender else ''}.")
    return draft
