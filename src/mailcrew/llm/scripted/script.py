"""The scripted model, for tests, benchmarks and rehearsals. It decides nothing: a script does.

A script is rules, as data or in a JSON or YAML file. The first rule that fits a request answers it:

    rules:
      - purpose: plan
        replies: [{plan: [Write it, Check it]}]
      - purpose: work
        when: Write it
        replies:
          - calls: [{name: write_file, arguments: {path: a.txt, content: hi}}]
          - shell: cat a.txt
          - finish: Wrote a.txt.
      - purpose: evaluate
        times: 1
        replies: [{status: 429, headers: {Retry-After: "60"}}]

The reply is picked by the number of assistant turns since the latest user turn, so a daemon that is
killed and started again gets the same answers. The last reply repeats. See `Rule` and `Answer`.

A function `(Request) -> Answer | dict | str | None` is a script too. Where no rule fits, or the
function returns None, a plan has one item, work finishes having done nothing, and verdicts are "true".
In a review, a finish as done that names no verdict approves.

    llm = ScriptedLLM([{"purpose": "work", "replies": [{"shell": "ls"}, {"finish": "Looked."}]}])
    llm.requests  # all that it was asked
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, model_validator

from mailcrew.llm import faults
from mailcrew.llm.calls import read_call
from mailcrew.llm.history import call_id, estimate_usage
from mailcrew.llm.providers import loose
from mailcrew.records.base import Closed
from mailcrew.records.chat import Purpose, Reply, Request, Turn
from mailcrew.records.errors import Invalid, MailcrewError, ModelError, ModelTimeout
from mailcrew.records.stop import Stop
from mailcrew.records.usage import Usage

MODEL = "scripted"
NOTHING_DONE = "This is the scripted model. It did nothing."


class Call(Closed):
    name: str
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    """A string is sent as it is, so it may be broken."""
    id: str | None = None


class Answer(Closed):
    """One reply. A bare string stands for `{text: ...}`."""

    text: str = ""
    reasoning: str = ""
    calls: list[Call] = Field(default_factory=list)
    plan: list[str | dict[str, Any]] | None = None
    """Work items, as titles or as `{title, content}`."""
    shell: str | None = None
    """Short for a call to `shell`."""
    finish: str | dict[str, Any] | None = None
    """Short for a call to `finish`: the summary of a done item, or all the arguments."""
    ending: Literal["complete", "cut_off", "refused"] = "complete"
    usage: Usage | Literal[False] | None = None
    """Default: estimated from the text. False: none is reported."""
    status: int = 200
    """Any other status is an HTTP error, with `text` as its message."""
    headers: dict[str, str] = Field(default_factory=dict)
    raw: str | bytes | list[str | bytes] | None = None
    """The whole body, or its pieces, sent as they are."""
    pause_ms: int = Field(0, ge=0)
    """The time before each piece of the reply."""
    stall: Literal["headers", "stream", "keepalive"] | None = None
    """Where the reply hangs, until `release()` or until the file `until` exists."""
    until: Path | None = None
    drop: bool = False
    """Close the connection before the reply is whole."""

    @model_validator(mode="before")
    @classmethod
    def _bare_text(cls, value: object) -> object:
        return {"text": value} if isinstance(value, str) else value

    def content(self) -> str:
        if self.plan is None:
            return self.text
        items = [{"title": item, "content": item} if isinstance(item, str) else item for item in self.plan]
        return self.text + json.dumps({"items": items})

    def calls_for(self, request: Request) -> list[Call]:
        """With ids, and under the names offered: an agent may put a prefix on the tools lent to it."""
        calls = list(self.calls)
        if self.shell is not None:
            calls.append(Call(name="shell", arguments={"command": self.shell}))
        if self.finish is not None:
            given = {"summary": self.finish} if isinstance(self.finish, str) else self.finish
            calls.append(Call(name="finish", arguments={"status": "done", **given}))
        return [
            Call(
                name=offered(call.name, request) or call.name,
                arguments=_with_verdict(call, request),
                id=call.id or call_id(),
            )
            for call in calls
        ]

    def turn(self, request: Request) -> Turn:
        calls = [read_call(call.id, call.name, call.arguments) for call in self.calls_for(request)]
        return Turn(role="assistant", text=self.content(), calls=calls)

    def spent(self, request: Request) -> Usage:
        if isinstance(self.usage, Usage):
            return self.usage.model_copy(update={"requests": 1})
        return estimate_usage(request, self.turn(request))


class Rule(Closed):
    """Every condition that is given must hold. Texts are looked for as they are, not as patterns."""

    purpose: Purpose | None = None
    model: str | None = None
    when: str | None = None
    """In the latest user turn."""
    since: str | None = None
    """In some user turn. Replies are counted from the latest such turn, across later user turns."""
    anywhere: str | None = None
    """In any turn of the conversation."""
    result: str | None = None
    """In a tool result that the model has not answered yet."""
    times: int | None = Field(None, ge=0)
    """How many requests the rule answers. This count is the only thing that a script remembers."""
    replies: list[Answer] = Field(min_length=1)

    def answer(self, request: Request) -> Answer | None:
        turns = request.turns
        asked = [index for index, turn in enumerate(turns) if turn.role == "user"]
        marks = [index for index in asked if self.since is None or self.since in turns[index].text]
        answered = max((index for index, turn in enumerate(turns) if turn.role == "assistant"), default=0)
        if not (
            self.purpose in (None, request.purpose)
            and self.model in (None, request.model)
            and (self.since is None or marks)
            and _holds(self.when, [turns[index] for index in asked[-1:]])
            and _holds(self.anywhere, turns)
            and _holds(self.result, [turn for turn in turns[answered:] if turn.role == "tool"])
        ):
            return None
        said = [turn for turn in turns[marks[-1] if marks else 0 :] if turn.role == "assistant"]
        finish = offered("finish", request)
        # An external agent's loop goes on after `finish`, until a reply has no call.
        just_finished = bool(said) and turns[-1].role == "tool" and finish in [c.name for c in said[-1].calls]
        if len(said) >= len(self.replies) and just_finished:
            return Answer(text="Finished.")
        return self.replies[min(len(said), len(self.replies) - 1)]


class Rules(Closed):
    rules: list[Rule]


Responder = Callable[[Request], Answer | Mapping[str, Any] | str | None]
Source = Path | str | Sequence[Rule | Mapping[str, Any]] | Mapping[str, Any] | Responder | None

_DEFAULTS = [
    Rule(purpose="plan", replies=[Answer(plan=["Do the task"])]),
    Rule(purpose="work", replies=[Answer(finish=NOTHING_DONE)]),
    Rule(purpose="summarize", replies=[Answer(text=NOTHING_DONE)]),
    Rule(replies=[Answer(text="true")]),
]


class Script:
    """Picks the answers. Safe to share between threads."""

    def __init__(self, source: Source = None) -> None:
        self._responder = source if callable(source) else None
        self._rules = [*([] if source is None or callable(source) else _read(source)), *_DEFAULTS]
        self._used: Counter[int] = Counter()
        self._lock = threading.Lock()

    def answer(self, request: Request) -> Answer:
        if self._responder and (given := self._responder(request)) is not None:
            return Answer.model_validate(given)
        with self._lock:
            for index, rule in enumerate(self._rules):
                if self._used[index] != rule.times and (answer := rule.answer(request)):
                    self._used[index] += 1
                    return answer
        raise AssertionError("the last default rule fits every request")


class ScriptedLLM:
    """The scripted model in this process. Its faults are raised as a real client would raise them."""

    def __init__(self, script: Source = None) -> None:
        self.script = Script(script)
        self.requests: list[Request] = []
        self._released = threading.Event()

    def release(self) -> None:
        """End every stall, now and later."""
        self._released.set()

    def complete(self, request: Request, stop: Stop) -> Reply:
        stop.check()
        self.requests.append(request.model_copy(update={"turns": list(request.turns)}))
        answer = self.script.answer(request)
        deadline = time.monotonic() + request.timeout_ms / 1000
        while is_held(answer, self._released):
            stop.sleep(0.02)
            if time.monotonic() > deadline:
                raise ModelTimeout(f"The scripted model made no progress for {request.timeout_ms:,} ms.")
        stop.sleep(answer.pause_ms / 1000)
        if answer.status != 200 or answer.drop:
            status = 502 if answer.drop else answer.status
            raise faults.Fault(status, answer.text, answer.headers).error("The scripted model")
        if answer.raw is not None:
            raise ModelError("The scripted model sent something that is not a model's reply.")
        turn, usage = answer.turn(request), answer.spent(request)
        return Reply(turn=turn, usage=usage, model=request.model or MODEL, ending=answer.ending)

    def close(self) -> None:
        self.release()


def is_held(answer: Answer, released: threading.Event) -> bool:
    if not (answer.stall or answer.until) or released.is_set():
        return False
    return not (answer.until and answer.until.exists())


def offered(name: str, request: Request) -> str | None:
    names = [tool.name for tool in request.tools]
    endings = (f"_{name}", f"-{name}", f"::{name}")
    prefixed = [other for other in names if other.endswith(endings)]
    # An agent may have a tool of its own with the same name as one of ours.
    ours = [other for other in prefixed if other.removesuffix(name).rstrip("_-:").endswith("mailcrew")]
    return next(iter(ours or ([name] if name in names else prefixed)), None)


def _with_verdict(call: Call, request: Request) -> dict[str, Any] | str:
    given = call.arguments
    if call.name != "finish" or isinstance(given, str) or given.get("status") != "done":
        return given
    name = offered("finish", request)
    schemas = [tool.parameters for tool in request.tools if tool.name == name]
    # In JSON tool mode, the tools are in the answer's schema.
    for action in loose.mappings((request.answer_schema or {}).get("anyOf")):
        fields = loose.mapping(action.get("properties"))
        if fields.get("tool") == {"const": "finish"}:
            schemas.append(loose.mapping(fields.get("arguments")))
    reviews = any("verdict" in loose.mapping(schema.get("properties")) for schema in schemas)
    return {"verdict": "approve", **given} if reviews else given


def _holds(text: str | None, turns: Sequence[Turn]) -> bool:
    return text is None or any(text in turn.text for turn in turns)


def _read(source: Path | str | Sequence[Rule | Mapping[str, Any]] | Mapping[str, Any]) -> list[Rule]:
    name = source if isinstance(source, Path | str) else "The script"
    data = _load(Path(source)) if isinstance(source, Path | str) else source
    try:
        return Rules.model_validate(data if isinstance(data, Mapping) else {"rules": data}).rules
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise MailcrewError(
            f"{name}: {where}: {first['msg']}. Scripts are described in docs/models.md."
        ) from None


def _load(path: Path) -> Any:
    if path.suffix.lower() not in (".yaml", ".yml"):
        from mailcrew.settings.document import Document

        document = Document(path)
        if document.data is None:
            raise Invalid(document.findings)
        return document.data

    import yaml

    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise MailcrewError(f"The script {path} cannot be read: {error}") from None
