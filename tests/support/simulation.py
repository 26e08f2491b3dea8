"""A whole team in memory: machines wired together, with no disk and no clock."""

from datetime import UTC, datetime, timedelta

from mailcrew.records.gates import Verdict
from mailcrew.records.message import Delivery, Message, Order, PlannedItem
from mailcrew.records.run import Policy
from mailcrew.records.steps import (
    Began,
    Done,
    Ended,
    Judged,
    Marked,
    Planned,
    Prepared,
    Seats,
    Sent,
    Surveyed,
    Wait,
    Worked,
)
from mailcrew.records.work import Finish, Output, Snapshot
from mailcrew.records.workflow import Workflow
from mailcrew.workflow import admission, machine, notices

START = datetime(2031, 1, 1, tzinfo=UTC)


def done(summary="Did it.", **outputs):
    return Worked(Finish(status="done", summary=summary, outputs=outputs))


def ended(status, summary="It did not work."):
    return Worked(Finish(status=status, summary=summary))


def judged(gate, passed, fingerprint="", **more):
    return Judged(
        [Verdict(gate=gate, passed=passed, reasons=[] if passed else ["too weak"], **more)], fingerprint
    )


def goes_well(run, step):
    return {
        "prepare": Prepared("project"),
        "command": Output(exit_code=0, stdout=" out\n"),
        "baseline": Marked(Snapshot(tree="t")),
        "resume": Marked(Snapshot(tree="t")),
        "plan": Planned(run.given_items or [PlannedItem(title="One", content="Do it.")]),
        "work": done(),
    }.get(step.kind) or judged(step.kind, True, score=1.0)


class Team:
    """`world(run, step)` ends each step: with an Ending, "crash", or None for success."""

    def __init__(self, workflow=None, world=lambda run, step: None, roles=("developer", "qa"), **policy):
        self.workflow = workflow and Workflow.model_validate(workflow)
        self.world, self.policy = world, policy
        self.seats = {role: Seats([f"{role}_{role}"]) for role in roles}
        self.now, self.steps, self.runs, self.notices = START, [], [], []

    def send(self, to="developer_developer", subject="A task", body="Do it.", **fields):
        self.take(Message(date=self.now, sender="ann", to=to, subject=subject, body=body, **fields))
        return self.go_on()

    def take(self, message):
        policy = Policy(
            agent=message.to, role=message.to.split("_")[1], manager="lead_manager", **self.policy
        )
        number = len(self.runs) + 1
        delivery = Delivery(transport="memory", key=str(number), message=message)
        arrival = admission.Arrival(
            delivery=delivery, run_id=f"{number:03}", uid=f"u{number}", policy=policy, now=self.now
        )
        self.flow, run = admission.admit(arrival, self.workflow)
        self.runs.append(run)

    @property
    def run(self):
        return self.runs[-1]

    @property
    def path(self):
        return [run.state for run in self.runs] + [self.run.next_state]

    def apply(self, result):
        self.runs[-1] = machine.apply(self.flow, self.run, result, self.now)

    def order(self, action, **fields):
        self.apply(Order(id=f"o{len(self.run.obeyed)}", action=action, by="ann", at=self.now, **fields))
        return self.go_on()

    def go_on(self, most=20_000):
        """Until the task has ended or needs a person."""
        onward = None
        for _ in range(most):
            for message in self.run.outbox:
                self.apply(Sent(message.id))
                if notices.is_notice(message):
                    self.notices.append(message)
                else:
                    onward = message
            move = machine.next_step(self.flow, self.run, self.now)
            if isinstance(move, Done) and onward:
                self.take(onward)
                onward = None
            elif isinstance(move, Wait) and move.until:
                self.now = move.until
                self.apply("tick")
            elif isinstance(move, Done | Wait):
                return self.run
            else:
                self._step(move)
        raise AssertionError(f"no end after {most} moves")

    def _step(self, step):
        self.apply(Began(step))
        self.now += timedelta(milliseconds=10)
        if step.kind == "survey":
            self.apply(Ended(Surveyed(Snapshot(tree="t"), team=self.seats)))
            return
        self.steps.append((self.run.state, step))
        how = self.world(self.run, step) or goes_well(self.run, step)
        self.apply("revived" if how == "crash" else Ended(how, 10))

    def kinds(self):
        return [step.command.command if step.command else step.kind for _, step in self.steps]

    def standings(self, to="lead_manager"):
        return [notices.read(message).event.status for message in self.notices if message.to == to]
