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
    """Options with a value."""
    operands: int = 0
    """Arguments between the options and the command."""
    assigns: bool = False
    """Whether `NAME=value` may come before the command."""


# Any other option, an abbreviated one included, leaves it unclear where the command starts.
WRAPPERS = {
    "builtin": _Syntax(""),
    "busybox": _Syntax(""),
    "caffeinate": _Syntax("-d -i -m -s -u", "-t -w"),
    "chroot": _Syntax("--skip-chdir", "--groups --userspec", operands=1),
    "chrt": _Syntax("-f -r --fifo --rr", operands=1),
    "command": _Syntax("-p -v -V"),
    "doas": _Syntax("-n", "-u"),
    "env": _Syntax("- -i -0 -v --ignore-environment --null", "-u -C --unset --chdir", assigns=True),
    "exec": _Syntax("-c -l", "-a"),
    "flock": _Syntax("-n -o -s -x --nonblock --close --shared --exclusive", "-E -w --timeout", operands=1),
    "ionice": _Syntax("-t --ignore", "-c -n --class --classdata"),
    "nice": _Syntax("-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n --adjustment"),
    "nohup": _Syntax(""),
    "setsid": _Syntax("-c -f -w --ctty --fork --wait"),
    "stdbuf": _Syntax("", "-i -o -e --input --output --error"),
    "sudo": _Syntax("-E -H -n --preserve-env --non-interactive", "-u -g --user --group", assigns=True),
    "taskset": _Syntax("-c --cpu-list", operands=1),
    "time": _Syntax("-a -p -v --append --portability --verbose", "-f -o --format --output", assigns=True),
    "timeout": _Syntax(
        "-f -p -v --foreground --preserve-status --verbose", "-k -s --kill-after --signal", operands=1
    ),
    "xargs": _Syntax(
        "-0 -r -t -x --null --no-run-if-empty --verbose --exit",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
    ),
}
# On macOS and BSD, the GNU programs have a `g` before their names.
WRAPPERS |= {
    f"g{name}": WRAPPERS[name]
    for name in ("chroot", "env", "nice", "nohup", "stdbuf", "time", "timeout", "xargs")
}
SHELLS = frozenset({"ash", "bash", "sh", "zsh", "dash", "ksh"})
FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_INPUT = Word("its input", fixed=False, single=False)


def started_by(program: str, arguments: Sequence[Word]) -> list[list[Word] | str]:
    """The commands and scripts that a program runs. Raises `Refused` with the part that is unclear."""
    if program in WRAPPERS:
        return [command] if (command := _wrapped(program, arguments)) else []
    if program in SHELLS:
        return [*_shell_script(program, arguments)]
    if program in ("find", "gfind"):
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
    start, options = command_start(program, arguments)
    for word in arguments[:start]:
        if not word.single:
            raise Refused(f"what {program} would run, as {line(word.text, 60)} may be several words")
    command = list(arguments[start:])
    if program.endswith("xargs") and command:
        return _filled(command, _known(program, options["-I"])) if "-I" in options else [*command, _INPUT]
    return command


def command_start(wrapper: str, arguments: Sequence[Word]) -> tuple[int, dict[str, Word]]:
    """The index of the command among a wrapper's arguments, and the wrapper's options.

    The index is past the end if it runs nothing. Raises `Refused` with the part that is unclear.
    """
    if len(arguments) == 1 and arguments[0].text in ("--help", "--version"):
        return 1, {}
    options, start = _options(wrapper, arguments)
    if wrapper == "command" and options.keys() & {"-v", "-V"}:
        return len(arguments), options
    start += WRAPPERS[wrapper].operands
    while WRAPPERS[wrapper].assigns and start < len(arguments) and re.match(r"\w+=", arguments[start].text):
        start += 1
    # The wrapper may take these for one more option or variable, and run the next word.
    if start < len(arguments) and re.search(r"^-|=", arguments[start].text):
        raise Refused(f"the argument {line(arguments[start].text, 60)} of {wrapper}")
    return start, options


def _options(program: str, arguments: Sequence[Word]) -> tuple[dict[str, Word], int]:
    """A wrapper's options with their values, and where its other arguments start."""
    flags, valued = WRAPPERS[program].flags.split(), WRAPPERS[program].valued.split()
    options: dict[str, Word] = {}
    at = 0
    while at < len(arguments) and arguments[at].text.startswith("-"):
        word = arguments[at]
        at += 1
        if word.text == "--":
            break
        rest, long = word.text, word.text.startswith("--")
        while rest:
            name, equals, rest = rest.partition("=") if long else (rest[:2], "", rest[2:])
            # If the expansion in `-u"$x"` is empty, the option takes the next word instead.
            if name in valued and (long or word.fixed):
                separate = not (rest or equals) and at < len(arguments)
                options[name] = arguments[at] if separate else replace(word, text=rest)
                at += separate
                break
            if name not in flags or rest.startswith("-") or len(word.text) > 100:
                raise Refused(f"the option {line(name, 60)} of {program}")
            options[name] = word
            rest = f"-{rest}" if rest and not long else ""
    return options, at


def _filled(command: Sequence[Word], placeholder: str) -> list[Word]:
    return [replace(word, fixed=False) if placeholder in word.text else word for word in command]


def _find_actions(arguments: Sequence[Word]) -> list[list[Word]]:
    commands: list[list[Word]] = []
    inside = False
    for word in arguments:
        if not inside:
            if inside := word.text in FIND_ACTIONS:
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
