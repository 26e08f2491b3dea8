"""Runs scripts with /bin/sh, plainly or inside the sandbox."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mailcrew.records.errors import Refused
from mailcrew.records.stop import Stop
from mailcrew.records.work import Output
from mailcrew.system import process, secrets
from mailcrew.system.sandbox import Sandbox

if TYPE_CHECKING:
    from mailcrew.records.config.root import Config
    from mailcrew.records.protocols import Shell

_LONGEST_ARGUMENT = 100_000
# The script waits for a line from us, so that it starts nothing before its process is marked as ours.
_WAIT = "read -r _ || exit; "
_NO_INPUT = "exec </dev/null; "


class PlainShell:
    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = env or {}

    def run(self, command: str, cwd: Path, stop: Stop, *, timeout_ms: int) -> Output:
        return _run((), command, cwd, stop, timeout_ms, self._env)

    def refusal(self, path: Path, access: Literal["read", "write"], cwd: Path) -> str | None:
        return None


class ConfinedShell:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def run(self, command: str, cwd: Path, stop: Stop, *, timeout_ms: int) -> Output:
        with self._sandbox.around(cwd) as (wrapper, env):
            return _run(wrapper, command, cwd, stop, timeout_ms, env)

    def refusal(self, path: Path, access: Literal["read", "write"], cwd: Path) -> str | None:
        return self._sandbox.refusal(path, access, cwd)


def open_shell(config: "Config", config_path: Path, *, confined: bool = True) -> "Shell":
    """The shell that the config asks for. Without `confined`, the one for `sandbox: false`."""
    secrets.learn(config)
    if not confined:
        return PlainShell(secrets.github_tokens())
    if config.sandbox.mode == "none":
        return PlainShell()
    return ConfinedShell(Sandbox(config, config_path))


def _run(
    wrapper: Sequence[str], command: str, cwd: Path, stop: Stop, timeout_ms: int, env: Mapping[str, str]
) -> Output:
    if "\0" in command:
        raise Refused("The command holds a NUL character, which no shell can take. Take it out.")
    try:
        script = command.encode()
    except UnicodeEncodeError as error:
        raise Refused(f"The command is not valid Unicode at character {error.start}. Retype it.") from error
    if len(script) < _LONGEST_ARGUMENT:
        argument, script = _WAIT + _NO_INPUT + command, b""
    else:
        argument = f'{_WAIT}eval "{_NO_INPUT}$(command -p cat)"'
    argv = [*wrapper, "/bin/sh", "-c", argument]
    # In a project that is no repository, `git reset --hard` must not find the user's own further up.
    git = {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(cwd.resolve().parent)}
    env = {**secrets.environment(), **git, **env}
    return process.run(argv, cwd, stop, timeout_ms=timeout_ms, env=env, stdin=b"\n" + script)
