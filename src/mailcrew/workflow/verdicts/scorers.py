"""The scorers that need nothing but text. Each gives what is wrong, or None."""

from typing import assert_never

from mailcrew.records.gates import Contains, ExactMatch, JsonSchema, LengthRange, Regex, TextScorer
from mailcrew.text import count, line
from mailcrew.workflow.verdicts import contracts
from mailcrew.workflow.verdicts.replies import find_json


def fault(scorer: TextScorer, target: str) -> str | None:
    """Raises `Refused` if the scorer cannot run."""
    match scorer:
        case ExactMatch(value=value):
            same = target.strip() == value.strip()
            return None if same else f"the target is '{line(target, 120)}', not '{line(value, 120)}'"
        case Contains(value=value):
            return None if value in target else f"the target does not contain '{line(value, 120)}'"
        case Regex(pattern=pattern, negate=negate):
            if contracts.matches(pattern, target) != negate:
                return None
            return f"the target {'must not' if negate else 'does not'} match /{line(pattern)}/"
        case JsonSchema(contract=contract):
            try:
                found = find_json(target, strict=True)
            except ValueError:
                return "the target holds no valid JSON"
            return "; ".join(contracts.violations(contract, found)) or None
        case LengthRange(min=least, max=most):
            if least is not None and len(target) < least:
                return f"the target has {count(len(target), 'character')}, and needs at least {least:,}"
            if most is not None and len(target) > most:
                return f"the target has {count(len(target), 'character')}, and may have at most {most:,}"
            return None
    assert_never(scorer)
