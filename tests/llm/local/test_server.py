"""The real llama.cpp server, on a model with random weights and once on SmolLM2-135M."""

import json
import subprocess
import sys
from contextlib import closing, suppress

import httpx
import psutil
import pytest

from mailcrew.coders.backends import open_backend
from mailcrew.llm.local import cpus, models
from mailcrew.llm.local.server import Client
from mailcrew.llm.local.small import SmallModel
from mailcrew.llm.providers.choose import open_llm
from mailcrew.llm.providers.json_mode import JsonMode, exactly
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import Request, ToolSpec, Turn
from mailcrew.records.config.models import Endpoint
from mailcrew.records.config.root import Config
from mailcrew.records.errors import ContextOverflow, MailcrewError, Unavailable
from mailcrew.records.stop import Stop
from tests.support import tiny_model
from tests.support.coding import Desk
from tests.support.helpers import TOOLS, missing, until


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    return models.obtain(str(tiny_model.save(tmp_path / "tiny")))


def opened(model, **fields):
    llm = {"provider": "local", "model": str(model), "options": {"threads": 1}, **fields}
    config = Config.model_validate({"agent": {"role": "developer"}, "mailbox": {"repoPath": "."}, "llm": llm})
    return closing(open_llm(config.llm, config))


def asking(text="Hello", **fields):
    return Request(purpose="work", turns=[Turn(role="user", text=text)], **fields)


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_server_is_on_loopback_wants_its_key_and_ends_on_close(tiny):
    with opened(tiny, toolMode="native", contextWindow=512) as llm:
        server = llm.server
        assert server.url.startswith("http://127.0.0.1:")
        assert httpx.post(f"{server.url}/v1/chat/completions", json={}, trust_env=False).status_code == 401
        child = psutil.Process(server.pid)
        assert server.key not in f"{child.cmdline()} {child.environ()}"
        reply = llm.complete(asking(model="other", answer_schema={"enum": ["yes"]}), Stop())
        assert (json.loads(reply.turn.text), reply.model) == ("yes", f"local:{tiny}")
        with pytest.raises(ContextOverflow):
            llm.complete(asking("long " * 200), Stop())
    assert ended(server.pid)


def test_a_server_that_died_is_started_again_and_one_that_cannot_be_is_an_outage(tiny):
    request = asking(answer_schema={"enum": ["yes"]})
    with opened(tiny, toolMode="native") as llm:
        first = llm.server.pid
        psutil.Process(first).kill()
        assert json.loads(llm.complete(request, Stop()).turn.text) == "yes"
        assert llm.server.pid != first
        psutil.Process(llm.server.pid).kill()
        tiny.unlink()
        with pytest.raises(Unavailable, match="could not be loaded"):
            llm.complete(request, Stop())


def test_the_server_ends_when_its_parent_is_killed(tiny):
    script = (
        "import sys; from mailcrew.llm.local.server import Server, Stop\n"
        "server = Server(sys.argv[1], 512, 1, Stop()); print(server.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tiny], stdin=-1, stdout=-1) as parent:
        pid = int(parent.stdout.readline())
        assert not ended(pid)
        parent.kill()
    until(lambda: ended(pid), "the server's end")


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(MailcrewError, match=r"page\.gguf could not be loaded: .*magic"):
        opened(tmp_path / "page.gguf")


@pytest.mark.parametrize("threads", [0, "2", True, 1.5])
def test_a_bad_thread_count_is_refused_before_any_download(threads):
    with pytest.raises(MailcrewError, match=r"llm\.options\.threads"):
        opened("/no/model", options={"threads": threads})


def test_the_tool_mode_follows_the_chat_template_and_the_size(tiny, tmp_path):
    with opened(tiny) as llm:
        assert isinstance(llm, SmallModel)
    with tiny.open("r+b") as file:
        file.truncate(2_000_000_000)  # sparse
    with opened(tiny) as llm:
        assert isinstance(llm, JsonMode)
    template = "{% for t in tools %}{{ t.function.name }}{% endfor %}{{ messages[-1].content }}"
    with opened(tiny_model.save(tmp_path / "tools", tiny_model.files(template=template))) as llm:
        assert llm.server.takes_tools()


def test_the_coder_keeps_to_the_servers_window(tiny, tmp_path):
    desk = Desk(tmp_path, provider="local", model=str(tiny), toolMode="native", maxTurns=1, maxTokens=1)
    (desk.project / "AGENTS.md").write_text("word " * 3000)
    with closing(open_backend(desk.config)) as backend, suppress(ContextOverflow):
        backend.coder.work(desk.brief(), desk.project, Stop())
    assert 4000 < len(desk.transcript.entries()[0].turn.text) < 8192


def test_reading_a_prompt_counts_as_progress():
    event = {"choices": [{"delta": {"content": None}}], "prompt_progress": {"total": 900, "processed": 64}}
    reading = [f"data: {json.dumps(event)}\n\n"] * 30
    answer = 'data: {"choices": [{"delta": {"content": "Read."}, "finish_reason": "stop"}]}\n\n'
    # The reading outlasts the timeout by half; each pause is a twentieth of it.
    with ScriptedServer(lambda request: {"raw": [*reading, answer], "pause_ms": 150}) as server:
        with closing(Client(Endpoint(), server.llm()["baseUrl"].removesuffix("/v1"), "key")) as client:
            assert client.complete(asking(timeout_ms=3000), Stop()).turn.text == "Read."
        assert server.requests[0].body["return_progress"] is True


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({}, []),
        ({"cpu.max": "max 100000"}, []),
        ({"cpu.max": "250000 100000"}, [2]),
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "400000 100000"}, [4]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, [3]),
    ],
)
def test_a_containers_cpu_limit_is_read(tmp_path, files, allowed):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/a/b"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpus.quotas(tmp_path) == allowed


def test_there_are_never_more_threads_than_cpus():
    assert 1 <= cpus.threads() <= psutil.cpu_count()


@pytest.mark.timeout(900)
def test_a_real_model_is_downloaded_converted_served_and_calls_a_tool(monkeypatch):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    monkeypatch.setenv("XDG_CACHE_HOME", str(TOOLS / "cache"))
    try:
        models.obtain(name)
    except MailcrewError as error:
        if "could not be downloaded" not in str(error):
            raise
        missing(str(error))
    with opened(name, toolMode="native", contextWindow=1024) as llm:
        # Wrongly converted weights would still fit a schema, but would not know this.
        question = asking("What is the capital of France?", max_tokens=12)
        assert "Paris" in llm.complete(question, Stop()).turn.text
        assert llm.complete(question, Stop()).usage.cached_tokens > 0

        paint = ToolSpec(name="paint", description="Paint it.", parameters=exactly(hue={"enum": ["red"]}))
        [call] = JsonMode(llm).complete(asking("Paint it red.", tools=[paint]), Stop()).turn.calls
        assert (call.name, call.arguments) == ("paint", {"hue": "red"})

        read = ToolSpec(name="read_file", description="", parameters={})
        [call] = SmallModel(llm, name).complete(asking("Read /etc/motd.", tools=[read]), Stop()).turn.calls
        assert call.name == "read_file" and not call.arguments["path"].startswith("/")
