"""Real nats-server processes on loopback: one, or a cluster."""

import json
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

from tests.support.helpers import program, until

HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Node:
    def __init__(self, folder, port, monitor, arguments):
        self.folder, self.port, self.monitor, self.process = folder, port, monitor, None
        self.url = f"nats://{HOST}:{port}"
        self.arguments = ["-a", HOST, "-p", port, "-m", monitor, "-js", "-sd", folder, *arguments]

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "server.log"
        with log.open("w") as file:
            command = [program("nats-server"), *map(str, self.arguments)]
            self.process = subprocess.Popen(command, stdout=file, stderr=file)
        until(lambda: "Server is ready" in log.read_text() or self.process.poll() is not None, "nats-server")
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def report(self):
        """What the node says of JetStream; nothing while it is down."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with (
            suppress(OSError),
            direct.open(f"http://{HOST}:{self.monitor}/jsz?streams=1", timeout=10) as reply,
        ):
            return json.load(reply)
        return {}

    def stream(self, name):
        accounts = self.report().get("account_details", [])
        streams = [stream for account in accounts for stream in account.get("stream_detail", [])]
        return next((stream for stream in streams if stream["name"] == name), {})


class Cluster:
    def __init__(self, folder, size=1, arguments=()):
        ports = free_ports(3 * size)
        routes = [f"nats://{HOST}:{port}" for port in ports[2 * size :]]
        self.nodes = []
        for index, route in enumerate(routes):
            joining = ["--cluster_name", "test", "--cluster", route, "--routes", ",".join(routes)]
            own = ["-n", f"n{index}", *(joining if size > 1 else []), *arguments]
            self.nodes.append(Node(folder / f"n{index}", ports[index], ports[size + index], own))
        self.urls = [node.url for node in self.nodes]

    def __enter__(self):
        with ExitStack() as stack:
            stack.push(self)
            for node in self.nodes:
                node.start()
            if len(self.nodes) > 1:
                until(self._elected, "the cluster's leader")
            stack.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def leader(self, stream):
        def leading():
            claims = ((node, node.stream(stream).get("cluster", {}).get("leader")) for node in self.nodes)
            return next((node for node, leader in claims if leader in (node.folder.name,)), None)

        return until(leading, f"the leader of {stream}") if len(self.nodes) > 1 else self.nodes[0]

    def stored(self, stream):
        return self.leader(stream).stream(stream)["state"]["messages"]

    def _elected(self):
        return all(node.report().get("meta_cluster", {}).get("leader") for node in self.nodes)
