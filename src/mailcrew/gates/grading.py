"""The completion gates that give a grade: `critique` and `eval`."""

from mailcrew.gates.evidence import observed
from mailcrew.gates.judge import ask_judge
from mailcrew.gates.score import run_scorer
from mailcrew.records.gates import Check, Critique, Eval, Expression, Metric, Verdict
from mailcrew.step_job import StepJob
from mailcrew.system.resources import render
from mailcrew.text import line
from mailcrew.workflow.verdicts import scoring


def critique(job: StepJob, spec: Critique) -> Verdict:
    items = [item for item in job.run.items if item.status == "done"]
    if not items:
        return Verdict(gate="critique", passed=False, reasons=["There is no finished work item to score."])
    question, evidence = render("gates/prompts/critique.md"), observed(job)
    checks = []
    for item in items:
        under_review = f"{item.title}\n\n{item.content}\n\nThe worker's summary: {item.summary}"
        exhibits = {"The evidence": evidence, "The work item under review": under_review}
        check = ask_judge(job, line(item.title, 80), question, exhibits)
        checks.append(check.model_copy(update={"passed": check.score >= spec.min_score}))
    mean = scoring.mean([check.score for check in checks])
    passed = mean >= spec.min_score
    reasons = [f"The mean score {mean:.4g} is below {spec.min_score:g}.", *scoring.failures(checks)]
    return Verdict(
        gate="critique", passed=passed, score=mean, reasons=[] if passed else reasons, checks=checks
    )


def asks_a_model(spec: Eval) -> bool:
    return any(metric.params.rubric for metric in spec.metrics)


def grade(job: StepJob, spec: Eval) -> Verdict:
    """The judge is not asked when even its full marks would leave the work rejected."""
    checks = [_measure(job, metric) for metric in spec.metrics]
    rubrics = {index: m.params.rubric for index, m in enumerate(spec.metrics) if m.params.rubric}
    at_best = [1 if index in rubrics else check.score for index, check in enumerate(checks)]
    if rubrics and scoring.mean(at_best, [m.weight for m in spec.metrics]) >= spec.thresholds.fail:
        exhibits = {"The work": observed(job)}
        for index, rubric in rubrics.items():
            checks[index] = ask_judge(job, checks[index].name, rubric, exhibits)
    return scoring.grade(spec, checks)


def _measure(job: StepJob, metric: Metric) -> Check:
    if metric.kind == "rubric_judge":
        return Check(
            name=metric.name, passed=False, score=0, detail="not asked: no score could save the work"
        )
    if metric.kind == "budget_utility":
        return _budget_left(job, metric.name)
    claims = metric.params.assertions or [metric.params.expr or ""]
    checks = [run_scorer(job, Expression(type="expression", expr=claim)) for claim in claims]
    faults = [check.detail for check in checks if not check.passed]
    share = scoring.mean([check.score for check in checks])
    return Check(name=metric.name, passed=not faults, score=share, detail="; ".join(faults))


def _budget_left(job: StepJob, name: str) -> Check:
    cap, spent = job.settings.config.quota.per_task, job.run.spent
    shares = [
        max(0.0, 1 - used / limit) if limit else 0.0
        for used, limit in ((spent.tokens, cap.tokens), (spent.usd, cap.usd))
        if limit is not None
    ]
    left = min(shares, default=1.0)
    detail = f"{left:.0%} of quota.perTask is left" if shares else "quota.perTask sets no budget"
    return Check(name=name, passed=left > 0, score=left, detail=detail)
