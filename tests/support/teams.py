"""A team of real daemons in the test's own process, which take turns. It costs no start-up for each."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property

import pytest

from mailcrew.checks.config import check_config
from mailcrew.daemon.assemble import open_daemon
from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.ops import sending
from mailcrew.settings.load import load
from mailcrew.transports.folder import FolderTransport
from mailcrew.workflow import notices
from tests.support.agents import merged
from tests.support.helpers import until


class Office(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root, self.configs, self.daemons, self._stacks = root, {}, {}, {}
        self.model = self.enter_context(ScriptedServer())
        self.callback(lambda: [self.stop(agent) for agent in list(self.daemons)])

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else _text(content).encode())
        return path

    def hire(self, name, team=(), **config):
        """`name` and those in `team` are addresses such as `a_developer`. The manager is `m_manager`."""
        base = {
            "agent": _member(name) | {"minWorkItems": 1},
            "mailbox": {"repoPath": "../shared-mailbox"},
            "manager": _member("m_manager"),
            "teamMembers": [_member(other) for other in team],
            "llm": self.model.llm(),
        }
        self.configs[name] = self.write(f"{name}/config.json", merged(base, config))
        return name

    def start(self, *agents):
        for agent in agents:
            settings, findings = check_config(self.configs[agent])
            assert settings, findings
            self._stacks[agent] = ExitStack()
            self.daemons[agent] = self._stacks[agent].enter_context(open_daemon(settings))

    def stop(self, agent):
        daemon = self.daemons.pop(agent)
        daemon.stop()
        daemon.run()
        self._stacks.pop(agent).close()

    def until(self, condition, what="the condition"):
        def turned():
            for _ in range(5):
                for daemon in self.daemons.values():
                    daemon.turn()
            return condition()

        return until(turned, what)

    def send(self, to, subject, body="", **more):
        letter = sending.NewTask(to=to, subject=subject, body=body, **{"sender": "p_owner"} | more)
        return sending.send(load(self.configs.get(to) or next(iter(self.configs.values()))), letter)[0]

    def send_as_original(self, sender, to, subject, body, kind="unstructured", priority="NORMAL"):
        """Mail as the original writes it: no Message-Id, and none of our other headers."""
        now = datetime.now(UTC)
        headers = {"Date": now.isoformat(), "From": sender, "To": to, "Subject": subject}
        head = "".join(
            f"{k}: {v}\n" for k, v in (headers | {"Priority": priority, "MessageType": kind}).items()
        )
        draft = self.write("draft.tmp", f"{head}---\n\n{_text(body)}\n")
        folder = (
            self.root
            / "shared-mailbox/mailbox"
            / f"to_{to}"
            / ("priority" if priority == "HIGH" else "normal")
        )
        folder.mkdir(parents=True, exist_ok=True)
        draft.rename(folder / f"{now:%Y-%m-%d-%H%M%S%f}.md")

    def mail(self, address, subject=""):
        """All that an agent has been sent whose subject holds `subject`, oldest first."""
        folder = self._folder
        found = [
            delivery.message for box in ("queue", "archive") for delivery in folder.listing(address, box)
        ]
        return sorted((message for message in found if subject in message.subject), key=lambda m: m.date)

    @cached_property
    def _folder(self):
        return FolderTransport(load(next(iter(self.configs.values()))).config)

    def ending(self, task, reader="p_owner"):
        """Work until `reader` has word on a task. Returns how it stands, and the report."""
        heard = self.until(lambda: [m for m in self.mail(reader) if m.task_id == task and m.standing], task)
        return heard[-1].standing, notices.read(heard[-1]).body

    def results(self):
        """Every tool result that the model has been shown."""
        turns = (turn for seen in self.model.requests for turn in seen.request.turns)
        return list(dict.fromkeys(turn.text for turn in turns if turn.role == "tool"))


@pytest.fixture
def office(tmp_path):
    with Office(tmp_path) as office:
        yield office


def call(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def send(to, subject, content="Please.", **more):
    hostname, role = to.split("_")
    return call("send_message", toHostname=hostname, toRole=role, subject=subject, content=content, **more)


def delegating(*sends):
    items = [f"Part {number}" for number in range(1, len(sends) + 1)]
    rules = [
        {"purpose": "work", "when": f"<item>\n{at}. Part", "replies": [*calls, {"finish": "Sent."}]}
        for at, calls in enumerate(sends, 1)
    ]
    return [{"purpose": "plan", "anywhere": "You are a manager. Split", "replies": [{"plan": items}]}, *rules]


def _member(address):
    return dict(zip(("hostname", "role"), address.split("_", 1), strict=True))


def _text(content):
    return content if isinstance(content, str) else json.dumps(content, indent=2)
