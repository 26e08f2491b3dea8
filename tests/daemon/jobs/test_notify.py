"""Notifications and metrics, from a real daemon to real servers and commands."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from mailcrew.daemon.assemble import open_daemon
from mailcrew.daemon.jobs import metrics as metering
from mailcrew.settings.load import load
from tests.support.agents import flow
from tests.support.helpers import until
from tests.support.operating import BLOCKED, look, reaches, steer


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        self.server.calls.append((status, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.status, server.calls = 200, []
        server.url = f"http://127.0.0.1:{server.server_port}/services/T0/s3cr3tPath"
        server.taken = lambda: [body["mailcrew"]["event"] for status, body in server.calls if status == 200]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_each_event_fires_once_across_an_outage_and_a_kill(crew, hook):
    crew.model.play([
        {"purpose": "work", "since": "Metres", "replies": [{"finish": "ok"}]},
        {"purpose": "work", "replies": [BLOCKED]},
    ])  # fmt: skip
    notify = {"webhook": hook.url, "command": 'cat >> events; printf "%s\\n" "$MAILCREW_SUBJECT" >> subjects'}
    dev = crew.agent(
        workflow=flow({"A": {"prompt": "Work.", "approval": {"prompt": "May I?"}}}), notify=notify
    )
    hook.status = 503
    dev.start().drop("From: ann\nTaskId: t\nSubject: <!channel> $(touch ran) `touch ran`\n\nx")
    reaches(dev, "t", "approval")
    steer(dev, "approve", "t")
    reaches(dev, "t", "held")
    spool = dev.workspace / ".mailcrew" / "notifications.json"
    until(lambda: len(json.loads(spool.read_text())["known"]) == 2 and hook.calls)
    until(lambda: not json.loads(spool.read_text())["waiting"]["command"])
    dev.stop(signal.SIGKILL)

    hook.status = 200
    steer(dev, "tell", "t", "Metres")
    dev.once()
    fired = [json.loads(text)["event"] for text in (dev.folder / "events").read_text().splitlines()]
    assert hook.taken() == fired == ["approval", "held", "done"]
    assert hook.calls[-1][1]["text"].startswith("Done: &lt;!channel&gt; $(touch ran)")
    assert "$(touch ran)" in (dev.folder / "subjects").read_text() and not (dev.folder / "ran").exists()
    assert "s3cr3tPath" not in load(dev.path).config.logging.path.read_text()


def test_a_models_question_is_a_notification_and_needs_a_person_until_it_is_answered(crew, hook):
    question = {"calls": [{"name": "escalate_issue", "arguments": {"issue": "Odd data", "context": "x"}}]}
    crew.model.play([{"purpose": "work", "replies": [question, {"stall": "stream"}]}])
    dev = crew.agent(notify={"webhook": hook.url}).start()
    dev.drop("# Import")
    [need] = until(lambda: look(dev).needs)
    assert (need.kind, need.task, need.subject) == ("escalation", "import", "Odd data")
    steer(dev, "tell", "import", "Skip it")
    assert look(dev).needs == [] and until(hook.taken) == ["question"]


def test_a_refusing_webhook_and_a_failing_command_are_logged_and_stop_nothing(crew, hook):
    hook.status = 404
    dev = crew.agent(notify={"webhook": hook.url, "command": "echo tried >> tries; exit 3"})
    dev.drop("# One")
    dev.once()
    dev.once()
    assert len(hook.calls) == 1 and (dev.folder / "tries").read_text() == "tried\n"
    assert len(dev.events("notify_failed")) == 2 and crew.told("done")


def test_a_mailbox_that_stays_away_is_one_alert_and_ill_health(crew, hook):
    dev = crew.agent(agent={"checkIntervalMs": 10}, metrics={"port": 0}).start()
    root = f"http://127.0.0.1:{dev.events('metrics_listening')[0]['port']}"
    dev.configure(notify={"webhook": hook.url})
    until(lambda: dev.events("config_reloaded"))
    assert httpx.get(f"{root}/health").json() == {"status": "ok"}

    mailbox = load(dev.path).config.mailbox.repo_path
    away = mailbox.rename(mailbox.with_name("away"))
    until(hook.taken)
    for _ in range(3):  # each reload shows that the loop has turned again, and met the fault again
        reloads = len(dev.events("config_reloaded"))
        dev.configure(agent={"decompositionPrompt": "x" * reloads})
        until(lambda: len(dev.events("config_reloaded")) > reloads)  # noqa: B023
    health = httpx.get(f"{root}/health")
    assert (health.status_code, health.json()) == (503, {"status": "faulted"})
    view = look(dev)
    assert view.agents[0].activity == "waiting" and [need.kind for need in view.needs] == ["alert"]

    away.rename(mailbox)
    dev.drop("# After")
    until(lambda: "done" in hook.taken() and len(crew.mail()) == 2)
    assert hook.taken() == ["alert", "done"] and look(dev).needs == []
    metrics = httpx.get(f"{root}/metrics").text
    for text in ('runs_ended_total{outcome="done"} 1.0', "healthy 1.0", "today_requests 2.0", "alerts 0.0"):
        assert f"mailcrew_{text}" in metrics
    assert httpx.get(f"{root}/other").status_code == 404

    second = crew.agent("qa", metrics={"port": int(root.rpartition(":")[2])})
    assert "metrics.port" in second.once(code=1).stderr


def test_a_loop_that_stops_turning_is_stalled_until_it_turns(crew):
    with open_daemon(load(crew.agent(metrics={"port": 0}).path)) as daemon:
        [metrics] = [duty for duty in daemon.side_jobs if isinstance(duty, metering.Metrics)]
        metrics._ticked -= 61
        assert metrics.health() == "stalled" and metrics.registry.get_sample_value("mailcrew_healthy") == 0
        daemon.turn()
        assert metrics.health() == "ok"


def test_a_frozen_agent_is_unresponsive_until_it_thaws(crew):
    dev = crew.agent(agent={"stuckTimeoutMs": 1500}).start()
    until(lambda: look(dev).agents[0].activity == "idle")
    dev.process.send_signal(signal.SIGSTOP)
    try:
        until(lambda: [need.subject for need in look(dev).needs] == [f"{dev.id} does not respond"])
        assert look(dev).agents[0].activity == "unresponsive"
    finally:
        dev.process.send_signal(signal.SIGCONT)
    until(lambda: look(dev).agents[0].activity == "idle")
