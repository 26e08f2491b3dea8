"""What the model is shown beside its results, and when repeating itself ends an attempt."""

import base64
import json

import pytest

from mailcrew.coders.builtin.coder import STOP_AT_SAME_RESULT, BuiltinCoder
from mailcrew.llm import images
from mailcrew.llm.providers.anthropic import AnthropicLLM
from mailcrew.llm.providers.json_mode import JsonMode
from mailcrew.llm.providers.openai import OpenAILLM
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.config.models import Endpoint
from tests.coders.test_builtin import DONE, rig
from tests.support.coding import call

__all__ = ["rig"]

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"


def write(rig, files):
    for name, content in files.items():
        (rig.project / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.project / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "cycle", [[{"shell": "echo same"}], [call("search", pattern="x"), call("read_file", path=".")]]
)
def test_calls_that_keep_giving_the_same_result_end_the_attempt(rig, cycle):
    rig = rig(*cycle * 30)
    finish = rig.work()
    assert finish.status == "failed" and "gave the same result" in finish.summary
    assert len(rig.llm.requests) <= (STOP_AT_SAME_RESULT + 1) * len(cycle)
    assert "put a sleep in the command" in rig.seen("tool")[-1]


@pytest.mark.parametrize(
    "cycle",
    [
        [{"shell": "sleep 0; echo pending"}],
        [call("read_file", path="."), {"shell": "sleep 0"}],
        [call("read_file", path="."), {"shell": "echo . >> tries; wc -l tries"}],
    ],
)
def test_the_same_result_after_a_wait_or_other_progress_is_left_alone(rig, cycle):
    assert rig(*cycle * (STOP_AT_SAME_RESULT + 1), DONE).work().status == "done"


def test_the_nearest_instructions_are_shown_once_even_across_a_restart(rig):
    reads = [call("read_file", path=path) for path in ("web/ui/a.js", "web/ui/b.js", "db/a.sql")]
    rig = rig(*reads, DONE, reads[0], DONE)
    rules = {"CLAUDE.md": "Top rule.", "web/AGENTS.md": "Web rule.", "db/CLAUDE.md": "Db rule."}
    write(rig, rules | {"web/CLAUDE.md": "Second choice.", "other/AGENTS.md": "Far rule."})
    write(rig, {"web/ui/a.js": "a", "web/ui/b.js": "b", "db/a.sql": "c"})
    rig.work()
    rig.restart()
    rig.work(item=2)
    seen = "\n".join(rig.seen())
    assert [seen.count(rule) for rule in (*rules.values(), "Second choice.", "Far rule.")] == [1, 1, 1, 0, 0]


def test_the_owner_and_the_model_hear_of_instructions_that_are_cut(rig):
    rig, warnings = rig(DONE), []
    write(rig, {"AGENTS.md": "Keep it short.\n" * 3000})
    rig.work(warn=lambda event, text: warnings.append(text))
    assert len(warnings) == 1 and "32,000 of the 44,999 characters of AGENTS.md" in warnings[0]
    assert "Read the rest in AGENTS.md" in rig.seen("system")[0]


def served(rig, client, path="", **fields):
    """The bodies that a real client sends for one item."""
    with ScriptedServer(rig.reply) as server:
        llm = client(Endpoint(base_url=server.url + path, model="scripted"))
        finish = BuiltinCoder(llm, rig.config.llm).work(rig.brief(**fields), rig.project, rig.stop)
        llm.close()
        assert finish.status == "done"
        return [json.dumps(seen.body) for seen in server.requests]


@pytest.mark.parametrize(
    ("client", "path", "form"),
    [
        (OpenAILLM, "", '"image_url": {{"url": "data:image/gif;base64,{}"'),
        (OpenAILLM, "/responses", '"input_image", "image_url": "data:image/gif;base64,{}"'),
        (AnthropicLLM, "", '"media_type": "image/gif", "data": "{}"'),
    ],
)
def test_images_reach_each_provider_and_stay_out_of_the_transcript(rig, client, path, form):
    rig = rig(call("read_file", path="shot.dat") | {"shell": "rm shot.dat"}, DONE)
    write(rig, {"shot.dat": GIF, "attached.gif": GIF + b"2", "notes.txt": "Words."})
    first, second = served(
        rig, client, path, readable=[rig.project / "attached.gif", rig.project / "notes.txt"]
    )
    read, attached = (base64.b64encode(data).decode() for data in (GIF, GIF + b"2"))
    assert form.format(attached) in first and form.format(read) in second
    assert read not in rig.transcript.path.read_text()


def test_a_model_that_takes_no_images_is_told_so(rig):
    rig = rig(call("read_file", path="a.gif"), DONE)
    write(rig, {"a.gif": GIF})
    answers = iter([None, {"status": 400, "text": "This model does not support image input."}])
    reply = rig.reply
    rig.reply = lambda request: next(answers, None) or reply(request)
    *_, last = served(rig, OpenAILLM)
    assert "You cannot see the image a.gif" in last and "base64" not in last


def test_a_request_holds_the_latest_images_and_none_that_is_too_large(rig):
    names = [f"{number}.gif" for number in range(images.MAX_IN_REQUEST + 1)]
    rig = rig(*(call("read_file", path=name) for name in (*names, "huge.gif")), DONE)
    write(rig, {name: GIF + name.encode() for name in names} | {"huge.gif": GIF + bytes(images.MAX_BYTES)})
    last = served(rig, OpenAILLM)[-1]
    assert last.count("data:image/gif") == images.MAX_IN_REQUEST
    assert "You cannot see the image 0.gif" in last and "Read a smaller copy" in last


def test_an_image_reaches_a_model_that_answers_in_json(rig):
    done = {"tool": "finish", "arguments": {"status": "done", "summary": "Saw it."}}
    rig = rig(json.dumps({"tool": "read_file", "arguments": {"path": "a.gif"}}), json.dumps(done))
    write(rig, {"a.gif": GIF})
    assert "data:image/gif" in served(rig, lambda endpoint: JsonMode(OpenAILLM(endpoint)))[-1]
