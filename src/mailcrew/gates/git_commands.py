"""Recognises a workflow's shell commands that only manage its git repository."""

from mailcrew.shell.script import ScriptFacts, read_script
from mailcrew.step_job import StepJob
from mailcrew.workflow.templates import PLACEHOLDER

_GLUE = frozenset(": [ break cd cut echo exit false git mkdir printf set sleep test tr true".split())  # noqa: SIM905
_SHOWS_THE_WORK = frozenset({"blame", "diff", "grep", "log", "ls-files", "show", "status"})


def is_housekeeping(command: str) -> bool:
    """It only fetches, switches, commits, pushes or the like, which says nothing about the work."""
    script = read_script(command)
    manages = any(name not in _SHOWS_THE_WORK for name, *_ in script.git_commands)
    return manages and _GLUE.issuperset(script.programs) and not script.doubts


def commits_everything(job: StepJob) -> bool:
    """Whether the state's exit commands commit all that git does not ignore, and nothing that it does."""
    scripts = [_read(job, command.command) for command in job.state.on_exit_commands]
    commands = [words for script in scripts for words in script.git_commands]
    added = {word for name, *arguments in commands if name == "add" for word in arguments}
    forced = any(
        word == "--force" or (word[:2] != "--" and word[:1] == "-" and "f" in word) for word in added
    )
    commits = any(name == "commit" for name, *_ in commands)
    return commits and bool(added & {"-A", "--all", "."}) and not forced


def captured_by_housekeeping(job: StepJob) -> set[str]:
    return {
        command.capture_as
        for command in job.state.commands
        if command.capture_as and is_housekeeping(_filled(job, command.command))
    }


def _read(job: StepJob, template: str) -> ScriptFacts:
    return read_script(_filled(job, template))


def _filled(job: StepJob, template: str) -> str:
    """A value from outside reaches a command only as data, so a plain word stands for it."""
    local = job.values.local
    return PLACEHOLDER.sub(lambda match: local.get(match[1], "value"), template)
