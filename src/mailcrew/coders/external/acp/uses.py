"""A tool call as an ACP agent describes it: whose tool it is, whether it may run, and how it ended."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from acp.schema import ToolCall, ToolCallUpdate

from mailcrew.coders.external.acp.lending import SERVER
from mailcrew.coders.external.session import first_refusal, remark
from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.llm.providers import loose
from mailcrew.records.work import Output

# Each agent combines the server's name and the tool's name in its own way.
_LENT = re.compile(rf"(?:mcp[_.]{{1,2}})?{SERVER}[-_./]{{1,2}}([\w-]+)|([\w-]+) \({SERVER} MCP Server\)")
# Gemini's title is a command or the arguments, but its id starts with the tool's name.
_LENT_ID = re.compile(rf"mcp_{SERVER}_([\w-]+?)(?:__|-\d+-)")
_PATH_KEYS = ("path", "file_path", "filePath", "filepath", "fileName")


@dataclass
class Use:
    """Built up from the agent's updates, each of which holds only what has changed."""

    id: str
    title: str = ""
    kind: str = "other"
    lent: str | None = None
    """Our name for the tool, if it is ours."""
    arguments: dict[str, Any] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)
    text: str = ""
    exit_code: int | None = None
    wrapped: bool = False
    """Codex shows a call to any MCP server as a command, with the server's name beside the arguments."""
    asked: bool = False
    arrived: bool = False
    """It has reached our server."""
    late: bool = False
    """It outlasted the agent's turn, so its result is ours to report."""

    def update(self, news: ToolCall | ToolCallUpdate, ours: Collection[str]) -> None:
        self.kind = "other" if self.wrapped else news.kind or self.kind
        given = loose.mapping(news.raw_input)
        if not self.title:
            self.title = news.name or news.title or ""
            self._recognise(news, ours)
        self.arguments = (loose.mapping(given.get("arguments")) if self.wrapped else given) or self.arguments
        parts = [part.model_dump() for part in news.content or ()]
        named = [*(place.path for place in news.locations or ()), *(part.get("path") for part in parts)]
        named += map(self.arguments.get, _PATH_KEYS)
        self.paths = list(dict.fromkeys([*self.paths, *filter(None, map(loose.string, named))]))
        output = loose.mapping(news.raw_output)
        shown = "\n".join(loose.string(loose.mapping(part.get("content")).get("text")) for part in parts)
        told = next(filter(loose.string, map(output.get, ("content", "output", "message", "error"))), "")
        self.text = shown.strip() or told or self.text
        places = [output, loose.mapping(output.get("metadata")), *loose.mappings(output.get("contents"))]
        codes = (place.get(key) for place in places for key in ("exit_code", "exitCode", "exit"))
        self.exit_code = next((code for code in codes if isinstance(code, int)), self.exit_code)

    def _recognise(self, news: ToolCall | ToolCallUpdate, ours: Collection[str]) -> None:
        names: Sequence[object] = ()
        if (news.field_meta or {}).get("is_mcp_tool_call"):
            self.kind, self.wrapped = "other", True
            given = loose.mapping(news.raw_input)
            names = [given.get("tool")] if given.get("server") == SERVER else ()
        elif match := _LENT_ID.match(self.id) or _LENT.fullmatch(self.title):
            names = match.groups()
        self.lent = next((name for name in ours if name in names), None)

    @property
    def name(self) -> str:
        return self.lent or self.kind

    @property
    def is_ours(self) -> bool:
        """The model may write the title, so the kind is checked too: the agent's own tools have one."""
        return self.lent is not None and self.kind == "other"

    @property
    def command(self) -> str | None:
        given = self.arguments.get("command")
        return shlex.join(map(str, given)) if isinstance(given, list) else loose.string(given) or None

    @property
    def output(self) -> Output | None:
        """None unless the agent's own shell reported an exit code."""
        if self.kind != "execute" or self.exit_code is None:
            return None
        return Output(exit_code=self.exit_code, stdout=self.text)

    def refusal(self, policy: ToolPolicy) -> str | None:
        paths: list[str | None] = [*self.paths] or [None]
        match self.kind:
            case "execute":
                return policy.shell(self.command)
            case "read":
                return first_refusal(policy.tool("read_file"), *map(policy.read, paths))
            case "search":
                return first_refusal(policy.tool("search"), *map(policy.read, self.paths or ["."]))
            case "edit" | "delete" | "move":
                return first_refusal(
                    policy.tool("write_file"), policy.tool("edit_file"), *map(policy.write, paths)
                )
            case "fetch":
                return policy.feature("url")
            case "think":
                return None
            case "other":
                return first_refusal(policy.tool(self.title), policy.feature("mcp"))
        return remark("unknown_kind")
