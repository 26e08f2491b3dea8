"""A2A transports in this process, a bare client for them, and stand-ins for other people's servers."""

import json
import threading
import uuid
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from mailcrew.records.config.root import Config
from mailcrew.records.settings import Settings
from mailcrew.transports.a2a import A2aTransport
from mailcrew.transports.folder import FolderTransport
from tests.support.helpers import until

http = httpx.Client(trust_env=False, timeout=60)


class Node(A2aTransport):
    """An agent's transport, with a mailbox that nobody shares."""

    def __init__(self, root, address, a2a, peers, **more):
        hostname, _, role = address.partition("_")
        members = [
            dict(zip(("hostname", "role"), name.split("_"), strict=True), uri=uri)
            for name, uri in peers.items()
        ]
        self.config = Config.model_validate(
            {
                "agent": {"hostname": hostname, "role": role, **more},
                "mailbox": {"repoPath": root / address / "post"},
                "workspace": {"path": root / address / "workspace"},
                "manager": {"hostname": "lead"},
                "teamMembers": members,
                "communication": {} if a2a is None else {"a2a": {"serverPort": 0, **a2a}},
            }
        )
        self.settings = Settings(path=root / "config.json", config=self.config)
        self.folder, self.workspace = FolderTransport(self.config), self.config.workspace.path
        super().__init__(lambda: self.settings, self.folder)

    @property
    def url(self):
        file = self.workspace / "a2a" / "server.json"
        return json.loads(file.read_text())["url"] if file.exists() else None

    def take(self):
        delivery = until(lambda: self.fetch(free=True), "mail")[0]
        self.ack(delivery)
        return delivery.message


class Network(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root = root

    def node(self, address="elm_dev", a2a=(), peers=(), start=True, **agent):
        node = Node(self.root, address, None if a2a is None else dict(a2a), dict(peers), **agent)
        self.callback(node.close)
        if start:
            node.start(lambda: None)
        return node

    def stranger(self, answer):
        return self.enter_context(stranger(answer))


@contextmanager
def stranger(answer):
    """A server that notes each request in `.seen`, and replies with `answer(path, body) -> (status, JSON)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            server.seen.append((self.path, self.headers, body))
            status, reply = answer(self.path, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def rpc(url, method, params, **headers):
    """One JSON-RPC call. A method with a slash is of protocol 0.3."""
    version = {} if "/" in method else {"A2A-Version": "1.0"}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post(f"{url}/a2a/jsonrpc", json=body, headers=version | headers).json()


def message(text="Do it.", *parts, blocking=False, **fields):
    """The parameters of a 0.3 `message/send`."""
    sent = {"kind": "message", "role": "user", "messageId": str(uuid.uuid4())} | fields
    return {
        "message": sent | {"parts": [{"kind": "text", "text": text}, *parts]},
        "configuration": {"blocking": blocking},
    }


def send(url, *parts, **fields):
    reply = rpc(url, "message/send", message(*parts, **fields))
    assert "result" in reply, reply
    return reply["result"]


def get(url, task):
    return rpc(url, "tasks/get", {"id": task["id"]})["result"]


def reaches(url, task, state, saying=""):
    def there():
        now = get(url, task)
        return now if now["status"]["state"] == state and saying in json.dumps(now["status"]) else None

    return until(there, f"the task to be {state}")
