import re
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from mcp import types

from mailcrew.coders.backends import open_backend
from mailcrew.coders.tools.mcp_tools import _spec
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.chat import ToolSpec
from mailcrew.records.config.models import McpServer
from mailcrew.records.errors import MailcrewError, Stopped
from mailcrew.records.work import Tool
from tests.support.coding import Desk, call
from tests.support.helpers import ROOT, until

SERVER = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
ALLOW = {"mcp": "allow"}


def opened(folder, llm, **servers):
    config = Desk(folder, **llm).config
    config.mcp_servers = {name: McpServer(**server) for name, server in servers.items()}
    return open_backend(config)


@pytest.fixture(scope="module")
def model():
    with ScriptedServer() as server:
        yield server


@pytest.fixture(scope="module")
def backend(model, tmp_path_factory):
    with subprocess.Popen([*SERVER, "--http"], stdout=subprocess.PIPE, text=True) as http:
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TEA", "green")
                patch.setenv("MISTRAL_API_KEY", "key-of-this-test-123")
                url = f"http://127.0.0.1:{int(http.stdout.readline())}/mcp"
                backend = opened(
                    tmp_path_factory.mktemp("mcp"),
                    model.llm(),
                    near={"command": SERVER[0], "args": SERVER[1:], "env": {"DRINK": "${TEA} tea"}},
                    far={"url": url, "headers": {"X-Drink": "${TEA} tea"}},
                )
                yield backend
            backend.close()
            assert [child.pid for child in psutil.Process().children() if SERVER[1] in child.cmdline()] == [
                http.pid
            ]
        finally:
            http.kill()


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def work(backend, model, desk):
    """Runs the replies, and returns the results that the model got."""

    def work(*replies, permissions=ALLOW, **fields):
        model.requests.clear()
        model.play([{"replies": [*replies, {"finish": "Done."}]}])
        backend.coder.work(
            desk.brief(permissions, run_id=str(desk.project), **fields), desk.project, desk.stop
        )
        return [turn.text for turn in model.requests[-1].request.turns if turn.role == "tool"]

    return work


def offered(model):
    return [tool.name for tool in model.requests[-1].request.tools]


def test_tools_of_stdio_and_http_servers_join_the_loop(work):
    results = work(
        call("mcp_near_add", a=1, b=2), call("mcp_far_add", a=3, b=4), call("mcp_far_header", name="x-drink")
    )
    assert results == ["sum=3", "sum=7", "x-drink=green tea"]


def test_a_server_gets_its_variables_but_no_provider_key(work, model):
    work()
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered(model))
    [name] = [name for name in offered(model) if name.startswith("mcp_near_read_variable")]
    asked = [{"calls": [{"name": name, "arguments": {"name": key}}]} for key in ("DRINK", "MISTRAL_API_KEY")]
    assert work(*asked, item=2)[-2:] == ["DRINK=green tea", "MISTRAL_API_KEY=None"]


def test_they_are_denied_by_default(work, model):
    [result] = work(call("mcp_near_add", a=1, b=2), permissions={})
    assert result.startswith("Error: There is no tool")
    assert not [name for name in offered(model) if name.startswith("mcp_")]


def test_they_do_not_depend_on_the_permission_for_mailbox_tools(work, model):
    post = Tool(ToolSpec(name="post", description="Posts.", parameters={"type": "object"}), str)
    permissions = ALLOW | {"custom-tool": "deny"}
    work(permissions=permissions, tools=[post], restricted_tools=["mcp_far_add"])
    assert "mcp_near_add" in offered(model)
    assert not {"post", "mcp_far_add"} & set(offered(model))


def test_errors_and_floods_reach_the_model_bounded(work):
    refused, flood = work(call("mcp_near_refuse"), call("mcp_near_flood"))
    assert refused.startswith("Error:")
    assert "Out of tea." in refused
    assert "characters left out" in flood
    assert len(flood) < 26_000


def test_a_call_that_hangs_times_out(work):
    assert work(call("mcp_near_hang"), timeout_ms=2000) == [
        "Error: The MCP server near did not answer within 2,000 ms."
    ]


def test_a_stop_ends_a_call(work, desk):
    def stop():
        until(lambda: any(entry.turn.calls for entry in desk.transcript.entries()))
        desk.stop.set("cancel")

    threading.Thread(target=stop, daemon=True).start()
    with pytest.raises(Stopped):
        work(call("mcp_far_hang"))


def test_a_server_that_dies_is_started_again(work):
    died, added = work(call("mcp_near_die"), call("mcp_near_add", a=1, b=1))
    assert died.startswith("Error: The MCP server near failed")
    assert added == "sum=2"


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({}, "needs either `command` or `url`"),
        ({"command": "no-such-server"}, "no-such-server was not found.*mcpServers.bad"),
        ({"command": "sh", "args": ["-c", "echo no licence >&2"]}, "bad did not start.*no licence"),
        ({"command": "true", "env": {"A": "${NOT_SET}"}}, "NOT_SET, which is not set"),
    ],
)
def test_a_server_that_cannot_start_is_named(server, message, tmp_path):
    with pytest.raises(MailcrewError, match=message):
        opened(tmp_path, {"provider": "scripted"}, bad=server)


def test_a_server_that_cannot_be_reached_is_named(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(MailcrewError, match="bad did not start"):
            opened(
                tmp_path,
                {"provider": "scripted"},
                bad={"url": f"http://127.0.0.1:{unheard.getsockname()[1]}"},
            )


def test_alternatives_at_the_top_of_a_schema_are_offered_as_one_object():
    by_url = {"properties": {"url": {"type": "string"}, "kind": {"const": "url"}}, "required": ["url"]}
    by_id = {"properties": {"id": {"type": "integer"}, "kind": {"const": "id"}}}
    schema = {"type": "object", "oneOf": [by_url, {"$ref": "#/$defs/ById"}], "$defs": {"ById": by_id}}
    offered = _spec("notes", types.Tool(name="attach", input_schema=schema)).parameters
    assert "oneOf" not in offered and '"required": ["url"]' in offered["description"]
    assert offered["properties"] == {
        "url": {"type": "string"},
        "id": {"type": "integer"},
        "kind": {"anyOf": [{"const": "url"}, {"const": "id"}]},
    }
