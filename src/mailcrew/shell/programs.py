"""Which words of a simple command are a program, code, a variable's name or a number, and not plain data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mailcrew.records.errors import Refused
from mailcrew.shell.wrappers import FIND_ACTIONS, SHELLS, WRAPPERS, Word, command_start

HOLE = "\0"
"""Stands for a value in a script. No real script can hold it."""

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_KEYWORDS = frozenset({"!", "{", "coproc", "if", "until", "while"})
"""A command follows these. They are among the words after `time`."""
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_DECLARATIONS = frozenset({"declare", "export", "local", "read", "readonly", "typeset", "unset"})
_SHELLS = SHELLS | {"su"}
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
_SHELL_CODE = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_OTHER_CODE = re.compile(r"-[a-zA-Z]*[ceE]|-p|--eval|--print")


@dataclass
class WordRoles:
    """Indexes of words."""

    programs: list[int] = field(default_factory=list)
    shell_code: list[int] = field(default_factory=list)
    other_code: list[int] = field(default_factory=list)
    names: list[int] = field(default_factory=list)
    """Of variables. bash runs what their subscripts hold."""
    numbers: list[int] = field(default_factory=list)
    runs_input: bool = False


def roles(words: Sequence[str], raw: Sequence[str]) -> WordRoles:
    """`words` are without their quotes, and `raw` are as written."""
    found = WordRoles()
    names = [word.rpartition("/")[2] for word in words]
    at = next((index for index, word in enumerate(raw) if not _ASSIGNMENT.match(word)), len(words))
    _follow(found, words, at)
    # Anywhere in the line, since `docker run`, `find` and many more pass the rest on.
    looking_for = None
    for index, word in enumerate(words[:-1]):
        if names[index] in _SHELLS or _INTERPRETER.fullmatch(names[index]):
            looking_for = _SHELL_CODE if names[index] in _SHELLS else _OTHER_CODE
        elif word in FIND_ACTIONS:
            _follow(found, words[: words.index(";", index)] if ";" in words[index:] else words, index + 1)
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


def _follow(found: WordRoles, words: Sequence[str], at: int) -> None:
    """Note the program at `at`, and those that it starts if it is a wrapper."""
    arguments = [Word(word, fixed=HOLE not in word and "$" not in word) for word in words]
    while at < len(words):
        found.programs.append(at)
        program = words[at].rpartition("/")[2]
        at += 1
        if program in WRAPPERS:
            try:
                at += command_start(program, arguments[at:])[0]
            except Refused:
                found.programs += range(at, len(words))  # any of them may be the program
                return
        elif program not in _KEYWORDS:
            _arguments(found, program, words, at)
            return


def _arguments(found: WordRoles, program: str, words: Sequence[str], first: int) -> None:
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
    elif program in (".", "source"):
        found.programs += operands[:1]
    elif program in _SHELLS or _INTERPRETER.fullmatch(program):
        found.runs_input |= not operands or words[first] in ("-", "-s")
        if operands[:1] == [first]:
            found.programs.append(first)
