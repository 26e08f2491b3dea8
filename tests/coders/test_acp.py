"""How the reports of ACP agents are read. The shapes are those that the real ones send."""

import pytest
from acp import RequestError, schema
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.coders.external.acp.failures import failure, request_failure
from mailcrew.coders.external.acp.spending import Spending
from mailcrew.coders.external.acp.uses import Use
from mailcrew.records.errors import MailcrewError

JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["command", "path", "exit", "contents", "metadata", "output"]), inner
        )
    ),
    max_leaves=6,
)


def use(call_id="1", **fields):
    found = Use(call_id)
    found.update(schema.ToolCallUpdate(tool_call_id=call_id, **fields), ["finish", "shell"])
    return found


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Authentication failed with provider (HTTP 401).", "credentials"),
        ("402 Pay up", "credit"),
        ("Internal error: Your credit balance is too low", "credit"),
        ("retried 5 times (wait: 415.95 seconds) Last error: 503 Down", "outage"),
        ("Internal error: Rate limit reached", "rate_limit"),
        ("Internal error: something", "outage"),
        ("400 Bad request", "config"),
        ("Internal error: prompt is too long", None),
    ],
)
def test_an_error_in_prose_gets_its_cause(message, cause):
    assert getattr(failure("Agent", message), "cause", None) == cause


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RequestError(-32603, "Log in again.", {"errorKind": "authentication_failed"}), "credentials"),
        (RequestError(-32603, "Internal error", {"codexErrorInfo": "usageLimitExceeded"}), "rate_limit"),
        (RequestError(429, "Later."), "rate_limit"),
        (RequestError(500, '{"error": {"code": 403, "message": "No."}}'), "credentials"),
        (RequestError(-32603, "Internal error", ["odd"]), "outage"),
    ],
)
def test_an_error_with_a_code_gets_its_cause(error, cause):
    assert request_failure("Agent", error, "").cause == cause


@given(st.text())
def test_any_error_is_an_error(message):
    assert isinstance(failure("Agent", message), MailcrewError)


@pytest.mark.parametrize("title", ["mailcrew-finish", "mailcrew_finish", "mcp__mailcrew__finish"])
def test_our_tools_are_known_by_their_titles(title):
    assert use(title=title).is_ours
    assert not use(title=title, kind="execute").is_ours
    assert not use(title=f"other-{title}").is_ours


def test_codex_names_the_server_beside_the_arguments():
    marked = {"title": "any", "kind": "execute", "field_meta": {"is_mcp_tool_call": True}}
    given = {"server": "mailcrew", "tool": "shell", "arguments": {"command": "ls"}}
    ours = use(**marked, raw_input=given)
    assert (ours.is_ours, ours.name, ours.arguments) == (True, "shell", {"command": "ls"})
    assert not use(**marked, raw_input=given | {"server": "other"}).is_ours
    assert not use(title="mailcrew: shell", kind="execute", raw_input=given).is_ours


def test_gemini_names_the_tool_in_the_calls_id():
    assert use("mcp_mailcrew_shell__a94", title="ls", kind="other").name == "shell"
    assert not use("mcp_other_shell__a94", title="ls", kind="other").is_ours


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ({"metadata": {"exit": 3}}, 3),
        ({"contents": [{"exitCode": 0}]}, 0),
        ({"content": "exit code 0"}, None),
    ],
)
def test_an_exit_code_is_never_read_from_a_commands_output(output, code):
    assert getattr(use(kind="execute", raw_output=output).output, "exit_code", None) == code


@given(JSON, JSON)
def test_any_input_and_output_can_be_read(arguments, output):
    found = use(kind="execute", raw_input=arguments, raw_output=output)
    assert all(isinstance(text, str) for text in (found.text, found.command or "", *found.paths))


def test_running_totals_are_charged_by_their_growth():
    spending = Spending(exact=False, running_totals=True)
    charged = []
    for calls, usd in ((1, 0.5), (3, 2.0)):
        spending.received("Hi.")
        spending.usd = usd
        counts = {"total_tokens": 110, "input_tokens": 70, "cached_read_tokens": 30, "output_tokens": 10}
        usage = spending.settle(schema.Usage(**{name: calls * count for name, count in counts.items()}))
        charged.append((usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.usd))
    assert charged == [(100, 30, 10, 0.5), (200, 60, 20, 1.5)]


def test_usage_for_each_prompt_is_charged_in_full():
    spending = Spending(exact=True, running_totals=False)
    reports = [schema.Usage(total_tokens=n + 10, input_tokens=n, output_tokens=10) for n in (500, 700, 700)]
    assert [spending.settle(report).tokens for report in reports] == [510, 710, 710]


@pytest.mark.parametrize("report", [None, schema.Usage(total_tokens=0, input_tokens=0, output_tokens=0)])
def test_unreported_usage_is_estimated_and_never_free(report):
    spending = Spending(exact=False, running_totals=False)
    spending.sent("x" * 4000)
    spending.received("y" * 400)
    spending.context = 5000
    spending.received("y" * 400)
    usage = spending.settle(report)
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (2, 6000, 200)
