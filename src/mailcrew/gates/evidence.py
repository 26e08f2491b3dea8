"""The evidence that a model is shown about a run. Untrusted text goes in code blocks."""

from mailcrew.gates import git_commands
from mailcrew.records.base import as_text
from mailcrew.records.change import CANDIDATE, Change, ChangeCheck
from mailcrew.records.run import CommandRecord
from mailcrew.step_job import StepJob
from mailcrew.system import secrets
from mailcrew.system.git import GitError
from mailcrew.system.resources import render
from mailcrew.text import cut, fenced, line
from mailcrew.workflow.reports import evidence
from mailcrew.workflow.templates import Values

_MOST_COMMANDS = 40
_MOST_SECTION = 6000
_MOST_DIFF = 16_000
_INTERNAL = ("branch", "commitSha", CANDIDATE)


def task(job: StepJob) -> str:
    """The task's text with its subject, since a short task may have only a subject."""
    subject, prompt = job.run.subject, job.run.prompt
    return cut(prompt if prompt.startswith(subject) else f"{subject}\n\n{prompt}", _MOST_SECTION)


def state_prompt(job: StepJob) -> str:
    """Filled in, but without the task again, or what went wrong in an earlier attempt."""
    values = job.values
    outside = {**values.outside, "taskDescription": "(the task above)", "reflexion": ""}
    return cut(Values(values.local, outside).fill(job.state.prompt).strip(), _MOST_SECTION)


def observed(job: StepJob) -> str:
    run, changes = job.run, job.changes()
    # A state that changed nothing, such as a check of another's work, is about the task's change.
    change = run.change if not changes and run.change and run.change.base and run.change.commit else None
    changes = change.files if change else changes
    return render(
        "gates/prompts/evidence.md",
        items=_section([evidence.item_line(item) for item in run.items]),
        commands=_section(_commands([record for record in run.commands if _is_evidence(record)])),
        outputs=_section(_outputs(job)),
        checks=_section([_check_line(check) for check in change.checks]) if change else "",
        total=evidence.total(changes),
        files=_section(evidence.file_lines(changes)),
        diff=_section(_diffs(job, change), _MOST_DIFF) if changes else "",
    )


def _section(lines: list[str], limit: int = _MOST_SECTION) -> str:
    return fenced(cut(secrets.mask_known("\n".join(lines)), limit)) if lines else "(none)"


def _is_evidence(record: CommandRecord) -> bool:
    return not (
        record.ok and record.source in ("entry", "exit") and git_commands.is_housekeeping(record.command)
    )


def _outputs(job: StepJob) -> list[str]:
    internal = git_commands.captured_by_housekeeping(job).union(_INTERNAL)
    return [
        f"{line(name)} = {cut(as_text(value), 1500)}"
        for name, value in job.run.outputs.items()
        if name not in internal and not name.startswith(("_", "score."))
    ]


def _check_line(check: ChangeCheck) -> str:
    result = {True: "passed", False: "failed", None: "not run"}[check.passed]
    detail = f" ({line(check.detail[-300:], 300)})" if check.detail else ""
    return f"{line(check.name)}: {result}{', but only when run again' if check.flaky else ''}{detail}"


def _commands(records: list[CommandRecord]) -> list[str]:
    left_out, shown = records[:-_MOST_COMMANDS], records[-_MOST_COMMANDS:]
    failed = sum(not record.ok for record in left_out)
    lines = [f"({len(left_out)} earlier commands, of which {failed} failed)"] if left_out else []
    for index, record in enumerate(shown, -len(shown)):
        lines.append(evidence.command_line(record))
        # Indented, so that no output can pass for a command's line.
        if record.output.strip() and (index >= -3 or not record.ok):
            lines.append(f"    ... {line(record.output[-300:], 300)}")
    return lines


def _diffs(job: StepJob, change: Change | None) -> list[str]:
    if change and change.base and change.commit:
        try:
            return [job.checkout.diff(change.base, change.commit, _MOST_DIFF)]
        except GitError:
            return ["(The diff cannot be shown: this agent's folder does not have the commit.)"]
    spans = list(job.run.spans)
    if job.run.baseline:
        spans.append((job.run.baseline.tree, job.checkout.snapshot().tree))
    return [job.checkout.diff(before, after, _MOST_DIFF) for before, after in spans]
