"""Rules about a workflow's shell commands. Nothing is run."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from mailcrew.checks.graph import edges, leading_to
from mailcrew.checks.variables import FROM_MAIL, uses
from mailcrew.records.workflow import Workflow
from mailcrew.settings.document import Document
from mailcrew.settings.jsonc import KeyPath
from mailcrew.settings.rules import Rule
from mailcrew.workflow.templates import PLACEHOLDER, declared
from mailcrew.workflow.text import line

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
_WRAPPERS = {"env", "sudo", "nohup", "exec", "command", "timeout", "xargs", "time", "nice"}
_MARKED = re.compile(r"__value_((?:[0-9a-f]{2})++)_end__")
_NEVER_LOCAL = ("taskId", "taskDescription", "rejectionReason", "reflexion")


def check_commands(document: Document, flow: Workflow, given: Collection[str]) -> None:
    used = {name: list(uses(state)) for name, state in flow.states.items()}
    outside = {*_NEVER_LOCAL, *FROM_MAIL, *given, *(use.sets for each in used.values() for use in each)}
    local = set(declared(flow))
    pushes: list[tuple[str, KeyPath, int]] = []
    last_reset: dict[str, int] = {}
    position = 0
    terminals = set(flow.terminal_states)
    for name, state in flow.states.items():
        lists = {"onEntryCommands": state.on_entry_commands, "onExitCommands": state.on_exit_commands}
        for use in used[name]:
            if use.kind != "command" or name in terminals:
                continue
            path = ("states", name, *use.path)
            tree = _parse(use.template)
            if tree.has_error:
                problem = f"This is not valid shell: {line(use.template, 80)}"
                document.report(
                    Rule.SHELL_SYNTAX, path, problem, "(Check its quotes, brackets and keywords.)"
                )
                continue
            key, index = use.path[:2]
            tolerated = key in lists and not lists[str(key)][int(index)].fail_on_error
            for node, words in _commands(tree):
                position += 1
                for variable in _names(words[0]):
                    if variable in outside and variable not in local:
                        problem = (
                            f"{{{{{variable}}}}} is set while the task runs, so it is refused as a command."
                        )
                        document.report(
                            Rule.VALUE_AS_CODE, path, problem, 'Put the command in "globalContext".'
                        )
                for variable in _names(" ".join(_code(words))):
                    if variable in outside or variable.startswith("score."):
                        problem = f"{{{{{variable}}}}} comes from outside, and would be run as shell code."
                        fix = f"""Pass it as an argument: sh -c 'echo "$1"' sh {{{{{variable}}}}}"""
                        document.report(Rule.VALUE_AS_CODE, path, problem, fix)
                if "git" in words[:2] and "reset" in words and "--hard" in words:
                    last_reset[name] = position
                elif _is_push(words) and (tolerated or _is_masked(node)):
                    pushes.append((name, path, position))
    leaving = edges(flow)
    resetting = leading_to(last_reset, leaving)
    for name, path, position in pushes:
        if last_reset.get(name, 0) > position or any(edge.target in resetting for edge in leaving[name]):
            problem = (
                "If this push fails, the task goes on to a `git reset --hard`, which can drop the commits."
            )
            document.report(
                Rule.LOST_PUSH, path, problem, 'Let the push fail the state: "failOnError": true.'
            )


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _parse(template: str) -> "Node":
    """Each placeholder becomes a plain word that still holds its name."""
    script = PLACEHOLDER.sub(lambda match: f"__value_{match[1].encode().hex()}_end__", template)
    return _parser().parse(script.encode()).root_node


def _names(text: str) -> list[str]:
    return [bytes.fromhex(name).decode(errors="replace") for name in dict.fromkeys(_MARKED.findall(text))]


def _commands(tree: "Node") -> Iterator[tuple["Node", list[str]]]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"))
            yield node, [(word.text or b"").decode() for word in words]
        stack += reversed(node.named_children)


def _code(words: list[str]) -> list[str]:
    """The arguments that are read as shell once more."""
    programs = [PurePosixPath(word).name for word in words[:8]]
    for index, program in enumerate(programs if programs[0] in _WRAPPERS else programs[:1]):
        if program == "eval":
            return words[index + 1 :]
        if program in _SHELLS:
            flags = (at for at in range(index, len(words)) if re.fullmatch(r"-[a-bd-z]*c[a-z]*", words[at]))
            return [word for word in words[next(flags, len(words)) :] if word[:1] != "-"][:1]
    return []


def _is_push(words: list[str]) -> bool:
    return "git" in words[:2] and "push" in words and not {"stash", "--delete", "-d"}.intersection(words)


def _is_masked(command: "Node") -> bool:
    """Followed by `|| true`, `; true` or the like, so that its failure is not seen."""
    node = command.parent if command.parent and command.parent.type == "redirected_statement" else command
    operator, after = node.next_sibling, node.next_named_sibling
    if node.parent and node.parent.type == "list" and not after:
        operator, after = node.parent.next_sibling, node.parent.next_named_sibling
    harmless = after and re.match(rb"(true|:|echo|exit 0)(\s|$)", after.text or b"")
    return bool(harmless and operator and operator.type != "&&")
