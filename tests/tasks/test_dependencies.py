"""The rules of a backlog, over random manifests."""

from hypothesis import given
from hypothesis import strategies as st

from mailcrew.records.manifest import Manifest, ManifestTask
from mailcrew.tasks import dependencies as rules


@st.composite
def manifests(draw):
    tasks = [
        ManifestTask(
            task_id=f"t{number}",
            spec="spec.md",
            depends_on=[f"t{other}" for other in range(number) if draw(st.booleans())],
            block_on_failure=draw(st.booleans()),
        )
        for number in range(draw(st.integers(1, 6)))
    ]
    limit = draw(st.none() | st.integers(1, 3))
    return Manifest(workflow_id="w", tasks=draw(st.permutations(tasks)), wip_limit=limit)


@given(manifests(), st.integers(0, 3), st.randoms())
def test_each_task_goes_out_once_after_its_dependencies_and_mending_failures_ends_it_all(
    manifest, limit, luck
):
    statuses, knocked = rules.settle(manifest, {}, [])
    sent, failed = [], set()
    while not rules.has_ended(manifest, statuses) or failed:
        ready = [task for task in manifest.tasks if statuses[task.task_id] == "ready"]
        for task in ready[: rules.room(manifest, statuses, [], limit)]:
            assert all(statuses[other] == "done" for other in task.depends_on)
            statuses[task.task_id] = "dispatched"
            sent.append(task.task_id)
        out = [name for name, status in statuses.items() if status == "dispatched"]
        assert len(out) <= min(limit or 9, manifest.wip_limit or 9)
        name = luck.choice(out or sorted(failed))
        statuses[name] = "blocked" if out and luck.random() < 0.3 else "done"
        failed = failed | {name} if statuses[name] == "blocked" else failed - {name}
        statuses, knocked = rules.settle(manifest, statuses, knocked)
        assert all(statuses[name] == "blocked" for name in failed)
    assert sorted(sent) == sorted(statuses)
    assert set(statuses.values()) == {"done"}


def test_a_failure_blocks_down_the_line_except_where_a_task_opts_out():
    needs = {"a": [], "b": ["a"], "c": ["b"], "d": ["a"]}
    tasks = [ManifestTask(task_id=n, spec="", depends_on=needs[n], block_on_failure=n != "d") for n in needs]
    statuses, _ = rules.settle(Manifest(workflow_id="w", tasks=tasks), {"a": "cancelled", "old": "done"}, [])
    assert statuses == {"a": "cancelled", "b": "blocked", "c": "blocked", "d": "pending", "old": "done"}
