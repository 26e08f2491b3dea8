"""`exitEvaluation`: a model answers one question from the run's evidence."""

from mailcrew.gates.evidence import observed, state_prompt, task
from mailcrew.records.chat import Turn
from mailcrew.records.errors import ModelError
from mailcrew.records.gates import Verdict
from mailcrew.step_job import StepJob
from mailcrew.system.resources import render
from mailcrew.text import fenced, line
from mailcrew.workflow.verdicts import answers


def evaluate(job: StepJob) -> Verdict:
    spec = job.state.exit_evaluation
    assert spec is not None
    question = render(
        "gates/prompts/evaluate.md",
        task=fenced(task(job)),
        instructions=fenced(prompt) if (prompt := state_prompt(job)) else "",
        evidence=observed(job),
        question=job.values.fill(spec.prompt),
        answers=["true", "false"] if spec.response_format == "boolean" else spec.choices or spec.mapping,
    )
    turns = [
        Turn(role="system", text=render("gates/prompts/evaluator.md")),
        Turn(role="user", text=question),
    ]
    try:
        return answers.judged(spec, job.ask("evaluate", turns))
    except ModelError as error:
        return answers.by_default(spec, f"The evaluation could not be made: {line(str(error), 300)}")
