"""Programs that run other programs, such as `env`, `xargs` and `bash -c`: what their arguments start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mailcrew.records.errors import Refused
from mailcrew.text import line


@dataclass(frozen=True)
class Word:
    """One argument, without its quotes."""

    text: str
    fixed: bool = True
    """False: it holds an expansion or a pattern, so its value is not known beforehand."""
    single: bool = True
    """False: it may turn into any number of arguments."""


@dataclass(frozen=True)
class _Syntax:
    flags: str
    """Options without a value."""
    valued: str = ""
    operands: int = 0
    """Arguments between the options and the command."""


_TIMEOUT = _Syntax(
    "-f -p -v --foreground --preserve-status --verbose", "-k -s --kill-after --signal", operands=1
)
_WRAPPERS = {
    "builtin": _Syntax(""),
    "command": _Syntax("-p -v -V"),
    "env": _Syntax("- -i -0 -v --ignore-environment --null", "-u -C --unset --chdir"),
    "exec": _Syntax("-c -l", "-a"),
    "gtimeout": _TIMEOUT,
    "nice": _Syntax("", "-n --adjustment"),
    "nohup": _Syntax(""),
    "setsid": _Syntax("-c -f -w --ctty --fork --wait"),
    "stdbuf": _Syntax("", "-i -o -e --input --output --error"),
    "sudo": _Syntax("-E -H -n --preserve-env --non-interactive", "-u -g --user --group"),
    "time": _Syntax("-p -v --portability --verbose", "-f --format"),
    "timeout": _TIMEOUT,
    "xargs": _Syntax(
        "-0 -r -t -x --null --no-run-if-empty --verbose --exit",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
    ),
}
_SHELLS = frozenset({"bash", "sh", "zsh", "dash", "ksh"})
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_INPUT = Word("its input", fixed=False, single=False)


def started_by(program: str, arguments: Sequence[Word]) -> list[list[Word] | str]:
    """The commands and scripts that a program runs. Raises `Refused` with the part that is unclear."""
    if program in _WRAPPERS:
        return [command] if (command := _wrapped(program, arguments)) else []
    if program in _SHELLS:
        return [*_shell_script(program, arguments)]
    if program == "find":
        return [*_find_actions(arguments)]
    if program == "eval":
        return [" ".join(_known(program, word) for word in arguments)]
    if program == "trap":
        actions = [word for word in arguments if not re.fullmatch(r"-[-lp]*", word.text)]
        return [_known(program, word) for word in actions[:1]]
    if program in ("source", "."):
        _check_script_file(program, [word for word in arguments if word.text != "--"])
    return []


def _known(program: str, word: Word) -> str:
    if not word.fixed:
        raise Refused(f"what {program} would run, which depends on {line(word.text, 60)}")
    return word.text


def _wrapped(program: str, arguments: Sequence[Word]) -> list[Word]:
    if [word.text for word in arguments] in (["--help"], ["--version"]):
        return []
    options, start = _options(program, arguments)
    if program == "command" and options.keys() & {"-v", "-V"}:
        return []
    start += _WRAPPERS[program].operands
    if program in ("env", "time", "sudo"):
        while start < len(arguments) and re.match(r"\w+=", arguments[start].text):
            start += 1
    for word in arguments[:start]:
        if not word.single:
            raise Refused(f"what {program} would run, as {line(word.text, 60)} may be several words")
    command = list(arguments[start:])
    if program == "xargs" and command:
        return _filled(command, _known(program, options["-I"])) if "-I" in options else [*command, _INPUT]
    return command


def _options(program: str, arguments: Sequence[Word]) -> tuple[dict[str, Word], int]:
    """A wrapper's options with their values, and where its other arguments start."""
    flags, valued = _WRAPPERS[program].flags.split(), _WRAPPERS[program].valued.split()
    options: dict[str, Word] = {}
    at = 0
    while at < len(arguments) and arguments[at].text.startswith("-"):
        word = arguments[at]
        at += 1
        if word.text == "--":
            break
        rest = word.text
        while rest:
            if rest.startswith("--"):
                name, _, rest = rest.partition("=")
            else:
                name, rest = rest[:2], rest[2:]
            if name in valued:
                separate = not rest and not word.text.endswith("=") and at < len(arguments)
                options[name] = arguments[at] if separate else replace(word, text=rest)
                at += separate
                break
            if name not in flags or len(word.text) > 100:
                raise Refused(f"the option {line(name, 60)} of {program}")
            options[name] = word
            rest = rest and f"-{rest}"
    return options, at


def _filled(command: Sequence[Word], placeholder: str) -> list[Word]:
    return [replace(word, fixed=False) if placeholder in word.text else word for word in command]


def _find_actions(arguments: Sequence[Word]) -> list[list[Word]]:
    commands: list[list[Word]] = []
    inside = False
    for word in arguments:
        if not inside:
            if inside := word.text in _FIND_ACTIONS:
                commands.append([])
        elif word.text == ";" or (word.text == "+" and commands[-1][-1:] == [Word("{}")]):
            inside = False
        else:
            commands[-1].append(word)
    return [_filled(command, "{}") for command in commands if command]


def _shell_script(program: str, arguments: Sequence[Word]) -> list[str]:
    letters = ""
    at = 0
    while at < len(arguments) and arguments[at].text.startswith(("-", "+")):
        option = _known(program, arguments[at])
        at += 1
        if option in ("--version", "--help"):
            return []
        if option in ("-", "--"):
            break
        if not option.startswith("--"):
            letters += option
            at += option.lower().count("o")
        elif option not in ("--login", "--norc", "--noprofile", "--posix", "--verbose"):
            raise Refused(f"the option {line(option, 60)} of {program}")
    if "c" in letters:
        return [_known(program, word) for word in arguments[: at + 1]][at:]
    _check_script_file(program, [] if "s" in letters else arguments[at:])
    return []


def _check_script_file(program: str, arguments: Sequence[Word]) -> None:
    """A script in a file is trusted as `python file.py` is. One that arrives on a pipe is not."""
    if not arguments or arguments[0] == _INPUT or arguments[0].text.startswith(("/dev/", "/proc/", "<(")):
        raise Refused(f"a script that {program} takes from its input")
