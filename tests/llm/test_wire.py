"""The clients over TLS, against the scripted server with a certificate of its own."""

import ssl
import subprocess

import pytest

from mailcrew.llm.providers import exchange
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.errors import ModelTimeout, Unavailable
from tests.support.helpers import program, until
from tests.support.models import ask, opened


@pytest.fixture
def server(tmp_path):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [program("openssl"), *options.split(), *names], cwd=tmp_path, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = ScriptedServer([{"purpose": "work", "replies": [{"text": "never", "stall": "stream"}]}])
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http:", "https:")
    exchange._tls.cache_clear()
    with server:
        yield server
    exchange._tls.cache_clear()


def test_a_trusted_server_answers_and_a_stalled_call_is_hung_up(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with opened(server.llm()) as llm:
        assert ask(llm, purpose="judge").turn.text == "true"
        with pytest.raises(ModelTimeout):
            ask(llm, timeout_ms=300)
        until(lambda: server.connections[-1].fileno() == -1, "the server to see the connection close")


def test_nothing_is_sent_to_a_server_that_is_not_trusted(server):
    with opened(server.llm()) as llm, pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        ask(llm)
    assert server.requests == []
