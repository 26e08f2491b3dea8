import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.records.chat import Entry, ToolCall, Turn
from mailcrew.records.config.root import Config
from mailcrew.store.transcript import FileTranscript
from mailcrew.system import clock, secrets


def entry(text, **fields):
    return Entry(at=clock.now(), purpose="work", turn=Turn(role="user", text=text, **fields))


def texts(entries):
    return [each.turn.text for each in entries]


@pytest.fixture
def transcript(tmp_path):
    return FileTranscript(tmp_path / "run" / "transcript.jsonl")


def test_a_missing_transcript_is_empty(transcript):
    assert transcript.entries() == []
    assert transcript.since(0) == ([], 0)


@settings(max_examples=30)
@given(st.text())
def test_any_text_comes_back_from_one_line(tmp_path_factory, text):
    transcript = FileTranscript(tmp_path_factory.mktemp("run") / "transcript.jsonl")
    written = entry(text, calls=[ToolCall(id="1", name="shell", arguments={"command": text, "n": [1, None]})])
    transcript.append(written)
    assert transcript.entries() == [written]
    assert transcript.path.read_bytes().count(b"\n") == 1


def test_half_a_surrogate_pair_does_not_lose_the_entry(transcript):
    transcript.append(entry("a\ud83db", calls=[ToolCall(id="1", name="x", arguments={"k": "\udc00"})]))
    assert texts(transcript.entries()) == ["a?b"]


@pytest.mark.parametrize("padding", [b"", b"\0" * 50])
def test_a_tail_torn_anywhere_costs_only_its_own_entry(transcript, padding):
    transcript.append(entry("first"), entry("sécond"))
    whole = transcript.path.read_bytes()
    for end in range(whole.index(b"\n") + 1, len(whole) + 1):
        transcript.path.write_bytes(whole[:end] + padding)
        kept = ["first", "sécond"] if end >= len(whole) - 1 else ["first"]
        assert texts(transcript.entries()) == kept
        transcript.append(entry("third"))
        assert texts(transcript.entries()) == [*kept, "third"]


def test_a_live_view_gets_each_whole_line_once(transcript):
    transcript.append(entry("one"), entry("two"))
    whole = transcript.path.read_bytes()
    transcript.path.write_bytes(whole[:-9])
    first, offset = transcript.since(0)
    transcript.path.write_bytes(whole)
    second, offset = transcript.since(offset)
    assert (texts(first), texts(second)) == (["one"], ["two"])
    assert transcript.since(offset) == ([], len(whole))
    assert texts(transcript.since(offset + 100)[0]) == ["one", "two"]


def test_secrets_are_masked_wherever_they_stand(transcript, monkeypatch):
    key = 'made-up"key-for-the-transcript'
    monkeypatch.setenv("TRANSCRIPT_TEST_KEY", key)
    config = {
        "agent": {"role": "qa"},
        "mailbox": {"repoPath": "."},
        "llm": {"apiKeyEnv": "TRANSCRIPT_TEST_KEY"},
    }
    secrets.learn(Config.model_validate(config))
    written = entry(f"it is {key}", calls=[ToolCall(id="1", name="shell", arguments={"deep": [{"a": key}]})])
    transcript.append(written.model_copy(update={"marks": {"finish": {"summary": key}}}))
    assert "key-for-the-transcript" not in transcript.path.read_text()
    assert json.loads(transcript.path.read_text())["turn"]["text"].startswith("it is ")
