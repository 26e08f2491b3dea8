"""The answer to an `exitEvaluation`, read without a model. Whatever is in doubt counts as no answer."""

import re
from contextlib import suppress

from mailcrew.records.base import as_text
from mailcrew.records.gates import ExitEvaluation, Verdict
from mailcrew.text import line
from mailcrew.workflow.verdicts.replies import decode, without_reasoning

_SYNONYMS = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_KEYS = ("answer", "result", "verdict", "response", "choice", "decision")
_MARKUP = re.compile(
    r"^[ \t]*+```\w++$|</?answer>|\\(?:boxed|text)|[*`\"“”#>\[\]{}✅✓]"
    r"|❌(?= ?\W{0,2}(?:false|no))|\B['‘’]|['’]\B",
    re.M,
)
_LABEL = re.compile(
    r"(?:(?:so|therefore|thus),? )?(?:(?:the|my) )?(?:final )?(?:answer|verdict|conclusion)(?: is:?| ?:) ?"
)
_LEAD_IN = re.compile(r"(?:\A|[.,:;\n(–—-]|!\s|\b(?:is|are|be|say|answer|choose|was))\s*+\Z")
_CLAUSE_END = re.compile(r" ?(?:\Z|[.,:;!?\n()/|–—-]|(?:because|since|as|or|and|it|the|they|all)\b|[^\w\s])")
_SENTENCE_END = re.compile(r"[.!](?=\s|\Z)|\n")
_NEGATION = re.compile(r"\b(?:not|never|cannot|neither|nor|hardly|unable|far from|nothing|none)\b|n['’]t\b")
_HEDGE = re.compile(
    r"\b(?:but|however|(?:al)?though|except|unless|apart from|if|assuming|provided that|maybe|perhaps"
    r"|probably|possibly|presumably|(?:un)?likely|partial(?:ly)?|partly|mostly|almost|somewhat|might|may"
    r"|could|should be|seems?|appears?|unclear|unsure|uncertain|not sure|think|guess|believe|technically)\b"
    r"|\?"
)
_TROUBLE = re.compile(
    r"\b(?:fail\w*+|missing|broken|incomplete|crash(?:ed|es)|timed out"
    r"|errors?(?! (?:handling|message|path|case))"
    r"|exit(?:ed|s)?(?: with)?(?: code| status)?:? [1-9]\d*+|no tests? (?:ran|(?:was|were) (?:run|found)))\b"
)
_SHARE = re.compile(r"\b(\d{1,9})(?:/| of | out of )(\d{1,9}) (?:\w++ )?pass")
_NO_TROUBLE = re.compile(
    r"\b(?:no|0|zero|none|nothing|without) (?:\w++ ){0,3}?(?:fail\w*+|missing|broken|errors?)\b"
)


def _plain(text: str) -> str:
    lines = _MARKUP.sub("", text.casefold().replace("_", " ").replace("\r", "")).split("\n")
    return "\n".join(" ".join(words) for each in lines if (words := each.split()))


def _answers(spec: ExitEvaluation) -> dict[str, str]:
    """Each spelling, and the answer that it stands for."""
    if spec.response_format == "boolean":
        return _SYNONYMS
    return {_plain(choice): choice for choice in spec.choices or spec.mapping if _plain(choice)}


def outcome(spec: ExitEvaluation, answer: str | None) -> str | None:
    answers = _answers(spec)
    mapped = {answers.get(_plain(key)): value for key, value in spec.mapping.items()}
    found = mapped.get(answer) if answer else None
    return found if found in ("success", "failure") else None


def read_answer(spec: ExitEvaluation, reply: str) -> str | None:
    """`true`, `false` or one of the choices; None if it is negated, hedged, double or missing."""
    answers, text = _answers(spec), _plain(_unwrapped(without_reasoning(reply)))
    bare = text.rstrip(".! ").replace("\n", "")
    for spelling, answer in answers.items():
        if bare == spelling:
            return answer
    for spelling, answer in answers.items():
        if bare.startswith(spelling) and not bare.replace(spelling, "").strip(".! "):
            return answer
    if not answers:
        return None
    choices = "|".join(map(re.escape, sorted(answers, key=len, reverse=True)))
    mentions = [
        mention
        for mention in re.finditer(rf"(?<!\w)(?:{choices})(?!\w)", text)
        if mention.start() == 0 or _CLAUSE_END.match(text, mention.end())
    ]
    stated = [m for m in mentions if _LEAD_IN.search(text[max(0, m.start() - 12) : m.start()])]
    if not stated or not _CLAUSE_END.match(text, stated[-1].end()):
        return None

    # A last line that says "Answer: X" concludes the reasoning above it, which may have weighed both.
    last_line = text.rfind("\n") + 1
    label = _LABEL.match(text, last_line)
    if label and text[label.end() :].rstrip(".! ") in answers:
        rivals = [
            m for m in stated if m.start() == 0 or _LABEL.search(text[max(0, m.start() - 20) : m.start()])
        ]
        return _only({answers[m[0]] for m in [*rivals, stated[-1]]})

    given = _only({answers[mention[0]] for mention in mentions})
    return None if given is None or _in_doubt(spec, given, text, stated[-1]) else given


def _only(answers: set[str]) -> str | None:
    return answers.pop() if len(answers) == 1 else None


def _unwrapped(reply: str) -> str:
    """`{"answer": true}` as `true`, followed by whatever else the object says."""
    with suppress(ValueError):
        value = decode(reply.strip("`").removeprefix("json"))
        if isinstance(value, dict) and any(key in value for key in _KEYS):
            ordered = sorted(value, key=lambda key: key not in _KEYS)
            said = [as_text(value[k]) for k in ordered if k in _KEYS or isinstance(value[k], str)]
            # As in `"tests_failed": 3`, where the key names the problem.
            counted = [key for key, each in value.items() if each and not isinstance(each, str)]
            return "\n".join([*said, *(key for key in counted if _TROUBLE.search(_plain(key)))])
    return reply


def _in_doubt(spec: ExitEvaluation, answer: str, text: str, mention: re.Match[str]) -> bool:
    before, after = text[: mention.start()], text[mention.end() :]
    lead, tail = _SENTENCE_END.split(before)[-1], _SENTENCE_END.split(after, maxsplit=1)[0]
    if _NEGATION.search(lead.rpartition(",")[2]) or _HEDGE.search(f"{lead} {tail}"):
        return True
    if outcome(spec, answer) != "success":
        return False
    # The reasons for a failure may say anything. Those for a success must not contradict it.
    rest = _NO_TROUBLE.sub("", f"{before}\n{after}")
    short = any(int(some) < int(every) for some, every in _SHARE.findall(rest))
    taken_back = short or _NEGATION.search(rest) or _TROUBLE.search(rest)
    return bool(_HEDGE.search(rest) or (answer != "false" and taken_back))


def judged(spec: ExitEvaluation, reply: str) -> Verdict:
    answer, said = read_answer(spec, reply), line(without_reasoning(reply), 1000)
    if (found := outcome(spec, answer)) is None:
        problem = f"'{answer}' is not mapped" if answer else f"was unclear ({said or 'empty'})"
        return by_default(spec, f"The evaluation's answer {problem}.")
    reasons = [] if found == "success" else [f"The evaluation answered: {said}"]
    return Verdict(gate="exitEvaluation", passed=found == "success", reasons=reasons)


def by_default(spec: ExitEvaluation, why: str) -> Verdict:
    reason = f"{why} The default outcome applies: {spec.default_outcome}."
    return Verdict(gate="exitEvaluation", passed=spec.default_outcome == "success", reasons=[reason])
