"""Start-up puts the live runs back on the board. There is no other recovery: the loop does the rest."""

from contextlib import suppress

from mailcrew.daemon import intake
from mailcrew.daemon.desk import Desk
from mailcrew.records.errors import Refused
from mailcrew.records.message import Delivery, Message
from mailcrew.records.run import Run
from mailcrew.records.workflow import Workflow
from mailcrew.store.formats import Damaged
from mailcrew.system import clock, durable
from mailcrew.transports import letters
from mailcrew.workflow import admission


def revive(desk: Desk) -> None:
    store = desk.store
    for run_id in store.live():
        try:
            run = store.run(run_id)
            flow = store.flow(run)
        except Damaged as damage:
            flow, run = _remade(desk, run_id, str(damage))
        run.policy = desk.policy
        desk.board.apply(desk.board.add(flow, run, new=False), "revived")


def _remade(desk: Desk, run_id: str, damage: str) -> tuple[Workflow, Run]:
    """Make a run again from its message. Unless it had never been saved, a person must release it."""
    store, now = desk.store, clock.now()
    folder = store.folder(run_id)
    transport, key, name = "folder", f"damaged-{run_id}", ""
    with suppress(Damaged):
        origin = store.origin(run_id)
        transport, key, name = origin.transport, origin.key, origin.name
    begun = (folder / "run.json").exists() or (folder / "transcript.jsonl").exists()
    try:
        message = letters.parse((folder / "message.md").read_bytes(), "message.md", now, "NORMAL")[0]
    except (FileNotFoundError, Refused):
        message, begun = Message(date=now, subject=f"Run {run_id}", body=f"The message {name} is lost."), True
        damage += " So is its message: cancel this task, and send it again from the archive."
    flow = desk.settings.workflow
    with suppress(Damaged):
        flow = store.frozen_flow(run_id)
    for kept in ("run.json", "transcript.jsonl"):
        if (folder / kept).exists():
            durable.write(folder / f"{kept}.damaged", (folder / kept).read_bytes())
    durable.remove(folder / "transcript.jsonl")
    hold = f"{damage} What it had done is unknown, and a retry starts this state from its beginning."
    delivery = Delivery(
        transport=transport, key=key, name=name, message=message, hold=hold if begun else None
    )
    flow, run = admission.admit(intake.arrival(desk, delivery, run_id), flow)
    if run.hold:
        run.hold.cause = "damaged"
    if not run.plain:
        store.freeze(run_id, flow)
    return flow, run
