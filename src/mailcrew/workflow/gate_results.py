"""What follows from a gate's verdicts: go on, repair, or fail."""

from mailcrew.records.gates import Verdict
from mailcrew.records.message import PlannedItem
from mailcrew.records.steps import Judged
from mailcrew.text import count, cut
from mailcrew.workflow import phases
from mailcrew.workflow.draft import Draft
from mailcrew.workflow.reports import evidence
from mailcrew.workflow.verdicts import scoring


def take(draft: Draft, judged: Judged) -> None:
    run = draft.run
    given = [
        verdict.model_copy(update={"passed": True}) if _is_excused(draft, verdict) else verdict
        for verdict in judged.verdicts
    ]
    run.verdicts += given
    run.stalled_ms = 0
    for verdict in given:
        (draft.note if verdict.passed else draft.warn)("verdict", evidence.verdict_line(verdict))
    if run.phase == "score":
        run.outputs |= scoring.context(given[0])
    findings = "\n".join(
        f"{verdict.gate}: {reason}"
        for verdict in given
        if not verdict.passed
        for reason in verdict.reasons or ["failed"]
    )
    score = draft.state.score
    may_redo = score and score.on_block == "retry" and run.redone < draft.retries and not draft.state.review
    if not findings:
        run.rejections, run.rejected_print = 0, None
        phases.advance(run)
    elif run.phase == "gates":
        _rejected(draft, findings, judged.fingerprint, soft=all(v.passed or v.soft for v in given))
    elif run.phase == "score" and may_redo:
        run.redone += 1
        _repair(draft, "Redo the work that the score blocked", findings)
    else:
        draft.fail(findings, _last_summary(draft))


def _is_excused(draft: Draft, verdict: Verdict) -> bool:
    """A soft failure passes once it has had one repair, or if it can have none."""
    earlier = any(past.gate == verdict.gate and past.soft for past in draft.run.verdicts)
    return verdict.soft and (earlier or not draft.repairable)


def _last_summary(draft: Draft) -> str:
    return draft.run.items[-1].summary if draft.run.items else ""


def _rejected(draft: Draft, findings: str, fingerprint: str, *, soft: bool) -> None:
    run, gates = draft.run, draft.state.completion_gates
    run.rejections += not soft
    unchanged, run.rejected_print = fingerprint == run.rejected_print, fingerprint
    spent = run.rejections >= (gates.max_rejected_completions if gates else 2)
    if soft or (draft.repairable and not spent and not unchanged):
        _repair(draft, "Repair what the completion gates rejected", findings)
    else:
        why = "the repair changed nothing" if unchanged else f"rejected {count(run.rejections, 'time')}"
        code = "max_rejected_completions"
        draft.fail(f"The work is partial ({code}: {why}).\n{findings}", _last_summary(draft), code)


def _repair(draft: Draft, title: str, findings: str) -> None:
    run = draft.run
    draft.setback(findings, _last_summary(draft))
    if draft.state.mechanical:
        run.phase, run.index = "entry", 0
    else:
        draft.add_item(PlannedItem(title=title, content=cut(findings, 8000)))
        run.phase, run.index = "work", 0
