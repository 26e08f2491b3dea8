"""The evidence that a model is shown about a run. All that others wrote is fenced."""

from mailcrew.records.base import as_text
from mailcrew.records.run import CommandRecord
from mailcrew.steps.job import Job
from mailcrew.system.resources import render
from mailcrew.workflow import evidence
from mailcrew.workflow.text import cut, fenced, line

_MOST_COMMANDS = 40
_MOST_SECTION = 6000


def task(job: Job) -> str:
    """With its subject, which may be all that says what is wanted."""
    subject, prompt = job.run.subject, job.run.prompt
    return cut(prompt if prompt.startswith(subject) else f"{subject}\n\n{prompt}", _MOST_SECTION)


def observed(job: Job, *, diff: bool = False) -> str:
    run, changes = job.run, job.changes()
    return render(
        "steps/gates/prompts/evidence.md",
        items=_section([evidence.item_line(item) for item in run.items]),
        commands=_section(_commands(run.commands)),
        outputs=_section([f"{line(name)} = {cut(as_text(v), 1500)}" for name, v in run.outputs.items()]),
        total=evidence.total(changes),
        files=_section(evidence.file_lines(changes)),
        diff=_section(_diffs(job)) if diff and changes else "",
    )


def _section(lines: list[str]) -> str:
    return fenced(cut("\n".join(lines), _MOST_SECTION)) if lines else "(none)"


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


def _diffs(job: Job) -> list[str]:
    spans = list(job.run.spans)
    if job.run.baseline:
        spans.append((job.run.baseline.tree, job.checkout.snapshot().tree))
    return [job.checkout.diff(before, after, _MOST_SECTION) for before, after in spans]
