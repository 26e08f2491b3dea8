"""What the server takes, keeps and refuses. No daemon runs behind it."""

import base64
import json
import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.records.errors import MailcrewError, Refused
from mailcrew.records.message import Order
from mailcrew.transports.a2a import in_transit, read_audit, wire
from mailcrew.workflow import mail, notices
from tests.support.a2a import get, http, message, rpc, send
from tests.support.helpers import program, until
from tests.support.mailboxes import NOON, letter

CARD = "/.well-known/agent-card.json"
TOKEN = "t0ken-4711-for-tests"
HAND_OFF = {
    "type": "workflow", "workflowId": "w", "taskId": "t", "targetState": "A", "targetRole": "dev",
    "taskPrompt": "Go.", "taskState": {"retryCount": 2, "context": {"n": 3}, "history": []},
}  # fmt: skip


def test_the_card_tells_the_role_and_an_address_that_the_caller_can_reach(network):
    written = {
        "description": "Writes code.",
        "skills": [{"id": "rust", "name": "Rust"}],
        "extensions": ["urn:x"],
    }
    node = network.node(a2a={"agentCard": written, "agentCardPath": "card.json"})
    response = http.get(node.url + "/card.json", headers={"Host": "elm.test:4000"})
    card = response.json()
    assert (card["name"], card["description"]) == ("elm_dev", "Writes code.")
    assert [skill["id"] for skill in card["skills"]] == ["dev", "rust"]
    assert card["url"] == "http://elm.test:4000/a2a/jsonrpc" and response.headers["Last-Modified"]
    assert (
        len({(each["protocolBinding"], each["protocolVersion"]) for each in card["supportedInterfaces"]}) == 4
    )
    tag = http.get(node.url + CARD).headers["ETag"]
    assert http.get(node.url + CARD, headers={"If-None-Match": tag}).status_code == 304

    public = network.node("oak_qa", {"publicUrl": "https://crew.test/qa/"})
    port = json.loads((public.workspace / "a2a" / "server.json").read_text())["port"]
    assert http.get(f"http://127.0.0.1:{port}{CARD}").json()["url"] == "https://crew.test/qa/a2a/jsonrpc"


def test_a_task_is_on_disk_when_it_is_answered_and_a_repeat_is_the_same_task(network):
    node = network.node()
    task = send(node.url, "Paint it.", messageId="../a b", metadata={"subject": "Paint", "priority": "high"})
    [file] = (node.workspace / "a2a_inbox").iterdir()
    stored = json.loads(file.read_text())
    assert re.fullmatch(r"\d{8}T\d{6}Z_[\w-]+\.json", file.name) and task["status"]["state"] == "submitted"
    assert [stored[key] for key in ("id", "subject", "content", "priority")] == [
        "../a b",
        "Paint",
        "Paint it.",
        "HIGH",
    ]
    assert stored["to"] == {"hostname": "elm", "role": "dev"}
    assert http.get(node.url + "/a2a/mailbox").json()["messages"][0]["body"] == "Paint it."
    assert http.get(node.url + "/a2a/status").json()["mailbox"]["unread"] == 1

    assert node.take().sender == "elm_dev"
    node.close()
    node = network.node()
    assert send(node.url, "Paint it.", messageId="../a b")["id"] == task["id"]
    assert node.fetch(free=True) == [] and (node.workspace / "a2a_archive" / file.name).exists()
    assert http.get(node.url + "/a2a/archive").json()["messages"][0]["subject"] == "Paint"


def test_only_the_most_urgent_task_is_offered_and_a_full_queue_still_takes_reports(network):
    node = network.node(a2a={"maxQueued": 3})
    for text, priority in (("low", "LOW"), ("first", "NORMAL"), ("second", "NORMAL")):
        send(node.url, text, metadata={"priority": priority})
    assert "queue of elm_dev is full" in rpc(node.url, "message/send", message())["error"]["message"]
    send(node.url, "news", metadata={"messageType": "status"})
    assert [each.message.body for each in node.fetch(free=True)] == ["news", "first"]

    pages = [rpc(node.url, "ListTasks", {"pageSize": 2, "status": "TASK_STATE_SUBMITTED"})["result"]]
    rest = {"pageSize": 2, "status": "TASK_STATE_SUBMITTED", "pageToken": pages[0]["nextPageToken"]}
    pages.append(rpc(node.url, "ListTasks", rest)["result"])
    listed = [task["history"][0]["parts"][0]["text"] for page in pages for task in page["tasks"]]
    assert (listed, pages[1]["totalSize"], pages[1]["nextPageToken"]) == (["second", "first", "low"], 3, "")
    assert [node.take().body for _ in range(4)] == ["news", "first", "second", "low"]


def test_a_client_that_waits_gets_the_task_as_it_stands_when_the_agent_stops(network):
    node = network.node()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(send, node.url, "Slow.", blocking=True)
        until(lambda: node.fetch(free=True))
        node.close()
        assert call.result()["status"]["state"] == "submitted"
    assert in_transit(node.config) == (True, False) and node.url is None
    assert [each.message.body for each in node.waiting("elm_dev", 5)] == ["Slow."]


def test_a_blocking_hand_off_from_the_original_is_answered_once_stored(network):
    node = network.node()
    metadata = {"messageType": "workflow", "fromAgent": "oak_manager", "subject": "[Workflow] A: t"}
    task = send(node.url, "", {"kind": "data", "data": HAND_OFF}, blocking=True, metadata=metadata)
    assert (task["status"]["state"], task["artifacts"][0]["name"]) == ("completed", "response")
    taken = node.take()
    assert (taken.sender, json.loads(taken.body)) == ("oak_manager", HAND_OFF)
    assert mail.payload(taken).task_state.context == {"n": "3"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_that_the_original_left_are_read_and_a_damaged_one_blocks_nothing(network, encoding):
    node = network.node(a2a={"listen": False})
    left = {"id": "x", "from": {"hostname": "oak", "role": "manager"}, "subject": "S", "content": ""}
    left |= {"timestamp": "2031-04-02T09:15:07.120Z", "messageType": "workflow", "payload": HAND_OFF}
    node.close()
    (node.workspace / "a2a_inbox" / "1_torn.json").write_text('{"id": ')
    (node.workspace / "a2a_inbox" / "2_x.json").write_text(json.dumps(left), encoding)
    (node.workspace / "a2a" / "tasks.db").write_text("This is not a database. " * 100)
    taken = network.node(a2a={"listen": False}).take()
    assert (taken.sender, mail.payload(taken).task_id) == ("oak_manager", "t")
    assert "not a message" in (node.workspace / "a2a_archive/rejected/1_torn.reason.txt").read_text()


def test_files_become_attachments_and_links_are_not_fetched(network):
    node, site = network.node(), network.stranger(lambda path, body: (200, {}))
    file = {"kind": "file", "file": {"name": "../../spec.txt", "bytes": base64.b64encode(b"\0spec").decode()}}
    send(
        node.url,
        "See.",
        file,
        {"kind": "file", "file": {"uri": site.url}},
        {"kind": "data", "data": {"n": 1}},
    )
    taken = node.take()
    [path] = map(node.folder.attachment, taken.attachments)
    assert (path.name, path.read_bytes()) == ("spec.txt", b"\0spec")
    assert site.url in taken.body and '"n": 1\n' in taken.body and not site.seen


@pytest.mark.parametrize(
    ("scheme", "header"),
    [("bearer", {"Authorization": f"Bearer {TOKEN}"}), ("apiKey", {"X-API-Key": TOKEN})],
)
def test_every_route_but_the_card_and_health_needs_the_token(network, monkeypatch, scheme, header):
    monkeypatch.setenv("CREW_TOKEN", TOKEN)
    node = network.node(a2a={"authentication": {"scheme": scheme, "tokenEnv": "CREW_TOKEN"}})
    wrong = {name: value + "x" for name, value in header.items()}
    for path in (
        "/a2a/status",
        "/a2a/mailbox",
        "/a2a/archive",
        "/a2a/rest/tasks",
        "/a2a/rest/v1/tasks/1",
        "/x",
    ):
        assert [http.get(node.url + path, headers=given).status_code for given in ({}, wrong)] == [401, 401]
    assert "token" in rpc(node.url, "message/send", message(), **wrong)["error"]["message"]
    assert node.fetch(free=True) == [] and http.get(node.url + "/health").json()["status"] == "ok"
    assert scheme in http.get(node.url + CARD).json()["securitySchemes"]
    assert "result" in rpc(node.url, "message/send", message(), **header)

    def calls():
        return [entry.status for entry in read_audit(node.config) if entry.method == "message/send"]

    assert until(calls) == ["success"] and TOKEN not in str(read_audit(node.config))
    assert any("missing or wrong" in (entry.error or "") for entry in read_audit(node.config))


def test_bad_requests_are_refused_with_the_reason_and_queue_nothing(network):
    node = network.node(a2a={"maxBodyMB": 1})
    address, kind = node.url + "/a2a/jsonrpc", {"Content-Type": "application/json"}
    for large in (b" " * (2**20 + 1), iter([b" " * 2**20, b" "])):
        refusal = http.post(address, content=large, headers=kind)
        assert refusal.status_code == 413 and "maxBodyMB" in refusal.text
    assert (
        http.post(address, content="{}", headers={"Content-Type": "text/plain"}).json()["error"]["code"]
        == -32005
    )
    assert http.post(address, content="{", headers=kind).json()["error"]["code"] == -32700
    for browser in ({"Origin": "https://page.test"}, {"Host": "page.test"}):
        assert "this machine" in rpc(node.url, "message/send", message(), **browser)["error"]["message"]
    assert "empty" in rpc(node.url, "message/send", message(" "))["error"]["message"]
    assert rpc(node.url, "tasks/get", {"id": "none"})["error"]["code"] == -32001
    assert rpc(node.url, "message/send", message(taskId="none"))["error"]["code"] == -32001
    assert node.fetch(free=True) == []


def test_a_clients_task_may_have_the_subject_of_a_report(network):
    node = network.node()
    rpc(node.url, "message/send", message(metadata={"subject": "Escalation: the login is broken"}))
    [delivery] = node.fetch(free=True)
    assert not notices.is_notice(delivery.message)


def test_a_client_cannot_approve(network):
    node = network.node()
    order = Order(id="o", action="approve", task="t", by="me", at=NOON).model_dump_json()
    as_peer = {"mailcrew": {"date": NOON.isoformat(), "subject": "approve", "kind": "control"}}
    for metadata, why in (({"messageType": "control"}, "cannot give orders"), (as_peer, "team's secret")):
        assert why in rpc(node.url, "message/send", message(order, metadata=metadata))["error"]["message"]
    assert node.fetch(free=True) == []


def test_push_notifications_go_only_to_the_configured_webhook(network):
    hook, other = (network.stranger(lambda path, body: (200, {})) for _ in range(2))
    node = network.node(a2a={"pushNotifications": {"enabled": True, "webhookUrl": hook.url}})

    def asking(url):
        wish = {"blocking": False, "pushNotificationConfig": {"url": url, "token": "mine"}}
        return rpc(node.url, "message/send", message() | {"configuration": wish})

    assert "only to the webhook" in asking(other.url)["error"]["message"]
    task = asking(hook.url)["result"]
    [(_, headers, body)] = until(lambda: hook.seen)
    assert (body["task"]["id"], headers["X-A2A-Notification-Token"]) == (task["id"], "mine")
    assert get(node.url, task)["status"]["state"] == "submitted" and not other.seen


def test_tls_works_with_a_private_authority(network, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=elm -days 2"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    node = network.node(a2a={"tls": {"enabled": True, "certPath": cert, "keyPath": key}})
    trusting = httpx.get(node.url + CARD, verify=ssl.create_default_context(cafile=cert), trust_env=False)
    assert trusting.json()["url"].startswith("https://")

    wary = network.node("ash_qa", None, {"elm_dev": node.url}, start=False)
    wary.send(letter(body="Not trusted."))
    wary.close()
    assert "CERTIFICATE_VERIFY_FAILED" in wary.unpushed()
    sender = network.node(
        "oak_manager", {"listen": False, "tls": {"caPath": "cert.pem"}}, {"elm_dev": node.url}
    )
    sender.send(letter(body="Trusted."))
    assert node.take().body == "Trusted."


def test_a_server_that_cannot_start_says_why_and_a_stand_in_starts_none(network):
    port = int(network.node().url.rpartition(":")[2])
    faults = {
        "gRPC is not supported": {"transport": "grpc"},
        "Set the variable UNSET": {"authentication": {"scheme": "bearer", "tokenEnv": "UNSET"}},
        "PEM files": {"tls": {"enabled": True, "certPath": "none", "keyPath": "none"}},
        "Choose another": {"serverPort": port},
    }
    for why, a2a in faults.items():
        with pytest.raises(MailcrewError, match=why):
            network.node("oak_qa", a2a)
        stand_in = network.node("ash_qa", a2a, start=False)
        stand_in.serving = False
        stand_in.start(lambda: None)
        assert stand_in.url is None and stand_in.fetch(free=False) == []


ANY_JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["workflow", "oob", "status", "control", "HIGH"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["kind", "role", "date", "type"]), inner),
    max_leaves=4,
)
KEYS = st.sampled_from(["subject", "priority", "messageType", "fromAgent", "mailcrew"])


@settings(max_examples=150)
@given(st.lists(st.text(), max_size=2), st.lists(ANY_JSON, max_size=2), st.dictionaries(KEYS, ANY_JSON))
def test_whatever_a_client_sends_is_mail_or_a_refusal_and_never_an_order(texts, data, metadata):
    sent = wire.ClientMessage(id="m", texts=texts, data=data, links=[], files=[], metadata=metadata)
    try:
        taken = wire.to_mail(sent, "elm_dev", set, NOON)
    except Refused as refusal:
        assert str(refusal)
    else:
        assert taken.kind != "control" and taken.subject
