"""Asking the judge model. Only the local workflow instructs it; all else reaches it as fenced material."""

from mailcrew.gates.evidence import task
from mailcrew.records.chat import Turn
from mailcrew.records.gates import Check
from mailcrew.step_job import StepJob
from mailcrew.system import secrets
from mailcrew.system.resources import render
from mailcrew.text import cut, fenced, line
from mailcrew.workflow.templates import PLACEHOLDER, Values
from mailcrew.workflow.verdicts.prose import read_ruling
from mailcrew.workflow.verdicts.replies import without_reasoning

_MOST_MATERIAL = 40_000
_ANSWER = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "score": {"type": "number"},
        "verdict": {"type": "string", "enum": ["pass", "block"]},
    },
    "required": ["reason", "score", "verdict"],
    "additionalProperties": False,
}


def ask_judge(
    job: StepJob, name: str, question: str, exhibits: dict[str, str], *, unclear_passes: bool = False
) -> Check:
    """`question` is a template. Raises what `Job.ask` raises."""
    values = job.values
    named = [key for key in PLACEHOLDER.findall(question) if key in values.outside]
    local = Values({key: value for key, value in values.local.items() if key not in named}, {})
    material = {"The task that was given": task(job)}
    material |= {f"The value of {{{{{key}}}}}": values.outside[key] for key in named}
    material = {
        title: secrets.mask_known(cut(text, _MOST_MATERIAL)) for title, text in (material | exhibits).items()
    }
    case = render(
        "gates/prompts/case.md",
        question=local.fill(question),
        exhibits={title: fenced(text) for title, text in material.items()},
    )
    turns = [Turn(role="system", text=render("gates/prompts/judge.md")), Turn(role="user", text=case)]
    reply = job.ask("judge", turns, _ANSWER)
    if ruling := read_ruling(reply, "\n".join(material.values())):
        return Check(name=name, passed=ruling.passed, score=ruling.score, detail=ruling.reason)
    said = line(without_reasoning(reply)) or "empty"
    detail = f"the judge's reply was unclear, and counts as {'pass' if unclear_passes else 'block'} ({said})"
    return Check(name=name, passed=unclear_passes, score=float(unclear_passes), detail=detail)
