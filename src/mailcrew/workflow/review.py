"""What a reviewer's answer does to the run. Only an approval is a success."""

from typing import Any

from mailcrew.records.change import Review, ReviewVerdict
from mailcrew.records.steps import Worked
from mailcrew.text import cut, line
from mailcrew.workflow import git_steps
from mailcrew.workflow.draft import Draft

_MOST_WORDS = 3800
_MOST_REVIEWS = 20


def take(draft: Draft, worked: Worked, outputs: dict[str, Any]) -> None:
    run, finish = draft.run, worked.finish
    verdict: ReviewVerdict = "approve" if (finish.status, finish.verdict) == ("done", "approve") else "reject"
    words = cut(finish.summary, _MOST_WORDS)
    if (change := worked.change) and change.commit and change.tree:
        given = Review(
            verdict=verdict,
            commit=change.commit,
            tree=change.tree,
            state=run.state,
            by=run.policy.agent,
            text=words,
        )
        earlier = [each for each in change.reviews if (each.state, each.commit) != (run.state, change.commit)]
        git_steps.adopt(
            draft, change.model_copy(update={"review": given, "earlier_reviews": earlier[-_MOST_REVIEWS:]})
        )
    item = run.pending[0]
    item.attempts, item.begun, item.summary, run.stalled_ms = item.attempts + 1, False, words, 0
    run.outputs |= outputs
    if verdict == "approve":
        item.status = "done"
        draft.note("review_approved", f"Approved: {line(words, 500)}")
    else:
        item.status = "failed"
        draft.fail(f"The review rejected the change: {words}", code="review_rejected")
