"""A model's tools, built from a brief. Their schemas are sent with every request, so they are short."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator
from pydantic_core import from_json

from mailcrew.coders.permissions.policy import Access, ToolPolicy, resolve
from mailcrew.coders.prompting import note
from mailcrew.coders.tools import image_files, text_files
from mailcrew.coders.tools.commands import Commands
from mailcrew.coders.tools.scratch import Scratch
from mailcrew.coders.tools.search import search
from mailcrew.coders.tools.versions import ReadVersions
from mailcrew.records.base import Record
from mailcrew.records.change import ReviewVerdict
from mailcrew.records.chat import ToolSpec
from mailcrew.records.errors import Refused
from mailcrew.records.stop import Stop
from mailcrew.records.work import Brief, Finish, Tool, ToolResult

OUTPUT_LIMIT = 24_000
"""Characters in one tool result."""
MAX_COMMAND_BYTES = 120_000
"""Linux takes no longer argument than 128 KiB."""

_A = TypeVar("_A", bound=Record)
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


class _CommandArgs(Record):
    command: str = Field(min_length=1)
    timeout: float = Field(0, ge=0, allow_inf_nan=False)
    background: str = ""

    @field_validator("background", mode="before")
    @classmethod
    def _switch_as_name(cls, value: object) -> object:
        return {"true": "server", "false": ""}.get(str(value).lower(), value)


class _ReadArgs(Record):
    path: str = Field(min_length=1)
    offset: int = Field(1, ge=0)
    limit: int = Field(0, ge=0)


class _WriteArgs(Record):
    path: str = Field(min_length=1)
    content: str


class _EditArgs(Record):
    path: str = Field(min_length=1)
    old: str
    new: str
    all: bool = False


class _SearchArgs(Record):
    pattern: str
    path: str = "."


class _FinishArgs(Record):
    status: Literal["done", "blocked", "failed"]
    summary: str = Field(min_length=1)
    outputs: dict[str, Any] = Field(default_factory=dict)
    verdict: ReviewVerdict | None = None
    commit_message: str = ""

    @field_validator("verdict", mode="before")
    @classmethod
    def _blank_is_none(cls, value: object) -> object:
        return value.strip().lower() or None if isinstance(value, str) else value

    @field_validator("status", "summary", "commit_message", mode="before")
    @classmethod
    def _trimmed(cls, value: object) -> object:
        return value.strip() if isinstance(value, str) else value

    @field_validator("outputs", mode="before")
    @classmethod
    def _unquoted(cls, value: object) -> object:
        """Many models send a nested object as a string."""
        return from_json(value or "{}", allow_inf_nan=False) if isinstance(value, str) else value


def finish_tool(
    accept: Callable[[Finish], object], *, review: bool = False, commits: bool = False, outputs: bool = True
) -> Tool:
    """`accept` gets each well-formed finish, and may raise `Refused` to turn it down."""

    def finish(given: _FinishArgs) -> str:
        if review and given.status == "done" and given.verdict is None:
            raise Refused(note("finish_without_verdict"))
        if given.status != "done" and given.verdict == "approve":
            given.verdict = None  # a review that was not completed approves nothing
        accept(Finish(**dict(given)))
        return "Recorded."

    status = {"type": "string", "enum": ["done", "blocked", "failed"]}
    properties: dict[str, object] = {"status": status, "summary": _TEXT}
    if outputs:
        properties["outputs"] = {"type": "object"}
    if review:
        properties["verdict"] = {"type": "string", "enum": ["approve", "reject"]}
    if commits:
        properties["commitMessage"] = _TEXT
    return _tool("finish", "End the work item.", _FinishArgs, finish, **properties)


def lent_tools(brief: Brief, cwd: Path) -> list[Tool]:
    """Those of the daemon's tools that the permissions and the state let the model have."""
    policy = ToolPolicy(brief, cwd)
    return [tool for tool in brief.tools if not policy.custom_tool(tool.spec.name)]


def work_tools(brief: Brief, cwd: Path, stop: Stop, limit: int = OUTPUT_LIMIT) -> list[Tool]:
    """The shell and the file tools, less the restricted ones. Each call is checked against the policy."""
    policy = ToolPolicy(brief, cwd)
    commands = Commands(brief, cwd, stop, limit)
    versions = ReadVersions(Scratch(brief.workspace), brief.run_id)

    def place(path: str, *accesses: Access) -> Path:
        for access in accesses:
            if refusal := policy.read(path) if access == "read" else policy.write(path):
                raise Refused(refusal)
        return resolve(path, cwd)

    def shell(given: _CommandArgs) -> str:
        if len(given.command.encode()) > MAX_COMMAND_BYTES:
            raise Refused(f"A command may have {MAX_COMMAND_BYTES:,} bytes. Put long text in a file.")
        if refusal := policy.shell(given.command):
            raise Refused(refusal)
        if given.background:
            return commands.start(given.command, given.background)
        return commands.run(given.command, given.timeout)

    def read(given: _ReadArgs) -> str | ToolResult:
        path = place(given.path, "read")
        versions.note(path)
        if image := image_files.read(path, brief.transcript):
            return image
        return text_files.read(path, max(1, given.offset), given.limit, limit)

    def write(given: _WriteArgs) -> str:
        path = place(given.path, "write")
        with versions.changing(path, whole=True):
            return text_files.write(path, given.content)

    def edit(given: _EditArgs) -> str:
        path = place(given.path, "write", "read")
        with versions.changing(path, whole=False):
            return text_files.edit(path, given.old, given.new, given.all)

    def find(given: _SearchArgs) -> str:
        return search(given.pattern, place(given.path or ".", "read"), policy, stop, limit)

    run = (
        "Run bash in the project folder. No stdin; no cd or process outlives the call, unless background "
        f"names it (for a server). timeout: seconds, default {brief.timeout_ms / 1000:g}."
    )
    swap = "Replace the exact text old, which must occur once unless all."
    tools = [
        _tool("shell", run, _CommandArgs, shell, command=_TEXT, timeout=_NUMBER, background=_TEXT),
        _tool(
            "read_file",
            "Read lines of a file, or see an image.",
            _ReadArgs,
            read,
            path=_TEXT,
            offset=_NUMBER,
            limit=_NUMBER,
        ),
        _tool("write_file", "Create or replace a file.", _WriteArgs, write, path=_TEXT, content=_TEXT),
        _tool("edit_file", swap, _EditArgs, edit, path=_TEXT, old=_TEXT, new=_TEXT, all={"type": "boolean"}),
        _tool("search", "Find a regex in files.", _SearchArgs, find, pattern=_TEXT, path=_TEXT),
    ]
    return [tool for tool in tools if not policy.tool(tool.spec.name)]


def _tool(
    name: str, description: str, shape: type[_A], act: Callable[[_A], str | ToolResult], **properties: object
) -> Tool:
    def call(arguments: dict[str, Any]) -> str | ToolResult:
        try:
            given = shape.model_validate(
                {key: value for key, value in arguments.items() if key in properties and value is not None}
            )
        except ValidationError as error:
            problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
            raise Refused(f"Wrong arguments for {name}({', '.join(properties)}). {problems}.") from error
        try:
            return act(given)
        except (OSError, UnicodeError) as error:
            raise Refused(str(error)) from error

    required = [key for key, field in shape.model_fields.items() if field.is_required()]
    parameters = {"type": "object", "properties": properties, "required": required}
    return Tool(ToolSpec(name=name, description=description, parameters=parameters), call)
