"""Random workflows, with random things happening in them."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.records.steps import Deferred, Errored, Interrupted
from mailcrew.records.work import Output
from mailcrew.workflow.transition import most_visits
from tests.support.simulation import Team, ended, judged

COMMANDS = st.lists(
    st.fixed_dictionaries({"command": st.just("x"), "failOnError": st.booleans()}), max_size=2
)


@st.composite
def workflows(draw):
    working = [f"S{number}" for number in range(draw(st.integers(1, 4)))]
    terminals = ["DONE", *draw(st.sets(st.sampled_from(["ESCALATED", "FAILED", "SHIPPED"])).map(sorted))]
    target = st.none() | st.sampled_from(working + terminals)
    state = st.fixed_dictionaries(
        {
            "role": st.sampled_from(["developer", "developer", "qa", "qa", "nobody"]),
            "prompt": st.sampled_from(["", "Work."]),
            "transitions": st.fixed_dictionaries({"onSuccess": target, "onFailure": target}),
            "onEntryCommands": COMMANDS,
            "onExitCommands": COMMANDS,
        },
        optional={
            "maxRetries": st.integers(0, 3),
            "maxCycleVisits": st.integers(1, 3),
            "exitEvaluation": st.just({"prompt": "Well?", "mapping": {"true": "success"}}),
            "completionGates": st.just({"placeholder": True}),
            "score": st.sampled_from(["fail", "retry"]).map(
                lambda on: {"scorers": [{"type": "contains", "value": "x"}], "onBlock": on}
            ),
            "reflexion": st.booleans(),
        },
    )
    states = {name: draw(state) for name in working} | {name: {"role": "manager"} for name in terminals}
    states["S0"]["role"] = "developer"
    return {"id": "random", "initialState": "S0", "terminalStates": terminals, "states": states}


def troubled(seed, rate, disturbed=False):
    """With `disturbed`, the same things happen, but with crashes, stops and outages in between."""
    outcomes, noise, crashed = random.Random(seed), random.Random(seed + 1), []

    def world(run, step):
        if disturbed and len(crashed) < 2 and noise.random() < 0.3:
            crashed.append(step)
            return noise.choice(["crash", Interrupted("shutdown"), Deferred("outage", "Away.")])
        crashed.clear()
        if outcomes.random() >= rate:
            return None
        return outcomes.choice(
            {
                "command": [Output(exit_code=1), Output(exit_code=0, timed_out=True), Errored("Refused.")],
                "work": [ended("failed"), Errored("Garbage.")],
                "gates": [judged("placeholder", False, str(outcomes.random()))],
                "evaluate": [judged("exitEvaluation", False)],
                "score": [judged("score", False, score=0.0)],
            }.get(step.kind, [Errored("Broken.")])
        )

    return world


SEEDS, RATES = st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.3, 1])


@settings(max_examples=120)
@given(workflows(), SEEDS, RATES)
def test_every_task_ends_once_within_its_visits_and_is_done_only_by_the_workflows_route(workflow, seed, rate):
    team = Team(workflow, troubled(seed, rate), item_retries=1)
    last = team.send()

    assert [run.outcome for run in team.runs[:-1]] == [None] * (len(team.runs) - 1)
    assert team.standings() == team.standings("ann") == [last.outcome]
    for name, state in team.workflow.states.items():
        assert team.path[:-1].count(name) <= most_visits(state)
    for run in team.runs:
        routes = team.workflow.states[run.state].transitions
        allowed = {routes.on_failure, run.state} if run.failure else {routes.on_success or run.state}
        assert run.next_state in allowed | {"ESCALATED", "FAILED"}
        if run.failure is None:
            assert all(item.status == "done" for item in run.items)
            assert all(verdict.passed for verdict in {v.gate: v for v in run.verdicts}.values())
    if last.outcome == "done":
        assert last.failure is None
        assert last.next_state == team.workflow.states[last.state].transitions.on_success
        assert last.next_state in ("DONE", "SHIPPED")


@settings(max_examples=60)
@given(workflows(), SEEDS, RATES)
def test_crashes_stops_and_outages_change_neither_the_path_nor_the_outcome(workflow, seed, rate):
    calm, rough = (
        Team(workflow, troubled(seed, rate, disturbed), item_retries=1) for disturbed in (False, True)
    )

    assert rough.send().outcome == calm.send().outcome
    assert rough.path == calm.path
    assert rough.standings() == calm.standings()
    assert [len(run.commands) for run in rough.runs] == [len(run.commands) for run in calm.runs]
