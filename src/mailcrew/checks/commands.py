"""Rules about a workflow's shell commands. They are parsed, and never run."""

import re
import subprocess
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from mailcrew.checks.graph import leading_to
from mailcrew.checks.variables import FROM_MAIL, commands_of, uses
from mailcrew.diagram.edges import edges
from mailcrew.records.workflow import Workflow
from mailcrew.settings.document import Document
from mailcrew.settings.jsonc import KeyPath
from mailcrew.settings.rules import Fault, Rule
from mailcrew.text import line
from mailcrew.workflow import commands
from mailcrew.workflow.templates import PLACEHOLDER, declared

_NEVER_LOCAL = ("taskId", "taskDescription", "rejectionReason", "reflexion")
_MOST_ERRORS = 100
_HARMLESS = re.compile(rb"(true|:|echo|exit 0)(\s|$)")


class _ShellCommand(NamedTuple):
    state: str
    path: KeyPath
    template: str
    script: str
    """The template with a plain word in place of each placeholder."""
    tree: Node
    may_fail: bool


def check_commands(document: Document, flow: Workflow, given: Collection[str]) -> None:
    if listed := list(_listed(flow)):
        for fault in chain(_syntax(listed), _values(flow, listed, given), _pushes(flow, listed)):
            document.report(*fault)


def _listed(flow: Workflow) -> Iterator[_ShellCommand]:
    parser = Parser(Language(tree_sitter_bash.language()))
    for name, state in flow.working_states.items():
        tolerated = {(*path, "command") for path, command in commands_of(state) if not command.fail_on_error}
        for use in uses(state):
            if use.kind == "command":
                script = PLACEHOLDER.sub("value", use.template)
                tree = parser.parse(script.encode()).root_node
                path = ("states", name, *use.path)
                yield _ShellCommand(name, path, use.template, script, tree, use.path in tolerated)


def _syntax(listed: list[_ShellCommand]) -> Iterator[Fault]:
    """/bin/sh decides. It checks all scripts in one call, and singly those that tree-sitter rejects."""
    doubted = {command.script for command in listed if command.tree.has_error}
    trusted = {command.script for command in listed} - doubted
    suspects = chain(((script, _complaint(script)) for script in sorted(doubted)), _refused(sorted(trusted)))
    errors = dict(islice(((script, error) for script, error in suspects if error is not None), _MOST_ERRORS))
    for command in listed:
        if command.script in errors:
            problem = f"/bin/sh cannot read this: {line(errors[command.script]).rstrip('.') or 'it gave up'}."
            fix = "Check its quotes and keywords, and use no bash syntax."
            yield Rule.SHELL_SYNTAX, command.path, problem, fix


def _refused(scripts: list[str]) -> Iterator[tuple[str, str | None]]:
    if len(scripts) == 1:
        yield scripts[0], _complaint(scripts[0])
    elif scripts and _complaint("\n\n".join(scripts)) is not None:
        yield from _refused(scripts[::2])
        yield from _refused(scripts[1::2])


def _complaint(script: str) -> str | None:
    """The shell's syntax error, if any. `-n` runs nothing, so `system.process` is not needed."""
    try:
        read = subprocess.run(
            ["/bin/sh", "-n"], input=script.encode(), capture_output=True, env={}, timeout=10
        )
    except subprocess.TimeoutExpired:
        return "it took over 10 s"
    return read.stderr.decode(errors="replace").removeprefix("/bin/sh: ") if read.returncode else None


def _values(flow: Workflow, listed: list[_ShellCommand], given: Collection[str]) -> Iterator[Fault]:
    set_later = (use.sets for state in flow.states.values() for use in uses(state))
    outside = {*_NEVER_LOCAL, *FROM_MAIL, *given, *set_later}
    local = declared(flow)

    for command in listed:
        names = PLACEHOLDER.findall(command.template)
        foreign = {name for name in names if name in outside or name.startswith("score.")}
        if not foreign:
            continue
        reading = commands.read(command.template)
        for used, problem, fix in (
            (
                [name for name in reading.in_command if name not in local],
                "is set while the task runs, so it is refused as a command.",
                'Put the command in "globalContext".',
            ),
            (
                reading.in_script,
                "comes from outside and would be read as code, so only a plain word is accepted.",
                """Pass it as an argument: sh -c '... "$1"' sh NAME""",
            ),
            (
                reading.unsure,
                "comes from outside and stands where shells differ on quoting, so it is refused.",
                "Assign it to a variable first, and use that.",
            ),
        ):
            for name in (f"{{{{{name}}}}}" for name in used if name in foreign):
                yield Rule.VALUE_AS_CODE, command.path, f"{name} {problem}", fix.replace("NAME", name)


def _pushes(flow: Workflow, listed: list[_ShellCommand]) -> Iterator[Fault]:
    calls = [(command, node, words) for command in listed for node, words in _git_calls(command.tree)]
    last_reset = {
        command.state: position
        for position, (command, _, words) in enumerate(calls)
        if {b"reset", b"--hard"} <= words
    }
    leaving = edges(flow)
    resetting = leading_to(last_reset, leaving)
    for position, (command, node, words) in enumerate(calls):
        pushes = b"push" in words and not words & {b"stash", b"--delete", b"-d"}
        if not (pushes and (command.may_fail or _is_masked(node))):
            continue
        later = any(edge.target in resetting for edge in leaving[command.state])
        if later or last_reset.get(command.state, 0) > position:
            problem = (
                "If this push fails, the task goes on to a `git reset --hard`, which can drop the commits."
            )
            yield Rule.LOST_PUSH, command.path, problem, "Let a failed push fail the state."


def _git_calls(tree: Node) -> Iterator[tuple[Node, set[bytes | None]]]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if node.type == "command" and (name := node.child_by_field_name("name")) and name.text == b"git":
            yield node, {word.text for word in node.children_by_field_name("argument")}
        stack += reversed(node.named_children)


def _is_masked(node: Node) -> bool:
    """Followed by `|| true`, `; true` or the like, so that its failure is not seen."""
    while node.parent and node.parent.type in ("redirected_statement", "list"):
        after = node.next_sibling
        if after and after.type == "||":
            break
        node = node.parent
    following = node.next_named_sibling
    return bool(following and _HARMLESS.match(following.text or b""))
