"""Reads a shell script for the programs that it starts and the files that it redirects.

tree-sitter's grammar and bash disagree in places. Each such place is listed in `doubts`.
"""

import re
import time
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from mailcrew.records.errors import Refused
from mailcrew.shell.wrappers import Word, started_by
from mailcrew.text import line

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_CHARACTERS = 200_000
MAX_NESTING = 8
MAX_SECONDS = 2.0
"""Of processor time. The grammar is quadratic on some input."""

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SIMPLE = frozenset({"command", "declaration_command", "unset_command"})
_ONE_LINE = _SIMPLE | {"file_redirect", "herestring_redirect", "redirected_statement", "variable_assignments"}
_GIT_VALUED = frozenset(
    {"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"}
)
"""git's own options that take the next word as their value."""
_QUOTES_IGNORED = frozenset({"expansion", "arithmetic_expansion", "subscript"})


@dataclass
class ScriptFacts:
    programs: list[str] = field(default_factory=list)
    """Base names."""
    spellings: list[str] = field(default_factory=list)
    """Each of `programs` as it was written, with its folder."""
    files: list[tuple[Literal["read", "write"], Word]] = field(default_factory=list)
    folders: list[Word] = field(default_factory=list)
    """Where each `cd` goes."""
    edits: bool = False
    """It runs `sed -i` or `patch`."""
    git_commands: list[list[str]] = field(default_factory=list)
    """What git is asked to do each time, such as `["add", "-A"]`."""
    doubts: list[str] = field(default_factory=list)
    """The parts that could not be read. With any, the other lists may be incomplete."""


def read_script(text: str, seconds: float = MAX_SECONDS) -> ScriptFacts:
    script = ScriptFacts()
    if len(text) > MAX_CHARACTERS:
        script.doubts.append(f"a command of more than {MAX_CHARACTERS:,} characters")
    elif "\0" in text:
        script.doubts.append("a command that holds a NUL character")
    else:
        try:
            _Reader(text, script, 0, time.thread_time() + seconds).read()
        except TimeoutError:
            script.doubts.insert(0, "a command that takes so long to parse")
    return script


def _git_command(program: str, arguments: list[Word]) -> list[str]:
    if program.startswith("git-"):
        return [program.removeprefix("git-"), *(word.text for word in arguments)]
    words = iter(arguments if program == "git" else ())
    for word in words:
        if word.text in _GIT_VALUED:
            next(words, None)
        elif word.fixed and not word.text.startswith("-"):
            return [word.text, *(argument.text for argument in words)]
    return []


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Reader:
    def __init__(self, text: str, script: ScriptFacts, depth: int, deadline: float) -> None:
        self.source = text.encode(errors="replace") + b"\n"
        self.script = script
        self.depth = depth
        self.deadline = deadline
        self.functions: set[str] = set()
        self.late_arguments: dict[int, list[Node]] = {}

    def read(self) -> None:
        from tree_sitter import Parser

        root = Parser(_bash()).parse(self.piece).root_node
        if root.has_error:
            self.script.doubts.append("a command whose syntax is wrong or unusual")
        if self.source[: root.start_byte].strip(b" \t\n"):
            self.doubt("the start of", root)
        stack = [(root, "", False)]
        while stack:
            if time.thread_time() > self.deadline:
                raise TimeoutError
            node, parent, quotes_ignored = stack.pop()
            if not node.is_named:
                continue
            self.check(node, quotes_ignored)
            self.collect(node, parent)
            arithmetic = node.type in _QUOTES_IGNORED or (node.child_count and node.children[0].type == "((")
            inner = node.type != "command_substitution" and bool(quotes_ignored or arithmetic)
            stack.extend((child, node.type, inner) for child in reversed(node.children))

    def piece(self, offset: int, _point: object) -> bytes:
        """The parser's input, which ends early when time is up."""
        return self.source[offset : offset + 256] if time.thread_time() <= self.deadline else b""

    def text(self, node: "Node") -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")

    def doubt(self, what: str, node: "Node") -> None:
        excerpt = self.source[node.start_byte : min(node.end_byte, node.start_byte + 200)]
        self.script.doubts.append(f"{what} {line(excerpt.decode(errors='replace'), 60)}")

    def collect(self, node: "Node", parent: str) -> None:
        match node.type:
            case "command":
                words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
                command = [self.word(word) for word in (*words, *self.late_arguments.get(node.id, ()))]
                if command and not (command[0].fixed and command[0].text in self.functions):
                    self.start(command, self.depth)
            case "redirected_statement":
                self.note_late_arguments(node)
            case "file_redirect":
                self.note_redirect(node)
            case "function_definition" if parent == "program":
                # A function is exempt from the allowlist only if its definition is sure to take effect.
                after = node.next_sibling
                if b"unset" not in self.source and not (after and after.type == "&"):
                    self.functions.update(map(self.text, node.children_by_field_name("name")))

    def start(self, command: list[Word], depth: int) -> None:
        name, *arguments = command
        if not name.fixed:
            self.script.doubts.append(f"a program whose name is computed ({line(name.text, 60)})")
            return
        if depth > MAX_NESTING:
            self.script.doubts.append(f"commands nested more than {MAX_NESTING} deep")
            return
        program = name.text.rpartition("/")[2] or name.text
        self.script.programs.append(program)
        self.script.spellings.append(name.text)
        self.note_files(program, arguments)
        if git_command := _git_command(program, arguments):
            self.script.git_commands.append(git_command)
        try:
            started = started_by(program, arguments)
        except Refused as doubt:
            self.script.doubts.append(str(doubt))
            return
        for inner in started:
            if isinstance(inner, str):
                _Reader(inner, self.script, depth + 1, self.deadline).read()
            else:
                self.start(inner, depth + 1)

    def note_files(self, program: str, arguments: list[Word]) -> None:
        operands = [word for word in arguments if not word.text.startswith("-")]
        if program == "tee":
            self.script.files.extend(("write", word) for word in operands)
        elif program in ("cd", "pushd"):
            self.script.folders.append(operands[0] if operands else Word("~", fixed=not arguments))
        elif program == "patch":
            self.script.edits |= Word("--dry-run") not in arguments
        elif program == "sed":
            self.script.edits |= any(re.match(r"-[Enrsuz]*i|--in-place", word.text) for word in arguments)

    def note_redirect(self, node: "Node") -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = node.children_by_field_name("destination")
        if not targets or operator.endswith("-") or targets[0].type == "process_substitution":
            return
        target = self.word(targets[0])
        if not (operator.endswith("&") and re.fullmatch(r"\d*-?", target.text)):
            self.script.files.append(("write" if ">" in operator else "read", target))

    def note_late_arguments(self, statement: "Node") -> None:
        """In `env >log rm x` the grammar gives `rm x` to the redirection, and bash to `env`."""
        late: list[Node] = []
        redirects = statement.children_by_field_name("redirect")[::-1]
        while redirects:
            redirect = redirects.pop()
            closes = any(child.type in (">&-", "<&-") for child in redirect.children)
            late += redirect.children_by_field_name("destination")[0 if closes else 1 :]
            late += redirect.children_by_field_name("argument")
            redirects += redirect.children_by_field_name("redirect")[::-1]
        if not late:
            return
        owner = statement.child_by_field_name("body")
        while owner and owner.type in ("list", "pipeline", "negated_command"):
            owner = owner.named_children[-1]
        if owner and owner.type == "command":
            self.late_arguments[owner.id] = late
        else:
            self.doubt("the words after the redirection in", statement)

    def word(self, node: "Node") -> Word:
        if node.type == "command_name" and node.child_count:
            node = node.children[0]
        text, bare, fixed, single = "", "", True, True
        for part in node.children if node.type == "concatenation" else [node]:
            raw = self.text(part)
            if part.type in ("word", "number") and not part.child_count:
                text += _ESCAPE.sub(lambda escape: escape[1].strip("\n"), raw)
                bare += _ESCAPE.sub("_", raw)
            elif part.type == "raw_string":
                text += raw[1:-1]
            elif part.type == "string":
                text += re.sub(r'\\(?:([$`"\\])|\n)', r"\1", raw[1:-1])
                if any(child.type != "string_content" for child in part.named_children):
                    fixed, single = False, single and "@" not in raw
            else:
                text += raw
                fixed = single = False
        braces = "{" in bare and ("," in bare or ".." in bare)
        if braces or (bare != "[" and re.search(r"[*?[$]", bare)):
            fixed = single = False
        return Word(text, fixed, single)

    def check(self, node: "Node", quotes_ignored: bool) -> None:
        """Add to `doubts` whatever bash might read differently from the grammar."""
        kind = node.type
        if kind == "heredoc_redirect":
            self.check_heredoc(node)
        elif kind == "comment":
            if node.start_byte and self.source[node.start_byte - 1] not in b" \t\n;&|(":
                self.doubt("the # in", node)
        elif kind == "command_substitution" and node.children[0].type != "$(":
            if re.search(r"[\\`#]", self.text(node).strip().removeprefix("$")[1:-1]):
                self.doubt("the backticks (use $(...) instead) in", node)
        elif kind == "simple_expansion":
            if self.source.startswith(b"$(", node.end_byte - 1):
                self.doubt("the substitution after", node)
        elif kind == "test_command" and node.children[0].type == "[":
            self.check_test(node)
        elif kind == "command":
            # After `==` the grammar expects a pattern, even outside `[[`, and takes in what follows.
            if any(
                child.type == "regex" and re.search(r"[\n;&|<>]", self.text(child)) for child in node.children
            ):
                self.doubt("the unquoted == or =~ in", node)
        elif not node.child_count and not kind.startswith("heredoc"):
            self.check_leaf(node, quotes_ignored)
        if kind not in ("string", "heredoc_body", "heredoc_redirect"):
            self.check_gaps(node)

    def check_test(self, node: "Node") -> None:
        """To bash `[` is a plain command, which an operator or a newline ends."""
        parts = list(node.children)
        bare = bytearray(self.source[node.start_byte : node.end_byte])
        while parts:
            part = parts.pop()
            if part.type in ("string", "raw_string", "ansi_c_string", "command_substitution", "expansion"):
                start, end = part.start_byte - node.start_byte, part.end_byte - node.start_byte
                bare[start:end] = b"_" * (end - start)
            else:
                parts += part.children
        if re.search(r"[\n;&|<>]", _ESCAPE.sub("_", bare.decode(errors="replace"))):
            self.doubt("the operator inside", node)

    def check_leaf(self, node: "Node", quotes_ignored: bool) -> None:
        if node.type in ("raw_string", "ansi_c_string") and not quotes_ignored:
            return
        text = _ESCAPE.sub("_", self.text(node).replace("\\\n", ""))
        if re.search(r"`|\$\(" if node.type == "string_content" else r"`|[$<>]\(", text):
            self.doubt("the substitution in", node)
        elif node.type == "word" and not quotes_ignored and re.search(r"[\n;&|'\"]", text):
            self.doubt("the line that starts with, or the word", node)

    def check_gaps(self, node: "Node") -> None:
        for left, right in pairwise(node.children):
            gap = self.source[left.end_byte : right.start_byte]
            space = gap.replace(b"\\\n", b"")
            if right.type == "heredoc_redirect" and not right.child_by_field_name("argument"):
                space = space.replace(b" - ", b" ")  # the grammar drops the dash of `python - <<END`
            joined = not space and left.is_named and right.is_named
            if joined and node.type in _ONE_LINE:
                joined = bool(gap) or not right.type.endswith("redirect")
            else:
                joined = joined and bool(gap)
            if joined or space.strip(b" \t" if node.type in _ONE_LINE else b" \t\n"):
                self.doubt("the spacing or the backslash in", node)
                return

    def check_heredoc(self, node: "Node") -> None:
        parts = {child.type: child for child in node.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys():
            self.doubt("the here-document", node)
            return
        opener, body = self.text(parts["heredoc_start"]), parts["heredoc_body"]
        delimiter = re.fullmatch(r"""([\w.-]+)|\\([\w.-]+)|'([^'\\]+)'|"([^"\\]+)\"""", opener)
        head = node.children[node.children.index(body) - 1]
        first = self.source.find(b"\n", head.end_byte) + 1
        last = self.source.find(b"\n", parts["heredoc_end"].end_byte)
        text = self.source[first:last].decode(errors="replace")
        expands = bool(delimiter and delimiter[1])
        if expands:
            text = _ESCAPE.sub(lambda escape: "" if escape[1] == "\n" else "\\_", text)
        lines = [row.lstrip("\t") if "<<-" in parts else row for row in text.split("\n")]
        ends = [at for at, row in enumerate(lines) if delimiter and row in delimiter.groups()]
        if ends != [len(lines) - 1] or b"\n" in self.source[parts["heredoc_start"].end_byte : head.end_byte]:
            self.doubt("the end of the here-document", node)
        elif expands:
            seen = [self.text(child) for child in body.children if child.type.endswith(("tion", "sion"))]
            if "`" in text or text.count("$(") > sum(part.count("$(") for part in seen):
                self.doubt("the substitution (quote the delimiter to keep it as text) in", node)
