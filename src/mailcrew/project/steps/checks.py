"""Builds, lints and tests one commit, and finds out whether a failure is new or is in its base too."""

from dataclasses import dataclass, field

from mailcrew.project.problems import StepFailed, names, short
from mailcrew.project.steps.job import GitJob
from mailcrew.project.submodules import SubmoduleUnavailable, listed
from mailcrew.project.verification import VARIABLES, Outcome, Stage, Verification
from mailcrew.records.change import ChangeCheck
from mailcrew.records.steps import Ran
from mailcrew.text import count, line

CHECKED: tuple[Stage, ...] = ("build", "lint", "tests")
_FAILS = {
    "setup": ("Set-up fails", "Set-up already fails"),
    "build": ("The build fails", "The build already fails"),
    "lint": ("The linter fails", "The linter already fails"),
    "tests": ("The tests fail", "The tests already fail"),
}


@dataclass
class Findings:
    checks: list[ChangeCheck] = field(default_factory=list)
    own: list[StepFailed] = field(default_factory=list)
    """Failures that the base does not have."""
    inherited: list[StepFailed] = field(default_factory=list)

    def raise_failure(self) -> None:
        if failures := self.own or self.inherited:
            problems = [failure.problem for failure in failures]
            reason, output = " ".join(p.reason for p in problems), "\n\n".join(p.output for p in problems)
            raise StepFailed(problems[0].recourse, reason, output)


def verification_for(job: GitJob) -> Verification:
    return Verification(
        settings=job.settings,
        source=job.tree,
        commands={stage: job.setting(name) for stage, name in VARIABLES.items()},
        test_report=job.options("verify").test_report or job.setting("testReport"),
        timeout_ms=job.command.timeout_ms,
        forget_failures_before=job.run.answered_at,
    )


def run_checks(job: GitJob, verification: Verification, commit: str, base: str, what: str) -> Findings:
    """`what` names the commit for people. A check that has passed on the same files is not run again."""
    findings, blocked = Findings(), ""
    same_files = job.tree.tree(commit) == job.change.tree
    for stage in CHECKED:
        passed = [check for check in job.change.checks if check.name == stage and check.passed]
        if not verification.commands[stage]:
            if passed and not same_files:
                problem = (
                    f"{what} has to be checked as the work was, and this agent has no {VARIABLES[stage]}."
                )
                raise StepFailed("stop", problem)
            detail = f"not run: no {VARIABLES[stage]} is set"
            check = (
                passed[0] if passed else ChangeCheck(name=stage, passed=None, commit=commit, detail=detail)
            )
        elif blocked:
            check = ChangeCheck(name=stage, passed=None, commit=commit, detail=f"not run: {blocked} failed")
        else:
            key = verification.key(stage, commit)
            known = next((check for check in passed if check.key == key), None)
            check = known or _check(job, verification, stage, commit, base, what, findings)
            check.key = key
            blocked = check.name if not check.passed and check.name in ("setup", "build") else ""
        findings.checks.append(check)
    return findings


def new_failures(outcome: Outcome, before: Outcome) -> set[str] | None:
    """The tests that fail now and did not before. None unless both runs can be compared test by test."""
    if not (outcome.failed_tests and before.failed_tests):
        return None
    return outcome.failed_tests - before.failed_tests


def _check(
    job: GitJob,
    verification: Verification,
    stage: Stage,
    commit: str,
    base: str,
    what: str,
    findings: Findings,
) -> ChangeCheck:
    try:
        outcome = verification.outcome(stage, commit, tries=2, ran=lambda text, out: job.tell(Ran(text, out)))
    except SubmoduleUnavailable as error:
        entries = job.tree.entries(commit)
        if all(job.tree.entries(base).get(path) == entries[path] for path in listed(job.tree, commit)):
            raise
        raise StepFailed(
            "rework", "A fresh clone cannot get the submodules of this commit.", str(error)
        ) from error
    command = line(verification.commands[outcome.stage])
    if outcome.passed:
        detail = f"flaky: `{command}` failed, and passed when run again" if outcome.flaky else f"`{command}`"
        return ChangeCheck(name=stage, passed=True, commit=commit, detail=detail, flaky=outcome.flaky)

    before = verification.outcome(outcome.stage, base)
    where = f"{job.change.target} at {short(base)}"
    fails, already_fails = _FAILS[outcome.stage][0], _FAILS[before.stage][1]
    new = new_failures(outcome, before)
    if new is not None and not new:
        old = sorted(outcome.failed_tests)
        detail = f"no new failure; {count(len(old), 'test')} already failing on {where}: {names(old)}"
        if missing := sorted((before.tests or {}).keys() - (outcome.tests or {}).keys()):
            detail += f"; no longer run: {names(missing)}"
        return ChangeCheck(name=stage, passed=True, commit=commit, detail=detail)
    if before.passed or before.failed_tests:
        which = f" New failures: {names(sorted(new))}." if new else ""
        lacks = ", ".join(job.change.left_out)
        hint = f" It does not hold: {lacks}." if lacks and commit == job.change.commit else ""
        reason = f"{fails} on {what}, in a clean checkout: `{command}` {outcome.ending}.{which}{hint}"
        findings.own.append(StepFailed("rework", reason, outcome.output))
    else:
        reason = f"{already_fails} on {where}: `{line(verification.commands[before.stage])}` {before.ending}."
        findings.inherited.append(StepFailed("red_base", reason, before.output))
    return ChangeCheck(name=outcome.stage, passed=False, commit=commit, detail=reason)
