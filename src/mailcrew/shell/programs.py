"""Which words of a simple command its program takes as more than data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

HOLE = "\0"
"""Stands for a value in a script. No real script can hold it."""

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_DURATION = re.compile(r"[\d.]+[smhd]?")
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_DECLARATIONS = frozenset({"declare", "export", "local", "read", "readonly", "typeset", "unset"})
_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh|su")
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
_SHELL_CODE = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_OTHER_CODE = re.compile(r"-[a-zA-Z]*[ceE]|-p|--eval|--print")
# Programs that run their first operand, each with its options that take a value.
_WRAPPERS = {
    ".": "",
    "builtin": "",
    "command": "",
    "doas": "u",
    "env": "uC",
    "exec": "a",
    "nice": "n",
    "nohup": "",
    "setsid": "",
    "source": "",
    "stdbuf": "ioe",
    "sudo": "ug",
    "time": "fo",
    "timeout": "sk",
    "xargs": "adILnPs",
}


@dataclass
class Roles:
    """Indexes of words."""

    programs: list[int] = field(default_factory=list)
    shell_code: list[int] = field(default_factory=list)
    other_code: list[int] = field(default_factory=list)
    names: list[int] = field(default_factory=list)
    """Of variables. bash runs what their subscripts hold."""
    numbers: list[int] = field(default_factory=list)
    runs_input: bool = False


def roles(words: Sequence[str], raw: Sequence[str]) -> Roles:
    """`words` are without their quotes, and `raw` are as written."""
    found = Roles()
    names = [word.rpartition("/")[2] for word in words]
    at = next((index for index, word in enumerate(raw) if not _ASSIGNMENT.match(word)), len(words))
    while at < len(words):
        found.programs.append(at)
        program = names[at] or words[at]
        if program not in _WRAPPERS or (program == "command" and words[at + 1 : at + 2] in (["-v"], ["-V"])):
            _arguments(found, program, words, at + 1)
            break
        at = _wrapped(program, words, at + 1)
    # Anywhere in the line, since `docker run`, `find` and many more pass the rest on.
    looking_for = None
    for index, word in enumerate(words[:-1]):
        if _SHELL.fullmatch(names[index]) or _INTERPRETER.fullmatch(names[index]):
            looking_for = _SHELL_CODE if _SHELL.fullmatch(names[index]) else _OTHER_CODE
        elif word in ("-exec", "-execdir"):
            found.programs.append(index + 1)
        elif looking_for and looking_for.fullmatch(word):
            code = next((at for at in range(index + 1, len(words)) if words[at][:1] != "-"), index + 1)
            (found.shell_code if looking_for is _SHELL_CODE else found.other_code).append(code)
            looking_for = None
        elif word == "-m" or ("." in word and not word.startswith("-")):
            looking_for = None  # the options that follow are those of a script
    if "[[" in words or "]]" in words:
        for index, word in enumerate(words[:-1]):
            found.numbers += [index - 1, index + 1] if word in _COMPARISONS else []
    return found


def _wrapped(wrapper: str, words: Sequence[str], at: int) -> int:
    """Where the command that a wrapper runs begins."""
    duration = wrapper == "timeout"
    while at < len(words):
        word = words[at]
        if word.startswith("-"):
            at += 2 if len(word) == 2 and word[1] in _WRAPPERS[wrapper] else 1
        elif duration or _ASSIGNMENT.match(word) or _DURATION.fullmatch(word):
            at, duration = at + 1, False
        else:
            break
    return at


def _arguments(found: Roles, program: str, words: Sequence[str], first: int) -> None:
    rest = range(first, len(words))
    operands = [index for index in rest if not words[index].startswith("-")]
    if program in ("eval", "trap", "watch"):
        found.shell_code += operands[:1] if program == "trap" else rest
    elif program in ("ssh", "alias"):
        found.other_code += rest
        found.runs_input = program == "ssh" and len(operands) == 1
    elif program == "let" or (program in _DECLARATIONS and "-i" in words):
        found.numbers += rest
    elif program in _DECLARATIONS:
        found.names += [index for index in rest if not _ASSIGNMENT.match(words[index])]
    elif program in ("printf", "test", "[", "[["):
        found.names += [index for index in rest if words[index - 1] == "-v"]
    elif _SHELL.fullmatch(program) or _INTERPRETER.fullmatch(program):
        found.runs_input = not operands or words[first] in ("-", "-s")
        if operands[:1] == [first]:
            found.programs.append(first)
