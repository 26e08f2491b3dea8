"""The project's commands for a new agent or team: those that were given, and proposals for the rest."""

from dataclasses import dataclass, field

from mailcrew.checks.variables import values_read
from mailcrew.records.errors import MailcrewError, Refused
from mailcrew.records.workflow import Workflow
from mailcrew.text import line
from mailcrew.workflow.templates import declared

_PROPOSED = {"setupCommand": "set-up command", "testCommand": "test command"}


@dataclass
class Commands:
    values: dict[str, str]
    """The `buildSystem` block."""
    notes: list[str] = field(default_factory=list)
    """What was proposed, or why nothing was."""


def choose(flow: Workflow, given: dict[str, str | None], repository: str | None, file: str) -> Commands:
    """With a `repository`, a command that is None is proposed; a blank one is not. `file` will hold them."""
    chosen = Commands({name: command for name, command in given.items() if command and command.strip()})
    if fixed := [name for name in chosen.values if name in flow.global_context]:
        raise Refused(f"The workflow's globalContext sets {fixed[0]}, which would win. Change it there.")
    own, read = declared(flow), values_read(flow)
    wanted = [name for name in _PROPOSED if given[name] is None and name in read and not own.get(name)]
    if not (wanted and repository):
        return chosen
    from mailcrew.project.detect.commands import propose_for
    from mailcrew.project.detect.proposal import is_installed

    place = f'under "buildSystem" in {file}'
    try:
        found = propose_for(repository, own.get("targetBranch", ""), chosen.values.get("testCommand"))
    except MailcrewError as error:
        chosen.notes += [
            f"The repository cannot be read, so no command was proposed: {line(str(error), 600)}",
            f"Set {' and '.join(wanted)} {place}.",
        ]
        return chosen
    proposals = {"setupCommand": found.setup, "testCommand": found.test}
    proposed = {name: proposals[name] for name in wanted if proposals[name]}
    chosen.values |= proposed
    if proposed:
        chosen.notes.append(f"Chosen from the project's files ({found.kind}). Change them {place}:")
        chosen.notes += [f"  {name}: {command}" for name, command in proposed.items()]
        absent = [program for program in dict.fromkeys(found.programs) if not is_installed(program)]
        chosen.notes += [f"That needs {program}, which is not on PATH. Install it." for program in absent]
    for name in (name for name in wanted if name not in proposed):
        when = "If it has dependencies to install, set" if name == "setupCommand" else "Set"
        chosen.notes.append(f"The project's files suggest no {_PROPOSED[name]}. {when} {name} {place}.")
    return chosen
