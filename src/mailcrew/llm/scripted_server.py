"""The scripted model over HTTP on loopback: OpenAI chat and Responses, Anthropic Messages, and Gemini.

    with ScriptedServer(script) as server:   # any script of `llm.scripted`, or none
        config["llm"] = server.llm()         # or server.llm("anthropic")
        ...
        [seen.purpose for seen in server.requests]
        server.release()                     # ends stalls
        server.play(another_script)

From a shell, `python -m mailcrew.llm.scripted_server [SCRIPT] [--port N]` prints its base URL.
"""

import argparse
import json
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select
from socket import SHUT_RDWR, socket
from socketserver import TCPServer
from typing import Any, Self

from mailcrew.llm.scripted import gemini, wire
from mailcrew.llm.scripted.script import MODEL, Answer, Script, Source, is_held
from mailcrew.records.chat import Request
from mailcrew.records.errors import MailcrewError


@dataclass(frozen=True)
class Seen:
    """One request, noted before it is answered."""

    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict[str, Any]
    size: int
    """Of the body, in bytes."""
    request: Request
    """The body as a provider-neutral request."""

    @property
    def purpose(self) -> str:
        return self.request.purpose

    @property
    def text(self) -> str:
        return "\n".join(turn.text for turn in self.request.turns)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script: Source = None, port: int = 0) -> None:
        self.script = Script(script)
        self.requests: list[Seen] = []
        self.connections: list[socket] = []
        self.released = threading.Event()
        self.closed = threading.Event()
        super().__init__(("127.0.0.1", port), _Handler)
        self.port: int = self.server_address[1]
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def llm(self, provider: str = "openai", **more: object) -> dict[str, object]:
        """The `llm` block of a config that uses this server."""
        return {"provider": provider, "baseUrl": self.url, "model": MODEL, **more}

    def play(self, script: Source) -> None:
        self.script = Script(script)

    def release(self) -> None:
        """End every stall, now and later."""
        self.released.set()

    def server_bind(self) -> None:
        # HTTPServer would look the host's name up, which can take seconds.
        TCPServer.server_bind(self)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), name="scripted-server", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):  # most are closed already
                connection.shutdown(SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self) -> None:
        self.server.connections.append(self.connection)
        with suppress(ConnectionError):  # clients are killed on purpose
            super().handle()

    def finish(self) -> None:
        with suppress(ConnectionError):
            super().finish()

    def log_message(self, format: str, *args: object) -> None:
        return

    def do_GET(self) -> None:
        models = {"object": "list", "data": [{"id": MODEL, "object": "model"}]}
        status = 200 if self.path.endswith("/models") else 404
        self._send(Answer(status=status), [json.dumps(models).encode()], "application/json")

    def do_POST(self) -> None:
        data = self._body()
        route = self.path.partition("?")[0].rpartition("/")[2]
        write = wire.ROUTES.get(route.rpartition(":")[2])
        if write is None:
            self._refuse(Answer(status=404, text=f"The scripted server has no route {self.path}."))
            return
        body = json.loads(data)
        common = gemini.as_messages(body, route) if write is gemini.reply else body
        request = wire.read_request(common, self.headers.get("X-Mailcrew-Step"))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Seen(self.path, headers, body, len(data), request))
        answer = self.server.script.answer(request)
        if answer.stall in (None, "headers"):
            self._hold(answer)
        stream = bool(common.get("stream"))
        if answer.raw is not None:
            given = answer.raw if isinstance(answer.raw, list) else [answer.raw]
            pieces = [piece.encode() if isinstance(piece, str) else piece for piece in given]
            stream = b"".join(pieces[:1]).startswith((b"data:", b"event:", b":"))
        elif answer.status != 200:
            self._refuse(answer)
            return
        else:
            pieces = write(answer, request, stream=stream)
        self._send(answer, pieces, "text/event-stream" if stream else "application/json")

    def _body(self) -> bytes:
        if "Content-Length" in self.headers:
            size = int(self.headers["Content-Length"])
            if len(data := self.rfile.read(size)) < size:
                raise ConnectionAbortedError
            return data
        pieces = []
        while size := int(self.rfile.readline().strip() or b"0", 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def _refuse(self, answer: Answer) -> None:
        write = gemini.error if "generatecontent" in self.path.lower() else wire.error
        self._send(answer, write(answer), "application/json")

    def _send(self, answer: Answer, pieces: list[bytes], content_type: str) -> None:
        self.send_response(answer.status)
        headers = {"content-type": content_type, "transfer-encoding": "chunked"}
        for name, value in (
            headers | {name.lower(): value for name, value in answer.headers.items()}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        for index, piece in enumerate(pieces):
            if index == len(pieces) - 1:
                if answer.stall in ("stream", "keepalive"):
                    self._hold(answer)
                if answer.drop:
                    break
            if answer.pause_ms:
                self.wfile.flush()
                self.server.closed.wait(answer.pause_ms / 1000)
            self._chunk(piece)
        if answer.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _chunk(self, piece: bytes) -> None:
        if piece:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def _hold(self, answer: Answer) -> None:
        while is_held(answer, self.server.released):
            if answer.stall == "keepalive":
                is_anthropic = "/messages" in self.path
                self._chunk(
                    b'event: ping\ndata: {"type": "ping"}\n\n' if is_anthropic else b": keep-alive\n\n"
                )
            self.wfile.flush()
            # A client that waits for its reply sends nothing, so a readable socket is a closed one.
            if select([self.connection], [], [], 0.02)[0]:
                raise ConnectionAbortedError


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the scripted model on loopback.")
    parser.add_argument("script", nargs="?", help="a JSON or YAML file of rules")
    parser.add_argument("--port", type=int, default=0)
    arguments = parser.parse_args()
    try:
        with ScriptedServer(arguments.script, arguments.port) as server, suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            server.closed.wait()
    except (MailcrewError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
