import json

import pytest

from mailcrew.records.config.root import Config
from mailcrew.records.stop import Stop
from mailcrew.system import secrets
from mailcrew.system.shell import open_shell


def config(**parts):
    return Config(agent={"role": "qa"}, mailbox={"repoPath": "team"}, **parts)


def test_keys_are_kept_from_commands_and_masked(tmp_path, monkeypatch):
    keys = {name: f"made-up-{name}-1" for name in ("OPENAI_API_KEY", "API_KEY", "OURS", "SPARE", "PEERS")}
    for name, value in (keys | {"ORDINARY": "stays"}).items():
        monkeypatch.setenv(name, value)
    given = config(
        llm={"apiKeyEnv": "OURS", "fallbacks": [{"apiKeyEnv": "SPARE"}]},
        communication={"a2a": {"authentication": {"tokenEnv": "PEERS"}}},
    )
    seen = open_shell(given, tmp_path / "config.json").run("env", tmp_path, Stop(), timeout_ms=60_000).stdout
    assert "ORDINARY=stays" in seen and "made-up" not in seen
    assert secrets.mask(" ".join(keys.values())) == " ".join(["***"] * len(keys))


def test_a_github_token_reaches_only_commands_marked_as_unconfined(tmp_path, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "made-up-github-1")
    shells = [open_shell(config(), tmp_path / "config.json", confined=confined) for confined in (True, False)]
    seen = [shell.run("echo $GH_TOKEN", tmp_path, Stop(), timeout_ms=60_000).stdout for shell in shells]
    assert seen == ["\n", "made-up-github-1\n"]


def test_no_secret_of_a_config_is_shown():
    given = config(
        llm={
            "baseUrl": "http://127.0.0.1/v1?key=hush-hush-1",
            "apiKeyEnv": "NAME",
            "options": {"apiKey": "hush-hush-2"},
        },
        workspace={"projectRepo": "https://me:hush-hush-3@example.invalid/a.git"},
        notify={"webhook": "https://example.invalid/hush-hush-4"},
        mcpServers={
            "db": {
                "env": {"DB_PASSWORD": "hush-hush-5", "DATA": "/srv/data/2026"},
                "headers": {"Authorization": "Bearer hush-hush-6"},
                "args": ["--token", "hush-hush-7", "--api-key=hush-hush-8"],
            }
        },
        communication={
            "a2a": {"authentication": {"token": "hush-hush-9"}},
            "nats": {"servers": ["nats://hush-hush-10@127.0.0.1:4222"]},
        },
    )
    shown = secrets.masked_config(given)
    assert "hush" not in json.dumps(shown)
    assert shown["llm"]["apiKeyEnv"] == "NAME"
    assert shown["workspace"]["projectRepo"] == "https://me:***@example.invalid/a.git"
    for number in (1, 2, 3, 5, 6, 7, 8, 9, 10):
        assert secrets.mask(f"a hush-hush-{number} b") == "a *** b"
    assert (
        secrets.mask("POST https://example.invalid/hush-hush-4 /srv/data/2026") == "POST *** /srv/data/2026"
    )


@pytest.mark.parametrize(
    "value", ["", "x", "1234", "ollama", "not-needed", "password", "lm-studio", "placeholder"]
)
def test_a_stand_in_for_a_key_does_not_garble_text(value):
    secrets.remember(value)
    assert secrets.mask(f"say {value} again") == f"say {value} again"


def test_a_secret_is_masked_as_json_and_urls_spell_it():
    secrets.remember('made"up/4711')
    assert secrets.mask('made\\"up/4711 made%22up%2F4711') == "*** ***"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://me:pw@host/a", "https://me:***@host/a"),
        ("https://me:p@w@host/a", "https://me:***@host/a"),
        (f"https://{'t0' * 15}@host", "https://***@host"),
        ("ssh://git@host:22/a", "ssh://git@host:22/a"),
        ("http://host:80/a@b me@host", "http://host:80/a@b me@host"),
    ],
)
def test_a_password_in_any_url_is_masked(text, masked):
    assert secrets.mask(text) == masked
