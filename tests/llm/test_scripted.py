"""The scripted model picks its answers from the request."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mailcrew.llm.scripted.script import NOTHING_DONE, ScriptedLLM
from mailcrew.llm.scripted.wire import read_request
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import ToolSpec, Turn
from mailcrew.records.errors import MailcrewError, ModelTimeout
from tests.support.helpers import ROOT, until
from tests.support.models import GO, answered, ask, in_order, opened

SAID = Turn(role="assistant", text="Said.")
MORE = Turn(role="user", text="More.")


def test_without_a_script_it_plans_one_item_and_says_that_it_did_nothing():
    with opened({"provider": "scripted"}) as llm:
        assert len(json.loads(ask(llm, purpose="plan").turn.text)["items"]) == 1
        assert ask(llm).turn.calls[0].arguments == {"status": "done", "summary": NOTHING_DONE}
        assert ask(llm, purpose="evaluate").turn.text == "true"


@pytest.mark.parametrize(
    ("condition", "turns", "text"),
    [
        ({}, [GO], "one"),
        ({}, [GO, SAID], "two"),
        ({}, [GO, SAID, SAID], "two"),
        ({}, [GO, SAID, MORE], "one"),
        ({"when": "Go"}, [GO, SAID, MORE], "other"),
        ({"since": "Go"}, [GO, SAID, MORE], "two"),
        ({"since": "Go"}, [MORE], "other"),
        ({"anywhere": "Said"}, [GO, SAID, MORE], "one"),
        ({"result": "red"}, [GO, SAID, Turn(role="tool", text="red")], "two"),
        ({"result": "red"}, [GO, Turn(role="tool", text="red"), SAID], "other"),
        ({"purpose": "plan"}, [GO], "other"),
        ({"model": "big"}, [GO], "other"),
    ],
)
def test_the_same_request_gets_the_same_answer(condition, turns, text):
    llm = ScriptedLLM([{**condition, "replies": ["one", "two"]}, {"replies": ["other"]}])
    assert [ask(llm, *turns).turn.text for _ in range(2)] == [text, text]


def test_a_function_is_a_script():
    llm = ScriptedLLM(lambda request: "false" if request.purpose == "judge" else None)
    assert [ask(llm, purpose=purpose).turn.text for purpose in ("judge", "evaluate")] == ["false", "true"]


def test_another_agents_loop_gets_its_own_tool_names_and_an_end():
    llm, tools = ScriptedLLM(), [ToolSpec(name="mailcrew_finish", description="", parameters={})]
    reply = ask(llm, tools=tools)
    assert reply.turn.calls[0].name == "mailcrew_finish"
    assert ask(llm, *answered(reply), tools=tools).turn.calls == []


def test_a_request_without_the_step_header_has_its_purpose_guessed():
    asking = {"messages": [{"role": "user", "content": [{"type": "text", "text": 'Give {"items": []}'}]}]}
    assert read_request(asking, None).purpose == "plan"
    assert read_request({**asking, "tools": [{"name": "finish"}]}, None).purpose == "work"


def test_a_stall_ends_by_a_file_or_by_the_timeout(tmp_path):
    llm = ScriptedLLM(in_order({"text": "ok", "until": tmp_path / "go"}))
    with pytest.raises(ModelTimeout):
        ask(llm, timeout_ms=1)
    (tmp_path / "go").touch()
    assert ask(llm).turn.text == "ok"


def test_the_server_holds_a_reply_until_it_is_released():
    script = in_order({"text": "ok", "stall": "keepalive"})
    with ScriptedServer(script) as server, opened(server.llm()) as llm, ThreadPoolExecutor() as pool:
        call = pool.submit(ask, llm)
        [seen] = until(lambda: server.requests)
        assert not call.done()
        server.release()
        assert call.result().turn.text == "ok"
    assert (seen.purpose, seen.size) == ("work", int(seen.headers["content-length"]))


def test_the_documented_script_is_served_from_a_shell(tmp_path):
    script = tmp_path / "script.yaml"
    script.write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)[1])
    command = [sys.executable, "-m", "mailcrew.llm.scripted_server", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with opened({"baseUrl": server.stdout.readline().strip()}) as llm:
                reply = ask(llm, Turn(role="user", text="Write the greeting"))
        finally:
            server.terminate()
    assert reply.turn.calls[0].arguments == {"command": "echo hello > hello.txt"}


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.json", '{"rules": [{"replies": [{"txt": 1}]}]}', "rules.0.replies.0.txt"),
        ("a.json", '{"rules": ', "ends too early"),
        ("a.yaml", "rules: [", "cannot be read"),
        ("a.yaml", "", "rules"),
    ],
)
def test_a_wrong_script_names_the_file_and_the_place(tmp_path, name, content, problem):
    (tmp_path / name).write_text(content)
    with pytest.raises(MailcrewError, match=f"(?s){name}.*{problem}"):
        ScriptedLLM(tmp_path / name)
