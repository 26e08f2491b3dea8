"""What a state's work has changed. For a retry, that includes the changes of failed attempts."""

from contextlib import closing
from functools import cache, cached_property
from itertools import takewhile

from mailcrew.records.change import FileChange
from mailcrew.records.errors import Refused
from mailcrew.records.work import Snapshot
from mailcrew.step_job import StepJob
from mailcrew.store.runs import Store


class WorkChanges:
    """The work is a list of (before, after) git trees. Changes between two such spans do not count."""

    def __init__(self, job: StepJob) -> None:
        self._job = job
        self._between = cache(self._compare)

    @cached_property
    def now(self) -> Snapshot:
        return self._job.checkout.snapshot()

    @cached_property
    def changes(self) -> list[FileChange]:
        """The changed files, without those that were changed back."""
        found = [
            change
            for tree in set(self._origins.values())
            for change in self._between(tree, self.now.tree).values()
            if self._origins.get(change.path) == tree
        ]
        return sorted(found, key=lambda change: change.path)

    def committed(self) -> list[str]:
        """The paths that the work has left changed in the latest commit, whatever the folder holds."""
        head, baseline = self.now.head, self._job.run.baseline
        if head is None or baseline is None:
            return []
        ours = set(self._between(baseline.head, head) if baseline.head else ())
        for before, after in self._spans:
            ours |= self._between(before, after).keys() - self._between(after, head).keys()
        return sorted(p for p in ours if p in self._between(self._origins.get(p, baseline.tree), head))

    def added_lines(self, path: str) -> list[str] | None:
        """None for a file that git ignores, whose past is unknown."""
        checkout = self._job.checkout
        if path in self._origins:
            return checkout.added_lines(self._origins[path], self.now.tree, path)
        return None if checkout.ignores(path) else []

    @cached_property
    def _origins(self) -> dict[str, str]:
        """For each path that the work touched, the tree that has it as it was before."""
        origins: dict[str, str] = {}
        left = self._spans[0][0]
        for before, after in self._spans:
            for path in self._between(left, before):
                origins.pop(path, None)
            origins = dict.fromkeys(self._between(before, after), before) | origins
            left = after
        return origins

    @cached_property
    def _spans(self) -> list[tuple[str, str]]:
        run = self._job.run
        if run.baseline is None:
            raise Refused(
                "git could not record the project folder before the work, so its changes are unknown."
            )
        return [*self._of_failed_attempts(), *run.spans, (run.baseline.tree, self.now.tree)]

    def _of_failed_attempts(self) -> list[tuple[str, str]]:
        run = self._job.run
        visits = (hop for hop in reversed(run.task.hops) if hop.from_state == run.state)
        if not (failed := len(list(takewhile(lambda hop: hop.result != "success", visits)))):
            return []
        with closing(Store(self._job.settings.config.workspace)) as store:
            ended = [past for past in store.history.runs(task=run.task.task_id) if past.state == run.state]
            ours = [store.run(past.id) for past in ended[:failed] if past.folder == run.folder]
        return [span for past in reversed(ours) for span in past.spans]

    def _compare(self, before: str, after: str) -> dict[str, FileChange]:
        return {change.path: change for change in self._job.checkout.changes(before, after)}
