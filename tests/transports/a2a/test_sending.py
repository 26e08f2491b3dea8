"""Mail for peers: ours, the original, and those that are away or refuse."""

import json
import socket
import threading

import pytest

from mailcrew.records.errors import MailcrewError, Refused
from mailcrew.records.message import Order
from mailcrew.settings.load import load
from mailcrew.transports.a2a import in_transit, known_peers, probe, read_audit
from mailcrew.transports.router import Router
from mailcrew.workflow import mail
from tests.support.helpers import until
from tests.support.isolated import isolated
from tests.support.mailboxes import NOON, letter

BEARER = {"scheme": "bearer", "token": "t0ken-4711-for-tests"}


def order(action):
    return mail.control(Order(id=action, action=action, task="t", by="me", at=NOON), "elm_dev")


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_every_field_survives_the_trip(network, tmp_path, monkeypatch, binding):
    monkeypatch.setenv("TEAM", "team-secret-0815")
    shared = {"authentication": BEARER, "teamTokenEnv": "TEAM", "transport": binding}
    elm = network.node(a2a=shared)
    oak = network.node("oak_manager", shared | {"listen": False}, {"elm_dev": elm.url.replace("http", "a2a")})
    (tmp_path / "plan é.bin").write_bytes(bytes(range(256)))
    attachments = [oak.folder.attach(tmp_path / "plan é.bin"), "gone/missing.txt"]
    for sent in (
        letter(body=" two\r\nlines\0 é\n", priority="LOW", task_id="t", hops=3, attachments=attachments),
        letter(body="", kind="status", standing="held", in_reply_to="m0"),
        letter(body='{"type": "workflow",  "big": 12345678901234567890}', kind="workflow"),
        order("approve"),
    ):
        oak.send(sent)
        assert elm.take() == sent
    assert elm.folder.attachment(attachments[0]).read_bytes() == bytes(range(256))
    until(lambda: not oak.settling())
    assert [(e.direction, e.remote_agent, e.status) for e in read_audit(oak.config, 2)] == [
        ("outbound", "elm_dev", "success")
    ] * 2
    assert (
        until(lambda: [e for e in read_audit(elm.config) if e.remote_agent == "oak_manager"])[0].direction
        == "inbound"
    )


def test_the_original_gets_text_and_data_in_0_3_and_neither_our_token_nor_orders(network):
    elsewhere = network.stranger(lambda path, body: (500, {}))
    card = {
        "name": "elm_dev",
        "protocolVersion": "0.3.0",
        "url": f"{elsewhere.url}/a2a/jsonrpc",
        "skills": [],
    }
    task = {"kind": "task", "id": "1", "contextId": "1", "status": {"state": "completed"}}
    original = network.stranger(
        lambda path, body: (200, {"jsonrpc": "2.0", "id": body["id"], "result": task} if body else card)
    )
    oak = network.node("oak_manager", {"listen": False, "authentication": BEARER}, {"elm_dev": original.url})
    oak.send(order("cancel"))
    oak.send(letter(kind="workflow", body='{"type": "workflow", "retryCount": 1}', priority="HIGH"))
    until(lambda: not oak.settling())

    [(path, headers, body)] = [call for call in original.seen if call[2]]
    sent = body["params"]["message"]
    assert (path, body["method"], body["params"]["configuration"]["blocking"]) == (
        "/a2a/jsonrpc",
        "message/send",
        True,
    )
    assert sent["parts"][0]["text"] and sent["parts"][1]["data"] == {"type": "workflow", "retryCount": 1}
    assert sent["metadata"] == {
        "subject": "Do it",
        "priority": "HIGH",
        "messageType": "workflow",
        "fromAgent": "oak_manager",
    }
    assert "Authorization" not in headers and not elsewhere.seen and oak.problem() is None


def test_mail_that_a_one_off_command_could_not_deliver_waits_for_the_daemon(network):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        peers = {"elm_dev": f"a2a://127.0.0.1:{port}"}
        daemon = network.node("oak_manager", None, peers, stuckTimeoutMs=1000)
        command = network.node("oak_manager", None, peers, start=False)
        for body in ("first", "second"):
            command.send(letter(body=body))
        command.close()
        assert "does not answer" in command.unpushed() and command.backlog("elm_dev") == 2
        assert in_transit(daemon.config) == (False, True)
        assert "Mail for elm_dev waits" in until(daemon.problem)
    elm = network.node(a2a={"serverPort": port})
    assert [elm.take().body, elm.take().body] == ["first", "second"]
    until(lambda: daemon.problem() is None and not daemon.settling())
    assert in_transit(daemon.config) == (False, False)


def test_a_task_that_has_not_left_is_listed_and_a_cancel_keeps_it_from_a_foreign_peer(crew, network):
    up = threading.Event()
    card = {"name": "other", "protocolVersion": "0.3.0", "skills": []}
    other = network.stranger(lambda path, body: (200, card) if up.is_set() else (503, {}))
    card["url"] = other.url
    dev = crew.agent(teamMembers=[{"hostname": "ash", "role": "qa", "uri": other.url}])
    dev.run("send", "--to", "ash_qa", "-s", "Paint", "-b", "Go.")
    assert [(task["id"], task["status"]) for task in dev.json("status", "--team")["tasks"]] == [
        ("paint", "queued")
    ]
    dev.run("cancel", "paint")
    up.set()
    dev.once()
    assert dev.events("a2a_withdrawn") and not any(body for _, _, body in other.seen)
    assert dev.json("status", "--team")["tasks"] == []


def test_a_refused_message_is_kept_reported_and_tried_again_at_the_next_start(network):
    elm = network.node(a2a={"maxBodyMB": 1})
    oak = network.node("oak_manager", None, {"elm_dev": elm.url})
    oak.send(letter(subject="Large", body="x" * 1_100_000))
    oak.send(letter(body="Small."))
    assert elm.take().body == "Small."
    assert all(words in until(oak.problem) for words in ("'Large' was not delivered", "maxBodyMB", "refused"))
    oak.close()

    roomy = network.node("elm_roomy")
    oak = network.node("oak_manager", None, {"elm_dev": roomy.url})
    assert roomy.take().subject == "Large" and oak.problem() is None


def test_a_wrong_token_and_an_order_without_the_teams_secret_reach_a_person(network):
    elm = network.node(a2a={"authentication": BEARER})
    stranger = network.node("ash_qa", None, {"elm_dev": elm.url})
    stranger.send(letter())
    assert "peerAuthentication" in until(stranger.problem)
    assert stranger.backlog("elm_dev") == 1 and not stranger.settling()

    oak = network.node(
        "oak_manager", {"listen": False, "peerAuthentication": {"elm_dev": BEARER}}, {"elm_dev": elm.url}
    )
    oak.send(order("approve"))
    oak.send(order("cancel"))
    assert "teamTokenEnv" in until(oak.problem) and mail.payload(elm.take()).action == "cancel"


def test_cancelling_a_peers_queued_task_tells_the_peer(network):
    oak = network.node("oak_manager")
    elm = network.node(peers={"oak_manager": oak.url})
    command = network.node("oak_manager", None, {"elm_dev": elm.url}, start=False)
    command.send(asked := letter())
    command.send(mail.control(Order(id="o", action="cancel", task=asked.id, by="me", at=NOON), "elm_dev"))
    until(lambda: len(elm.fetch(free=True)) == 2)
    assert elm.take().kind == "control" and elm.fetch(free=True) == []
    report = oak.take()
    assert (report.standing, report.in_reply_to) == ("cancelled", asked.id)


def test_known_urls_join_the_team_and_stay_while_they_are_away(network):
    elm = network.node(a2a={"agentCard": {"name": "The Elm", "description": "Writes code."}})
    odd = network.stranger(
        lambda path, body: (200, {"name": "../Some Agent", "skills": 3, "capabilities": []})
    )
    urls = {"listen": False, "knownAgentUrls": [elm.url, odd.url]}
    oak = network.node("oak_manager", urls, start=False)
    assert [(m.address, m.description) for m in oak.members()] == [
        ("elm_dev", "Writes code."),
        ("some-agent_agent", ""),
    ]
    oak.send(letter(body="Found you."))
    assert elm.take().body == "Found you."

    url = elm.url
    assert [peer.member.address for peer in known_peers(oak.settings)] == ["elm_dev", "some-agent_agent"]
    assert probe(oak.settings, url).card["name"] == "The Elm"
    with pytest.raises(Refused, match="not a configured peer"):
        probe(oak.settings, f"{odd.url}/other")
    elm.close()
    assert network.node("oak_manager", urls, start=False).reaches("elm_dev")
    assert json.loads((oak.workspace / "a2a" / "peers.json").read_text())[url]["role"] == "dev"


@isolated
def test_mdns_finds_only_those_who_opt_in_and_an_open_address_needs_a_token(network):
    quiet, elm, oak = (
        network.node("ash_qa"),
        network.node(a2a={"mdns": True}),
        network.node("oak_manager", {"mdns": True}),
    )
    until(lambda: oak.reaches("elm_dev") and elm.reaches("oak_manager"), "the agents to find each other")
    oak.send(letter(body="Found you."))
    assert elm.take().body == "Found you."
    assert not quiet.members() and not oak.reaches("ash_qa")
    with pytest.raises(MailcrewError, match=r"needs communication\.a2a\.authentication"):
        network.node("fir_qa", {"host": "0.0.0.0"})


def test_a_members_uri_counts_however_its_scheme_is_spelt(crew):
    dev = crew.agent(teamMembers=[{"hostname": "qa", "role": "qa", "uri": "HTTP://127.0.0.1:1"}])
    assert Router(load(dev.path)).transports[0].name == "a2a"
