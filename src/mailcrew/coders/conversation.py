"""A run's conversation with the model. After a restart it is rebuilt from the transcript."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import Field

from mailcrew.coders.prompting import note
from mailcrew.records.base import Record
from mailcrew.records.chat import Entry, ToolCall, Turn
from mailcrew.records.protocols import Transcript
from mailcrew.records.work import Finish
from mailcrew.system import clock

HEAD = 2
"""The rules and the task, which no compaction removes."""
_IMAGE_CHARACTERS = 6000
"""A screenshot takes about 1,500 tokens."""


class Marks(Record):
    """Data saved with a transcript entry, from which the loop's state is rebuilt."""

    opens: str | None = None
    """It starts the conversation of the task with this digest."""
    attempt: str | None = None
    """It starts the attempt with this key."""
    resumed: bool = False
    told: list[str] = Field(default_factory=list)
    """The ids of the orders that it passes on."""
    missed: bool = False
    """A reply that did nothing."""
    failure: str | None = None
    """A digest of a call together with how it failed."""
    progress: bool = False
    """A call that may have changed something succeeded."""
    success: str | None = None
    """A digest of a call together with its result."""
    waited: bool = False
    """The call slept, so the same call may give another result now."""
    instructions: list[str] = Field(default_factory=list)
    """The project's instruction files that it shows."""
    compacted: bool = False
    """It replaces everything after the head."""
    finish: Finish | None = None


@dataclass
class AttemptState:
    key: str | None = None
    turns: int = 0
    misses: int = 0
    """Replies in a row that did nothing."""
    failures: Counter[str] = field(default_factory=Counter)
    """Since the last progress."""
    successes: dict[str, int] = field(default_factory=dict)
    """Every successful call, and how often it was made since the last new result or wait."""
    said: list[str] = field(default_factory=list)
    knows_resumed: bool = False
    finish: Finish | None = None


class Conversation:
    def __init__(self, transcript: Transcript) -> None:
        self.task: str | None = None
        self.turns: list[Turn] = []
        self.characters = 0
        self.attempt = AttemptState()
        self.told: set[str] = set()
        self.instructions: set[str] = set()
        """The instruction files of subfolders that are in `turns`."""
        self.unanswered: list[ToolCall] = []
        self._unsaved: list[Entry] = []
        for entry in transcript.entries():
            if entry.purpose == "work":
                self._apply(entry.turn, Marks.model_validate(entry.marks))

    def add(self, item: int, turn: Turn, marks: Marks | None = None) -> None:
        """In memory until `save`, so that turns with nothing between them share one write."""
        marks = marks or Marks()
        self._apply(turn, marks)
        fields = marks.model_dump(exclude_defaults=True)
        self._unsaved.append(Entry(at=clock.now(), purpose="work", item=item, turn=turn, marks=fields))

    def save(self, transcript: Transcript) -> None:
        if self._unsaved:
            transcript.append(*self._unsaved)
            self._unsaved.clear()

    def _apply(self, turn: Turn, marks: Marks) -> None:
        if marks.opens:
            self.task, self.attempt = marks.opens, AttemptState()
            self.told.clear()
            self._keep(0)
        elif marks.attempt and len(self.turns) < HEAD:
            self.task = None  # a line of the head is lost, so the conversation must open again
        elif marks.compacted:
            self._keep(HEAD)
        self._append(turn)
        self._count(turn, marks)

    def _keep(self, turns: int) -> None:
        self.turns, self.unanswered = self.turns[:turns], []
        self.characters = sum(map(size, self.turns))
        self.instructions.clear()

    def _append(self, turn: Turn) -> None:
        """Each call gets one result, and each result has its call, even if the transcript lost a line."""
        if turn.role == "tool" and all(call.id != turn.call_id for call in self.unanswered):
            return
        while self.unanswered:
            call = self.unanswered.pop(0)
            if call.id == turn.call_id:
                break
            self.turns.append(interrupted(call))
        self.turns.append(turn)
        self.characters += size(turn)
        self.unanswered += turn.calls

    def _count(self, turn: Turn, marks: Marks) -> None:
        if marks.attempt:
            self.attempt = AttemptState(marks.attempt)
        attempt = self.attempt
        if turn.role == "assistant":
            attempt.turns += 1
            attempt.misses = attempt.misses + 1 if marks.missed else 0
            attempt.knows_resumed = False
            attempt.said.append(turn.text)
        if marks.progress:
            attempt.failures.clear()
        if marks.failure:
            attempt.failures[marks.failure] += 1
        is_new = marks.success and marks.success not in attempt.successes
        if is_new or marks.waited or marks.told:
            attempt.successes = dict.fromkeys(attempt.successes, 0)
        if marks.success:
            attempt.successes[marks.success] = attempt.successes.get(marks.success, 0) + 1
        self.instructions.update(marks.instructions)
        attempt.knows_resumed |= marks.resumed
        attempt.finish = marks.finish
        self.told.update(marks.told)


def interrupted(call: ToolCall) -> Turn:
    return Turn(role="tool", call_id=call.id, text=f"Error: {note('interrupted')}")


def size(turn: Turn) -> int:
    """About how many characters a turn adds to a request."""
    calls = sum(40 + len(str(call.arguments)) for call in turn.calls)
    return 20 + len(turn.text) + calls + _IMAGE_CHARACTERS * len(turn.images)
