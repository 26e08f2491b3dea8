"""Which agent has each task. A claim is written by compare-and-swap, which fences off a former holder.

- Only the claim decides who has a task, so a duplicate entry in a queue does no harm.
- Taking a task from its holder starts a new turn. A run counts only in the turn in which it was made.
- A result is written into the claim before any of it is sent. From then on the task cannot move, and
  whoever finds the holder dead sends that result, under the same message ids.
"""

from collections.abc import Callable

from pydantic import Field, ValidationError

from mailcrew.records.base import Record
from mailcrew.transports.nats import envelopes
from mailcrew.transports.nats.envelopes import Envelope
from mailcrew.transports.nats.link import Link

MOST_DEATHS = 3


class Claim(Record):
    holder: str | None = None
    """None: it is for the pool."""
    turn: int = 0
    begun: bool = False
    """The holder has made a run of it."""
    lost: list[str] = Field(default_factory=list)
    """The holders that died while they had it."""
    caution: str | None = None
    """Why it must not simply be run again."""
    ended: bool = False
    result: list[Envelope] = Field(default_factory=list)
    """Mail that may not have been sent yet."""

    def hold(self) -> str | None:
        """Why a person must decide before a new run of it starts."""
        if self.caution:
            return f"{self.caution} Then that run was lost. A retry starts this state from its beginning."
        if len(self.lost) >= MOST_DEATHS:
            return (
                f"Each agent that took this task died with it ({', '.join(self.lost)}). It may be the cause."
            )
        return None


class Claims:
    def __init__(self, link: Link) -> None:
        self._link = link

    def read(self, token: str) -> Claim | None:
        return self._read(token)[0]

    def change(self, token: str, decide: Callable[[Claim], Claim], default: Claim) -> Claim:
        """`decide` gets `default` if there is no claim, and is asked again if another agent writes first."""
        link = self._link
        while True:
            before, revision = self._read(token)
            after = decide(before or default)
            if after is before or link.put(
                link.names.claims, token, envelopes.pack(link, after), over=revision
            ):
                return after

    def release(self, token: str, holder: str, *, died: bool) -> Claim:
        """Give a task back to the pool, unless it has ended or moved."""

        def decide(claim: Claim) -> Claim:
            if claim.ended or claim.holder != holder:
                return claim
            lost = [*claim.lost, holder] if died and claim.begun else claim.lost
            return Claim(turn=claim.turn + 1, lost=lost[-MOST_DEATHS:], caution=claim.caution)

        return self.change(token, decide, Claim(holder=holder))

    def _read(self, token: str) -> tuple[Claim | None, int]:
        entry = self._link.last(self._link.names.claims, token)
        if entry is None:
            return None, 0
        try:
            return Claim.model_validate_json(envelopes.unpack(self._link, entry.data)), entry.revision
        except ValidationError:  # an operator has deleted the key
            return None, entry.revision
