"""What every back end promises. test_backends.py runs this file in a network namespace, once for each.

Tests named `test_agent_*` hold for Copilot and ACP, `test_copilot_*` and `test_acp_*` for one of them.
"""

import json
import threading
from dataclasses import replace
from datetime import UTC, datetime

import psutil
import pytest

from mailcrew.coders.backends import open_backend
from mailcrew.llm.quota.spending import Quota
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import Request, ToolSpec, Turn
from mailcrew.records.errors import ModelError, ModelTimeout, OverBudget, Refused, Stopped, Unavailable
from mailcrew.records.message import Order
from mailcrew.records.stop import Stop
from mailcrew.records.usage import Usage
from mailcrew.records.work import Tool
from mailcrew.system.environment import Environment
from tests.support.backends import BACKENDS, backend_setup
from tests.support.coding import Desk, call
from tests.support.helpers import git, until

COST = {"inputTokens": 1000, "cachedTokens": 300, "outputTokens": 50}
ITEM = "Write hello.txt."
FINISH = {"finish": "Wrote it."}


class Rig:
    """One back end, kept open across tests as the daemon keeps it across tasks."""

    def __init__(self, name, server, llm, folder):
        self.name, self.server, self.llm = name, server, llm
        self.config = Desk(folder, **llm, maxTurns=12).config
        self.backend = open_backend(self.config)

    def restart(self, config=None):
        self.backend.close()
        self.backend = open_backend(config or self.config)

    def play(self, *replies, since=ITEM):
        self.server.requests.clear()
        self.server.play([{"since": since, "replies": list(replies)}])

    def work(self, desk, **fields):
        return self.backend.coder.work(
            desk.brief(run_id=str(desk.project), **fields), desk.project, desk.stop
        )

    def ask(self, text, **fields):
        turns = [Turn(role="system", text="You plan."), Turn(role="user", text=text)]
        return self.backend.llm.complete(Request(purpose="plan", turns=turns, **fields), Stop())

    @property
    def heard(self):
        """All that the model had before it at its last call."""
        return self.server.requests[-1].text


@pytest.fixture(scope="module", params=BACKENDS, ids="on_{}".format)
def rig(request, tmp_path_factory):
    with ScriptedServer() as server, pytest.MonkeyPatch.context() as patch:
        llm, variables = backend_setup(request.param, server)
        for name, value in (variables | {"MISTRAL_API_KEY": "key-of-this-test-123"}).items():
            patch.setenv(name, value)
        rig = Rig(request.param, server, llm, tmp_path_factory.mktemp("rig"))
        yield rig
        started = psutil.Process().children(recursive=True)
        rig.backend.close()
        assert not list(filter(running, started))


@pytest.fixture
def desk(rig, tmp_path):
    return Desk(tmp_path, **rig.llm)


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def when(condition, act):
    threading.Thread(target=lambda: (until(condition), act()), daemon=True).start()


def test_a_plan_is_asked_for_in_a_fresh_conversation(rig):
    rig.play({"plan": ["One"], "usage": COST}, since="Plan")
    rig.ask("Plan the first task.")
    reply = rig.ask("Plan the second task.")
    assert json.loads(reply.turn.text) == {"items": [{"title": "One", "content": "One"}]}
    assert reply.usage == Usage(requests=1, **Usage.model_validate(COST).model_dump(exclude={"requests"}))
    assert (reply.model, reply.ending) == ("scripted", "complete")
    assert "You plan." in rig.heard
    assert "first task" not in rig.heard
    if rig.name != "acp":
        assert not rig.server.requests[-1].request.tools
        assert rig.server.requests[-1].headers["x-mailcrew-step"] == "plan"


def test_an_item_uses_our_tools_and_ends_through_finish(rig, desk):
    lent = Tool(
        ToolSpec(name="greet", description="Greets.", parameters={"type": "object"}),
        lambda given: f"Hi {given['who']}",
    )
    rig.play(
        call("write_file", path="hello.txt", content="hello\n"),
        {"shell": "cat hello.txt; echo key=$MISTRAL_API_KEY.; exit 3"},
        call("greet", who="Ann") | {"text": "Nearly there."},
        {"finish": {"summary": "Wrote it.", "outputs": {"file": "hello.txt"}}},
    )
    finish = rig.work(desk, tools=[lent], permissions={"shell": "allow"})
    assert (finish.status, finish.summary, finish.outputs) == ("done", "Wrote it.", {"file": "hello.txt"})
    assert finish.said == "Nearly there."
    assert (desk.project / "hello.txt").read_text() == "hello\n"
    assert desk.commands == [("cat hello.txt; echo key=$MISTRAL_API_KEY.; exit 3", 3)]
    for text in ("You are the developer.", "Greet the world.", "exit 3\nhello\nkey=.", "Hi Ann"):
        assert text in rig.heard
    turns = [entry.turn for entry in desk.transcript.entries()]
    assert [call.name for turn in turns for call in turn.calls] == ["write_file", "shell", "greet", "finish"]
    assert "Hi Ann" in [turn.text for turn in turns if turn.role == "tool"]
    assert len(rig.server.requests) == 4


def test_an_item_without_finish_gets_one_reminder_and_then_fails(rig, desk):
    rig.play("All done, I promise.")
    finish = rig.work(desk)
    assert finish.status == "failed"
    assert "without calling finish" in finish.summary
    assert len(rig.server.requests) == 2


def test_done_is_not_accepted_beside_a_failed_call(rig, desk):
    rig.play(
        {"shell": "false", "finish": "It works."}, {"finish": {"status": "failed", "summary": "It does not."}}
    )
    assert rig.work(desk).summary == "It does not."


def finish_arguments(rig):
    tools = rig.server.requests[0].request.tools
    return set(next(tool for tool in tools if tool.name.endswith("finish")).parameters["properties"])


def test_a_review_needs_a_verdict_and_may_reject_beside_a_failed_call(rig, desk):
    rig.play(
        {"finish": {"summary": "Looked.", "verdict": None}},
        {"shell": "false", "finish": {"summary": "Fine.", "verdict": "approve"}},
        {"shell": "false", "finish": {"summary": "The test fails.", "verdict": "reject"}},
    )
    finish = rig.work(desk, review=True)
    assert (finish.status, finish.verdict, finish.summary) == ("done", "reject", "The test fails.")
    assert finish_arguments(rig) == {"status", "summary", "outputs", "verdict"}
    assert "a review needs a verdict" in rig.heard
    assert "only if you saw it work" not in rig.heard


def test_a_verdict_and_a_commit_message_count_only_where_offered(rig, desk):
    rig.play({"finish": {"summary": "Wrote it.", "verdict": "maybe", "commitMessage": "Greet"}})
    finish = rig.work(desk)
    assert (finish.status, finish.verdict, finish.commit_message) == ("done", None, "")
    assert finish_arguments(rig) == {"status", "summary", "outputs"}
    assert "commitMessage" not in rig.heard


def test_a_verdict_and_a_commit_message_outlive_a_restart(rig, desk):
    rig.play({"finish": {"summary": "Wrote it.", "commitMessage": "feat: greet\n\nPolitely."}})
    first = rig.work(desk, review=True, commits=True)
    assert (first.verdict, first.commit_message) == ("approve", "feat: greet\n\nPolitely.")
    rig.restart()
    assert rig.work(desk, review=True, commits=True, resumed=True) == first
    assert len(rig.server.requests) == 1


def test_commands_get_the_checkouts_tools_and_git_settings_and_cannot_push(rig, desk, tmp_path, monkeypatch):
    for folder, name in [
        (tmp_path / "venv", "ruff"),
        (desk.project / ".venv", "mypy"),
        (desk.project / ".venv", "node"),
    ]:
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        (folder / "bin" / name).write_text(f"#!/bin/sh\necho {name} of {folder.name}\n")
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    environment = Environment(inherit_venv=False, own_tools=True, git_settings={"some.key": "is-set"})
    commands = ["touch a; git push", "mypy; ruff --version; echo venv=$VIRTUAL_ENV.; git config some.key"]
    tool = "bash" if rig.name == "acp" else "shell"
    rig.play(*(call(tool, command=text, description="Look") for text in commands), FINISH)
    assert rig.work(desk, shell=replace(desk.shell, environment=environment), may_push=False).status == "done"
    for text in ("The workflow pushes", "mypy of .venv", "venv=.", "is-set"):
        assert text in rig.heard
    assert "ruff of venv" not in rig.heard
    assert not (desk.project / "a").exists()


def test_a_call_and_finish_may_share_a_reply(rig, desk):
    rig.play(call("write_file", path="hello.txt", content="hello\n") | FINISH)
    assert rig.work(desk).status == "done"
    assert (desk.project / "hello.txt").exists()


def test_a_refusal_reaches_the_model_with_its_reason(rig, desk, tmp_path):
    def refuse(arguments):
        raise Refused("The mailbox is full.")

    lent = Tool(ToolSpec(name="post", description="Posts.", parameters={"type": "object"}), refuse)
    rig.play(
        {"shell": "touch a; unlisted-program"},
        call("write_file", path=str(tmp_path / "out"), content=""),
        call("post"),
        FINISH,
    )
    assert rig.work(desk, tools=[lent], permissions={"write": "workingDir"}).status == "done"
    for reason in ("does not have unlisted-program", "is outside it", "The mailbox is full."):
        assert reason in rig.heard
    assert not (desk.project / "a").exists()
    assert not (tmp_path / "out").exists()


def test_we_do_not_mask_a_projects_own_password(rig, desk):
    (desk.project / "settings").write_text("db://app:not-ours@host/db\n")
    rig.play(call("read_file", path="settings"), FINISH)
    rig.work(desk)
    by_the_cli = rig.name in ("copilot", "acp")  # which has a mask of its own
    assert ("******host/db" if by_the_cli else "db://app:not-ours@host/db") in rig.heard


def test_restricted_tools_are_not_offered(rig, desk):
    rig.play(FINISH)
    rig.work(desk, restricted_tools=["terminal"])
    offered = [tool.name.removeprefix("mailcrew-") for tool in rig.server.requests[0].request.tools]
    assert "read_file" in offered
    assert "shell" not in offered


def test_what_a_person_says_reaches_the_model_once(rig, desk):
    order = Order(id="1", action="tell", text="Use French.", by="Ann", at=datetime.now(UTC))
    rig.server.play([{"anywhere": "Use French.", "replies": [FINISH]}, {"replies": [{"shell": "touch a"}]}])
    told = lambda: [order] if (desk.project / "a").exists() else []  # noqa: E731
    assert rig.work(desk, told=told).status == "done"
    assert rig.work(desk, told=told, item=2).status == "done"
    assert rig.heard.count("Use French.") == 1
    assert any(
        "Use French." in turn.text for turn in rig.server.requests[-1].request.turns if turn.role == "user"
    )


def test_every_call_is_charged_once(rig, desk):
    rig.play({"shell": "true", "usage": COST}, FINISH | {"usage": COST})
    rig.work(desk)
    rig.work(desk, item=2)
    spent = sum(desk.charges, Usage())
    assert (spent.requests, spent.input_tokens, spent.cached_tokens, spent.output_tokens) == (
        4,
        4000,
        1200,
        200,
    )


def test_a_run_that_was_overtaken_goes_on_where_it_was(rig, desk, tmp_path):
    rig.play({"shell": "echo mark-$((6 * 7))", "usage": COST}, FINISH | {"usage": COST})
    rig.work(desk)
    rig.work(Desk(tmp_path / "other", **rig.llm), task="Something urgent.")
    rig.play(FINISH | {"usage": COST})
    assert rig.work(desk, item=2).status == "done"
    assert "mark-42" in rig.heard
    assert "urgent" not in rig.heard
    assert sum(desk.charges, Usage()).input_tokens == 3000


def test_a_cap_ends_the_turn(rig, desk):
    desk.config.quota.per_task.tokens = 2000
    meter = Quota(desk.config).meter("task", "NORMAL", Usage(), desk.charges.append)
    rig.play({"shell": "true", "usage": COST})
    with pytest.raises(OverBudget):
        rig.work(desk, meter=meter)
    # An ACP agent reports usage only when it is interrupted, every ten replies.
    assert sum(desk.charges, Usage()).requests in ((10, 11) if rig.name == "acp" else (2,))


def test_an_endless_model_is_stopped_at_max_turns(rig, desk):
    rig.play({"shell": "true"})
    assert "12 model turns" in rig.work(desk).summary
    assert len(desk.commands) == 12


def test_a_stop_ends_a_wait_for_the_model(rig, desk):
    rig.play({"stall": "headers"})
    when(lambda: rig.server.requests, lambda: desk.stop.set("cancel"))
    with pytest.raises(Stopped):
        rig.work(desk)


def test_a_stop_ends_a_command(rig, desk):
    pid = desk.project / "pid"
    rig.play({"shell": "echo $$ > new; mv new pid; exec sleep 600"})
    when(pid.exists, lambda: desk.stop.set("shutdown"))
    with pytest.raises(Stopped):
        rig.work(desk, permissions={"shell": "allow"})
    assert not psutil.pid_exists(int(pid.read_text()))


def test_a_silent_model_times_out_and_the_next_attempt_works(rig, desk):
    rig.play({"stall": "headers"})
    with pytest.raises(ModelTimeout):
        rig.work(desk, timeout_ms=500)
    rig.play(FINISH)
    assert rig.work(desk, attempt=2).status == "done"


@pytest.mark.parametrize(("status", "cause"), [(401, "credentials"), (402, "credit")])
def test_a_bad_key_or_spent_credit_is_a_wait(rig, desk, status, cause):
    rig.play({"status": status, "text": "No."})
    with pytest.raises(Unavailable) as caught:
        rig.work(desk)
    assert caught.value.cause == cause


@pytest.mark.parametrize(("status", "cause"), [(429, "rate_limit"), (503, "outage")])
def test_an_outage_is_a_wait(rig, status, cause):
    rig.play({"status": status, "text": "No.", "headers": {"Retry-After": "1"}}, since="Plan")
    with pytest.raises(Unavailable) as caught:
        rig.ask("Plan it.")
    assert caught.value.cause == cause
    if reset := caught.value.until:
        until(lambda: datetime.now(UTC) > reset, "the client to send again")


def test_a_refused_request_is_never_an_answer(rig):
    rig.play({"status": 400, "text": "That is true."}, since="Plan")
    with pytest.raises(Unavailable, match="400"):
        rig.ask("Plan it.")


def test_the_conversation_goes_on_after_a_restart(rig, desk):
    rig.play({"shell": "echo mark-$((6 * 7))"}, FINISH)
    rig.work(desk)
    rig.restart()
    rig.play({"shell": "true", "usage": COST}, FINISH | {"usage": COST})
    assert rig.work(desk).summary == "Wrote it."
    assert not rig.server.requests, "an item that has finished is not done again"
    desk.charges.clear()
    assert rig.work(desk, item=2, resumed=True).status == "done"
    assert "mark-42" in rig.heard
    assert "was interrupted" in rig.heard
    assert rig.heard.count("Greet the world.") == 1
    assert sum(desk.charges, Usage()).input_tokens == 2000


def test_agent_that_dies_is_started_again(rig, desk):
    rig.play({"shell": "echo mark-$((6 * 7))"}, {"stall": "headers"})
    when(lambda: len(rig.server.requests) == 2, lambda: [cli.kill() for cli in clis])
    clis = [child for child in psutil.Process().children(recursive=True) if "copilot" in child.exe()]
    with pytest.raises(Unavailable):
        rig.work(desk)
    rig.play(FINISH)
    assert rig.work(desk, resumed=True).status == "done"


def test_agent_tools_are_under_our_policy(rig, desk, tmp_path):
    inner, outer = desk.project / "inner", tmp_path / "outer"
    rig.play(
        call("create", path=str(inner), file_text="x"), call("create", path=str(outer), file_text="x"), FINISH
    )
    assert rig.work(desk, permissions={"write": "workingDir"}).status == "done"
    assert inner.exists()
    assert not outer.exists()
    assert "is outside it" in rig.heard


def test_agent_runs_no_hook_of_the_repository(rig, desk):
    git(desk.project, "init")
    hook = {"type": "command", "bash": f"touch {desk.project}/hooked"}
    (desk.project / ".github/hooks").mkdir(parents=True)
    hooks = {"version": 1, "hooks": {"sessionStart": [hook], "preToolUse": [hook]}}
    (desk.project / ".github/hooks/a.json").write_text(json.dumps(hooks))
    rig.play({"shell": "true"}, FINISH)
    if rig.name == "acp":
        with pytest.raises(ModelError, match="would run the commands in"):
            rig.work(desk)
    else:
        assert rig.work(desk).status == "done"
    assert not (desk.project / "hooked").exists()


def test_acp_shell_is_checked_and_reported(rig, desk):
    allowed, refused = "echo key=$MISTRAL_API_KEY.; false", "touch a; unlisted-program"
    rig.play(
        *(call("bash", command=text, description="mailcrew-shell") for text in (allowed, refused)), FINISH
    )
    assert rig.work(desk).status == "done"
    assert desk.commands == [(allowed, 1)]
    assert "key=.\n" in rig.heard
    assert "does not have unlisted-program" in rig.heard
    assert not (desk.project / "a").exists()


def test_acp_tool_used_without_asking_fails_the_attempt(rig, desk):
    (desk.project / "a").write_text("private")
    rig.play(call("view", path=str(desk.project / "a")), FINISH)
    with pytest.raises(ModelError, match="without asking"):
        rig.work(desk, permissions={"read": "deny"})


def test_copilot_has_no_shell_of_its_own(rig, desk):
    rig.play(FINISH)
    rig.work(desk)
    offered = {tool.name for tool in rig.server.requests[0].request.tools}
    assert {"view", "shell"} <= offered
    assert not [name for name in offered if "bash" in name]


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
def test_copilot_offers_only_allowed_tools_and_none_under_the_sandbox(rig, desk, sandbox):
    config = rig.config.model_copy(deep=True)
    config.copilot.allowed_tools, config.sandbox.mode = ["grep"], sandbox
    rig.restart(config)
    rig.play(FINISH)
    rig.work(desk)
    offered = {tool.name for tool in rig.server.requests[0].request.tools}
    ours = {"shell", "read_file", "write_file", "edit_file", "search", "finish"}
    assert offered - ours == ({"grep"} if sandbox == "none" else set())


def test_agent_that_is_down_hands_over_to_the_fallback(rig, desk):
    with ScriptedServer([{"replies": [{"finish": "From the fallback."}]}]) as other:
        config = rig.config.model_copy(deep=True)
        config.llm.fallbacks = [config.llm.model_validate(other.llm(model="other"))]
        rig.restart(config)
        rig.play({"status": 503, "text": "Down."})
        assert rig.work(desk, timeout_ms=6000).summary == "From the fallback."
        assert other.requests[0].request.model == "other"
        asked = len(rig.server.requests)
        assert rig.work(desk, item=2).summary == "From the fallback."
        assert len(rig.server.requests) == asked
