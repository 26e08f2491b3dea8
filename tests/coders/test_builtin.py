import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from mailcrew.coders.builtin.coder import STOP_AT_REPEAT, BuiltinCoder
from mailcrew.llm.providers.json_mode import JsonMode
from mailcrew.llm.scripted.script import ScriptedLLM
from mailcrew.records.chat import Entry, ToolCall, ToolSpec, Turn
from mailcrew.records.errors import ContextOverflow, Declined, Stopped, Unavailable
from mailcrew.records.message import Order
from mailcrew.records.stop import Stop
from mailcrew.records.work import Tool
from mailcrew.system import clock, secrets
from tests.support.coding import Desk, call
from tests.support.helpers import until

DONE = {"finish": "Did it."}
OUTAGE = {"status": 503}
TOO_LONG = {"status": 400, "text": "This model's maximum context length is 4096 tokens."}


class Rig(Desk):
    """Plays the scripted replies in order, repeating the last, and checks each history that it is sent."""

    def __init__(self, folder, replies, summary="The scripted notes.", **llm):
        super().__init__(folder, **llm)
        self.replies, self.summary = list(replies), summary
        self.llm = ScriptedLLM(self.reply)
        self.restart()

    def reply(self, request):
        if request.purpose == "summarize":
            return self.summary
        waiting = []
        for turn in request.turns:
            if turn.role == "tool":
                assert turn.call_id == waiting.pop(0)
            else:
                assert not waiting and (turn.text or turn.calls)
                waiting = [each.id for each in turn.calls]
        assert not waiting and request.turns[-1].role != "assistant"
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply() if callable(reply) else reply

    def restart(self):
        self.coder, self.stop = BuiltinCoder(self.llm, self.config.llm), Stop()

    def work(self, **fields):
        return self.coder.work(self.brief(**fields), self.project, self.stop)

    def seen(self, role=None):
        return [turn.text for turn in self.llm.requests[-1].turns if role in (None, turn.role)]


@pytest.fixture
def rig(tmp_path):
    return lambda *replies, **options: Rig(tmp_path, replies, **options)


def order(text):
    return Order(id=text, action="tell", text=text, by="box_manager", at=clock.now())


def test_an_item_is_done_with_real_tools(rig):
    outputs = {"text": "All good.", "finish": {"summary": "Wrote it.", "outputs": {"file": "a"}}}
    rig = rig(call("write_file", path="a", content="hi"), {"text": "Checking.", "shell": "cat a"}, outputs)
    (rig.project / "AGENTS.md").write_text("Use tabs.")
    finish = rig.work(outputs=["file"], model="big")
    assert (finish.status, finish.summary, finish.outputs) == ("done", "Wrote it.", {"file": "a"})
    assert finish.said == "Checking.\n\nAll good."
    system, task, item, *_, result = rig.seen()
    assert "You are the developer." in system and "Use tabs." in system
    assert task == "<task>\nGreet the world.\n</task>"
    assert item.startswith("<item>\n1. Write it\nWrite hello.txt.\n</item>") and "file" in item
    assert result == "exit 0\nhi"
    assert rig.commands == [("cat a", 0)]
    assert [request.model for request in rig.llm.requests] == ["big"] * 3
    assert len(rig.charges) == 3


def test_each_request_extends_the_last_across_items_attempts_and_restarts(rig):
    rig = rig(*[{"shell": "echo hi"}, DONE] * 5)
    rig.transcript.append(Entry(at=clock.now(), purpose="plan", turn=Turn(role="user", text="Plan it.")))
    for item in (1, 2, 3):
        rig.work(item=item)
        (rig.project / "AGENTS.md").write_text(f"Edition {item}")
    rig.restart()
    rig.work(item=3, attempt=2, last_failure="The tests failed.")
    rig.work(item=4)
    requests = rig.llm.requests
    assert len(requests) == 10
    assert all(after.turns[: len(before.turns)] == before.turns for before, after in pairwise(requests))
    assert "Plan it." not in rig.seen()
    assert sum("The tests failed." in text for text in rig.seen()) == 1
    schemas = json.dumps([tool.model_dump() for tool in requests[0].tools], separators=(",", ":"))
    assert len(schemas) + len(requests[0].turns[0].text) < 2300


def test_the_transcript_is_not_read_again_while_the_run_is_in_memory(rig):
    rig = rig(DONE)
    rig.work()
    rig.transcript.path.unlink()
    rig.work(item=2)
    assert sum("<item>" in text for text in rig.seen()) == 2


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("It is all done.", "without calling finish"),
        ("", "without calling finish"),
        ({"shell": "touch made", "finish": "Did it.", "ending": "cut_off"}, "cut off"),
    ],
)
def test_a_reply_that_does_nothing_gets_one_reminder_and_then_fails(rig, reply, reason):
    rig = rig(reply)
    finish = rig.work()
    assert finish.status == "failed" and reason in finish.summary
    assert len(rig.llm.requests) == 2
    assert not (rig.project / "made").exists()
    rig.replies = [DONE]
    assert rig.work(attempt=2).status == "done"


def test_a_refused_reply_is_not_run_and_a_retry_starts_a_new_conversation(rig):
    rig = rig({"shell": "echo earlier"}, {"shell": "touch made", "finish": "Did it.", "ending": "refused"})
    with pytest.raises(Declined):
        rig.work()
    assert len(rig.llm.requests) == 2 and not (rig.project / "made").exists()
    rig.restart()
    rig.replies = [DONE]
    assert rig.work().status == "done"
    assert rig.llm.requests[-1].turns == rig.llm.requests[0].turns


def test_a_reminder_that_works_is_forgotten(rig):
    assert rig("Thinking.", {"shell": "true"}, "Thinking.", DONE).work().status == "done"


@pytest.mark.parametrize(
    "reply",
    [
        {"shell": "false", "finish": "Unseen."},
        call("read_file", path="gone") | {"finish": "Unseen."},
        {"calls": [{"name": "shell", "arguments": "not json"}], "finish": "Unseen."},
        call("finish", status="done", summary="Unseen.") | {"shell": "false"},
        call("finish", status="probably", summary="Unseen."),
    ],
)
def test_done_does_not_stand_beside_a_failure_that_the_model_has_not_seen(rig, reply):
    rig = rig(reply, {"shell": "false", "finish": {"status": "blocked", "summary": "Seen."}})
    finish = rig.work()
    assert (finish.status, finish.summary) == ("blocked", "Seen.")
    assert all(text.startswith(("Error", "exit 1")) for text in rig.seen("tool"))


def test_done_stands_beside_a_success(rig):
    rig = rig({"shell": "echo Error", "finish": "Did it."})
    assert rig.work().status == "done"
    assert len(rig.llm.requests) == 1


def test_our_secrets_are_kept_from_the_model_and_the_projects_text_is_not_changed(rig):
    secrets.remember("made-up-key-0123456789")
    rig = rig(call("read_file", path=".env"), DONE)
    (rig.project / ".env").write_text("KEY=made-up-key-0123456789\nDB=postgres://app:dev@db/app")
    rig.work()
    assert rig.seen()[-1].endswith("KEY=***\nDB=postgres://app:dev@db/app")


def test_lent_tools_work_and_restricted_ones_are_neither_offered_nor_run(rig):
    sent = []
    tools = [
        Tool(ToolSpec(name=name, description="", parameters={}), lambda given: sent.append(given) or "Sent.")
        for name in ("send_message", "escalate_issue")
    ]
    rig = rig(call("send_message", to="qa"), call("escalate_issue"), {"shell": "ls"}, call("dance"), DONE)
    rig.work(tools=tools, restricted_tools=["reporting", "run_in_terminal", "file_ops"])
    assert [tool.name for tool in rig.llm.requests[0].tools] == ["search", "finish", "send_message"]
    results = rig.seen("tool")
    assert results[0] == "Sent." and "restricted" in results[1] and "restricted" in results[2]
    assert "no tool dance" in results[3]
    assert (sent, rig.commands) == ([{"to": "qa"}], [])


def test_the_turn_cap_holds_across_waits_and_restarts_without_a_pile_of_notes(rig):
    rig = rig({"shell": "true"}, OUTAGE, OUTAGE, OUTAGE, OUTAGE, {"shell": "true"}, maxTurns=3)
    for restart in (False, False, True, True):
        with pytest.raises(Unavailable):
            rig.work(resumed=bool(rig.llm.requests))
        if restart:
            rig.restart()
        elif len(rig.llm.requests) > 2:
            assert rig.llm.requests[-1].turns == rig.llm.requests[-2].turns
    finish = rig.work(resumed=True)
    assert finish.status == "failed" and "llm.maxTurns" in finish.summary
    assert len(rig.commands) == 3
    assert sum("was interrupted" in text for text in rig.seen()) == 1
    assert "one turn left" in rig.seen()[-1]


def test_an_identical_failure_is_warned_of_and_then_stopped(rig):
    rig = rig(*[{"shell": "cat gone"}, call("search", pattern="x")] * 20)
    finish = rig.work()
    assert finish.status == "failed" and "cat gone" in finish.summary
    assert len(rig.commands) == STOP_AT_REPEAT
    assert any("Change your approach" in text for text in rig.seen("tool"))


def test_the_call_that_repeats_is_the_one_that_is_named(rig):
    finish = rig(call("read_file", path="gone") | {"finish": "Unseen."}).work()
    assert finish.status == "failed" and "read_file gone" in finish.summary


@pytest.mark.parametrize(
    "cycle",
    [
        [{"shell": "sleep 0; test -f ready"}],
        [{"shell": "test -f ready"}, {"shell": "sleep 0"}],
        [{"shell": "echo . >> tries; wc -l tries; false"}],
        [{"shell": "echo pending"}],
    ],
)
def test_honest_polling_is_left_alone(rig, cycle):
    assert rig(*cycle * (STOP_AT_REPEAT + 1), DONE).work().status == "done"


def test_a_stop_in_a_command_leaves_a_history_that_says_so(rig):
    rig = rig({"shell": "touch started; sleep 600", "finish": "Unseen."}, DONE)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(rig.work)
        until((rig.project / "started").exists)
        saved = rig.transcript.entries()
        rig.stop.set("shutdown")
        assert isinstance(working.exception(), Stopped)
    assert saved[-1].turn.calls[0].name == "shell"
    rig.restart()
    assert rig.work(resumed=True).summary == "Did it."
    assert all("may or may not have taken effect" in text for text in rig.seen("tool"))
    assert "was interrupted" in rig.seen("user")[-1]


def test_work_continues_from_a_transcript_that_ends_at_or_lacks_any_line(rig):
    rig = rig(call("search", pattern="x") | {"shell": "true"}, "Hm.", DONE)
    first = rig.work()
    lines = rig.transcript.path.read_bytes().splitlines(keepends=True)
    for at in range(len(lines)):
        for kept in ([*lines[:at], lines[at][:20]], lines[:at] + lines[at + 1 :]):
            rig.transcript.path.write_bytes(b"".join(kept))
            rig.restart()
            assert rig.work(resumed=True).summary == first.summary
            assert rig.work(item=2).status == "done"
            assert rig.llm.requests[-1].turns[0].role == "system"
            assert rig.seen()[1].startswith("<task>")


@pytest.mark.parametrize("reply", [{"text": "So.", "finish": {"summary": "A", "outputs": {"a": [1]}}}, "No."])
def test_a_recorded_finish_is_returned_again_without_a_model_call(rig, reply):
    rig = rig(reply)
    first = rig.work()
    asked = len(rig.llm.requests)
    rig.restart()
    assert rig.work(resumed=True) == first
    assert len(rig.llm.requests) == asked
    rig.work(content="A person edited the item.")
    assert len(rig.llm.requests) > asked


def test_each_order_reaches_the_model_once_and_before_a_finish_stands(rig):
    orders = [order("Use French.")]
    rig = rig(lambda: orders.append(order("Add a dot.")) or {"finish": "Too soon."}, DONE)
    assert rig.work(told=lambda: orders).summary == "Did it."
    assert "Add a dot." in rig.seen()[-1]
    rig.restart()
    orders.append(order("And a comma."))
    rig.work(told=lambda: orders, resumed=True)
    assert "And a comma." in rig.seen()[-1]
    rig.work(told=lambda: orders, item=2)
    assert ["\n".join(rig.seen()).count(each.text) for each in orders] == [1, 1, 1]


@pytest.mark.parametrize("summary", ["The scripted notes.", {"raw": "oops"}, ""])
def test_compaction_keeps_the_rules_the_task_the_finished_items_and_orders(rig, summary):
    steps = [{"shell": f"yes step{n} | head -c 1900"} for n in range(16)]
    rig = rig(DONE, *steps, DONE, summary=summary, contextWindow=4000)
    fields = {"told": lambda: [order("Use French.")], "finished": ["1. Write it: Did it."]}
    rig.work(told=fields["told"])
    assert rig.work(item=2, title="Check it", **fields).status == "done"
    assert max(usage.input_tokens for usage in rig.charges) < 4000
    assert rig.llm.requests[-1].turns[:2] == rig.llm.requests[0].turns[:2]
    kept = rig.seen()[2]
    assert all(
        part in kept for part in ("1. Write it: Did it.", "<item>\n2. Check it", "Use French.", "step")
    )
    assert kept.count("<item>") == 1
    assert ("The scripted notes." in kept) == (summary == "The scripted notes.")
    before = rig.llm.requests[-1].turns
    rig.restart()
    rig.work(item=3, **fields)
    assert rig.llm.requests[-1].turns[: len(before)] == before


def test_an_overflow_is_compacted_away_without_a_model(rig):
    rig = rig(*[{"shell": "yes | head -c 9000"}] * 3, TOO_LONG, DONE)
    assert rig.work().status == "done"
    assert len(rig.seen()) == 3
    assert {request.purpose for request in rig.llm.requests} == {"work"}


def test_a_task_that_cannot_fit_is_an_error_after_few_tries(rig):
    rig = rig({"shell": "yes | head -c 9000"}, TOO_LONG)
    with pytest.raises(ContextOverflow):
        rig.work()
    assert len(rig.llm.requests) <= 5


def test_a_window_that_the_task_alone_fills_is_not_compacted_at_each_turn(rig):
    rig = rig(*[{"shell": "true"}] * 5, DONE, contextWindow=2000)
    rig.work(task="word " * 2000)
    assert len(rig.llm.requests) == 6


def test_what_a_kill_inside_a_write_left_in_the_project_is_removed(rig, tmp_path):
    rig = rig({"finish": "Went on."})
    paths = [str(rig.project / "src" / "a"), str(tmp_path / "outside" / "a"), "nul\0", 7]
    calls = [
        ToolCall(id=str(at), name="write_file", arguments={"path": path}) for at, path in enumerate(paths)
    ]
    rig.transcript.append(Entry(at=clock.now(), purpose="work", turn=Turn(role="assistant", calls=calls)))
    ours, others = (folder / ".0123456789ab.tmp" for folder in (rig.project / "src", tmp_path / "outside"))
    for leftover in (ours, others):
        leftover.parent.mkdir()
        leftover.touch()
    assert rig.work(resumed=True).status == "done"
    assert (ours.exists(), others.exists()) == (False, True)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (None, "approve"),
        (DONE, "approve"),
        (call("finish", status="done", summary="Fine."), "approve"),
        ({"finish": {"summary": "No.", "verdict": "reject"}}, "reject"),
        ({"finish": {"summary": "No.", "status": "failed"}}, None),
    ],
)
@pytest.mark.parametrize("mode", [lambda llm: llm, JsonMode], ids=["native", "json"])
def test_the_scripted_model_approves_unless_its_script_says_otherwise(tmp_path, mode, reply, verdict):
    desk = Desk(tmp_path)
    coder = BuiltinCoder(mode(ScriptedLLM(lambda request: reply)), desk.config.llm)
    assert coder.work(desk.brief(review=True), desk.project, desk.stop).verdict == verdict


def test_a_commit_message_is_asked_for_and_taken_in_json_tool_mode(tmp_path):
    arguments = {"status": "done", "summary": "Did it.", "commitMessage": " fix: greet\n"}
    desk, llm = Desk(tmp_path), ScriptedLLM(lambda _: json.dumps({"tool": "finish", "arguments": arguments}))
    coder = BuiltinCoder(JsonMode(llm), desk.config.llm)
    assert coder.work(desk.brief(commits=True), desk.project, desk.stop).commit_message == "fix: greet"
    assert "commitMessage" in json.dumps(llm.requests[0].answer_schema)
    assert "Give finish a commitMessage" in llm.requests[0].turns[-1].text
