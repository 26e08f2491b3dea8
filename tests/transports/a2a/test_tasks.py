"""A2A tasks follow the work of real daemons."""

import json
import socket
import subprocess
from pathlib import Path

from mailcrew.ops import control, mailbox
from mailcrew.settings.load import load
from tests.support.a2a import get, http, message, reaches, rpc, send
from tests.support.agents import flow
from tests.support.helpers import TOOLS, missing, program, until

SERVING = {"a2a": {"serverPort": 0}}
BLOCKED = {"calls": [{"name": "finish", "arguments": {"status": "blocked", "summary": "Which colour?"}}]}
FAILED = {"calls": [{"name": "finish", "arguments": {"status": "failed", "summary": "No paint."}}]}
WAIT = "touch waiting; until test -e go; do sleep 0.05; done"
SCRIPT = [
    {"purpose": "work", "anywhere": "Take blue.", "replies": [{"finish": "Painted it blue."}]},
    {"purpose": "work", "anywhere": "Ask me.", "replies": [BLOCKED]},
    {"purpose": "work", "anywhere": "Give up.", "replies": [FAILED]},
    {"purpose": "work", "anywhere": "Wait for me.", "replies": [{"shell": WAIT}, {"finish": "Waited."}]},
]


def started(agent):
    return agent.start().events("a2a_listening")[-1]["url"]


def report(task):
    return task["artifacts"][0]["parts"][0]["text"]


def test_the_javascript_clients_of_both_versions_follow_a_task_over_both_bindings(crew, monkeypatch):
    if not all((TOOLS / "node_modules" / alias).exists() for alias in ("a2a-js-03", "a2a-js-1")):
        missing("@a2a-js/sdk is not installed")
    monkeypatch.setenv("A2A_TOKEN", "t0ken-4711-for-tests")
    crew.model.play(SCRIPT)
    a2a = {"serverPort": 0, "authentication": {"scheme": "bearer", "tokenEnv": "A2A_TOKEN"}}
    dev = crew.agent(communication={"a2a": a2a}, workspace={"persistContext": False})
    command = [
        program("node"),
        Path(__file__).with_name("clients.mjs"),
        TOOLS,
        started(dev),
        "t0ken-4711-for-tests",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr + dev.console
    tours = json.loads(done.stdout)
    assert len(tours) == 4
    for name, seen in tours.items():
        first, *_, last = seen["streamed"]
        assert (first["state"], last["state"]) == ("submitted", "input-required"), name
        assert "Which colour?" in last["text"] and seen["answered"] == seen["got"], name
        assert seen["got"]["state"] == "completed" and "Painted it blue." in seen["got"]["report"], name
        states = [event.get("state") for event in seen["resubscribed"]]
        assert states[:2] + states[-2:] == ["input-required", "working", None, "completed"], name
        assert seen["resubscribed"][-2]["report"] == seen["got"]["report"], name
        assert seen["cancelled"]["state"] == "canceled", name
        assert name.startswith("0.3") or seen["listed"][:2] == [seen["cancelled"]["id"], first["id"]]
    assert dev.stop() == 0 and "Traceback" not in dev.console
    assert {path.name for path in (crew.repo / "mailbox").glob("to_*")} <= {
        "to_all",
        "to_dev_developer",
        "to_lead_manager",
    }


def test_a_disconnect_and_a_kill_change_nothing_and_a_queued_task_is_cancelled_at_once(crew):
    crew.model.play(SCRIPT)
    dev = crew.agent(communication=SERVING, agent={"taskRetryCount": 0}, workspace={"persistContext": False})
    url = started(dev)
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": message("Wait for me.")}
    with http.stream("POST", f"{url}/a2a/jsonrpc", json=call) as stream:
        slow = json.loads(next(stream.iter_lines()).removeprefix("data:"))["result"]
    until((dev.project / "waiting").exists)
    unwanted, hopeless = send(url, "Never mind."), send(url, "Give up.")
    assert rpc(url, "tasks/cancel", {"id": unwanted["id"]})["result"]["status"]["state"] == "canceled"

    dev.kill()
    url = started(dev)
    assert [get(url, task)["status"]["state"] for task in (slow, unwanted, hopeless)] == [
        "working",
        "canceled",
        "submitted",
    ]
    (dev.project / "go").touch()
    assert "Waited." in report(reaches(url, slow, "completed"))
    assert "No paint." in report(reaches(url, hopeless, "failed"))
    assert len(dev.runs()) == 2
    assert rpc(url, "tasks/cancel", {"id": slow["id"]})["error"]["code"] == -32002
    assert rpc(url, "message/send", message(taskId=slow["id"]))["error"]["code"] == -32004

    for name in ("go", "waiting"):
        (dev.project / name).unlink()
    running = send(url, "Wait for me.")
    until((dev.project / "waiting").exists)
    rpc(url, "tasks/cancel", {"id": running["id"]})
    assert "Cancelled by An A2A client" in report(reaches(url, running, "canceled"))


def test_a_task_that_moves_to_another_machine_is_answered_cancelled_and_completed_there(crew):
    crew.model.play(SCRIPT)
    workflow = flow({"MAKE": {}, "CHECK": {"role": "qa", "prompt": "{{taskDescription}}"}})
    shared = {"workflow": workflow, "workspace": {"persistContext": False}}
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
        developer = {"hostname": "dev", "role": "developer", "uri": f"a2a://127.0.0.1:{port}"}
        qa = crew.agent(
            "qa", communication=SERVING, teamMembers=[developer], mailbox={"repoPath": "own"}, **shared
        )
        (qa.folder / "own" / "mailbox").mkdir(parents=True)
        tester = {"hostname": "qa", "role": "qa", "uri": started(qa)}
    dev = crew.agent(communication={"a2a": {"serverPort": port}}, teamMembers=[tester], **shared)
    url = started(dev)

    task = send(url, "Ask me.", blocking=True)
    assert task["status"]["state"] == "input-required" and "Which colour?" in json.dumps(task["status"])
    rpc(url, "tasks/cancel", {"id": task["id"]})
    reaches(url, task, "canceled")

    task = send(url, "Ask me.", blocking=True)
    done = send(url, "Take blue.", taskId=task["id"], blocking=True)
    assert done["status"]["state"] == "completed" and "Painted it blue." in report(done)
    assert [run.outcome for run in qa.runs()] == ["cancelled", "done"]
    assert [run.outcome for run in dev.runs()] == [None, None]

    dev.run("send", "--to", "qa_qa", "-s", "Beside the daemon", "-b", "Take blue.")
    until(lambda: any("Beside the daemon" in mail.subject for mail in crew.mail(repo=qa.folder / "own")))


def test_commands_see_and_cancel_a_queued_task_of_a_stopped_agent_without_its_token(crew, monkeypatch):
    a2a = {"serverPort": 0, "authentication": {"scheme": "apiKey", "tokenEnv": "A2A_TOKEN"}}
    dev, token = crew.agent(communication={"a2a": a2a}), "t0ken-4711-for-tests"
    dev.run("pause")
    monkeypatch.setenv("A2A_TOKEN", token)
    key, asked = {"X-API-Key": token}, message(metadata={"subject": "Paint"})
    task = rpc(started(dev), "message/send", asked, **key)["result"]
    dev.stop()

    monkeypatch.delenv("A2A_TOKEN")
    dev.run("cancel", "paint")
    dev.run("resume")
    monkeypatch.setenv("A2A_TOKEN", token)
    url = started(dev)
    until(lambda: rpc(url, "tasks/get", {"id": task["id"]}, **key)["result"]["status"]["state"] == "canceled")
    assert not crew.model.requests


def test_retention_takes_the_texts_of_ended_tasks_and_a_repeat_is_still_the_same_task(crew):
    crew.model.play(SCRIPT)
    dev = crew.agent(communication=SERVING, metrics={"port": 0})
    url = started(dev)
    done = reaches(url, send(url, "Paint", messageId="paint"), "completed")
    held = reaches(url, send(url, "Ask me.", messageId="asks"), "input-required")
    control.pause(load(dev.path))
    send(url, "Waits")
    assert [each.body for each in mailbox.check_mailbox(load(dev.path)).waiting] == ["Waits"]
    metrics = http.get(f"http://127.0.0.1:{dev.events('metrics_listening')[0]['port']}/metrics")
    assert "mailcrew_queued_messages 1.0" in metrics.text

    dev.configure(workspace={"retainDays": 0.000001})
    until(lambda: not list(dev.workspace.glob("a2a_archive/*_paint.json")))
    assert list(dev.workspace.glob("a2a_archive/*_asks.json")) and get(url, held) == held
    again = send(url, "Paint", messageId="paint")
    assert (again["id"], again["status"]["state"]) == (done["id"], "completed")
    assert done["artifacts"] and not again.get("artifacts") and not again.get("history")
