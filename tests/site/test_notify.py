import base64
import contextlib
import email
import json
import socket
import ssl
import subprocess
import threading

import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.graph.load import load_plan
from flowdet.nodes import Notify
from flowdet.site import notify, spool
from flowdet.site.delivery import retry_after
from tests.media.films import free_port, wait_for
from tests.media.pictures import listening
from tests.receivers import Broker, Webhook
from tests.support import need, need_program


def events(*numbers):
    return [{"id": f"gate-{number}", "source": "gate", "time": number, "zone": "é"} for number in numbers]


@contextlib.contextmanager
def running(folder, url, **options):
    """Gives a function that hands it events, and what it notes and counts."""
    node = Notify(url=url, **{"wait_s": 60} | options)
    node.out_dir = folder
    node.preflight()
    with listening() as heard:
        node.setup()
        try:
            yield (lambda given, index=0: node.process(Frame(index=index), given)), heard
        finally:
            node.close()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(notify, "BACK_OFF_S", (0.02,))
    monkeypatch.setattr(notify, "_ENDING_BACK_OFF_S", 0.02)


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


def test_a_webhook_gets_json_with_its_login_and_headers(webhook, tmp_path):
    url = webhook.url.replace("//", "//me:p%40ss@") + "/a b/ü?key=1"
    with running(tmp_path, url, headers={"X-Key": 123}) as (give, heard):
        give([{"id": "a", "box": np.array([1.5, 2]), "track": np.int64(3)}, {"no": "id"}, {"no": "id"}])
        give(None)
    assert webhook.events == [{"id": "a", "box": [1.5, 2], "track": 3}, {"no": "id"}, {"no": "id"}]
    path, headers = webhook.requests[0]
    assert path == "/a%20b/%C3%BC?key=1" and heard.counts == {"sent": 3}
    assert headers["X-Key"] == "123" and headers["Content-Type"] == "application/json"
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"me:p@ss"


def test_a_receiver_that_hangs_holds_nothing_up(webhook, tmp_path):
    webhook.open.clear()
    with running(tmp_path, webhook.url, answer_s=600) as (give, _):
        for number in range(20):
            give(events(number))
        assert not webhook.events
        webhook.open.set()
    assert webhook.events == events(*range(20))


@pytest.mark.parametrize("status", [302, 401, 429, 503])
def test_they_wait_in_order_through_an_outage(webhook, tmp_path, status):
    webhook.status = lambda event: status
    with running(tmp_path, webhook.url) as (give, heard):
        give(events(1, 2, 3))
        wait_for(lambda: len(webhook.requests) >= 2)
        assert f"answers {status}" in heard.standing
        webhook.status = lambda event: 200
    assert webhook.events == events(1, 2, 3) and heard.counts == {"sent": 3, "outages": 1}
    assert f"answers {status}" in heard.text and "again" in heard.text and heard.standing is None


@pytest.mark.parametrize("status", [400, 409, 415, 500])
def test_rejected_ones_block_nothing_and_are_kept_for_a_restart(webhook, tmp_path, status):
    webhook.status = lambda event: status if event["time"] in (2, 3) else 200
    with running(tmp_path, webhook.url) as (give, heard):
        give(events(1, 2, 3, 4, 5))
    assert sorted(event["time"] for event in webhook.events) == [1, 4, 5]
    assert (heard.counts["sent"], heard.counts["rejected"]) == (
        3,
        2,
    ) and "2 event(s) were rej" in heard.standing
    kept = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("rejected/node/*"))]
    assert [one["event"] for one in kept] == events(2, 3) and str(status) in kept[0]["extra"]["rejected"]

    webhook.status = lambda event: 409 if event["time"] == 2 else 200
    with running(tmp_path, webhook.url) as (give, heard):
        give(events(6))
    assert webhook.events[3:] == events(3, 6) and len([*tmp_path.glob("rejected/node/*")]) == 1


def test_a_conflict_over_one_that_is_sent_again_means_that_it_has_arrived(webhook, tmp_path):
    answers = iter([504, 409, 200])
    webhook.status = lambda event: next(answers)
    with running(tmp_path, webhook.url) as (give, heard):
        give(events(1, 2))
    assert heard.counts == {"sent": 2, "outages": 1} and heard.standing is None


def test_an_answer_that_trickles_is_given_up_and_is_no_success(webhook, tmp_path):
    webhook.status = lambda event: None
    with running(tmp_path, webhook.url, answer_s=0.2, wait_s=0) as (give, heard):
        give(events(1))
        wait_for(lambda: heard.standing)
        assert "timed out" in heard.standing and not heard.counts["sent"]


def test_it_waits_as_long_as_the_receiver_asks_even_when_the_run_ends(webhook, tmp_path):
    answers = iter([429, 200])
    webhook.status, webhook.headers = lambda event: next(answers), {"Retry-After": "0.4"}
    with running(tmp_path, webhook.url) as (give, _):
        give(events(1))
    assert webhook.events == events(1) and webhook.times[1] - webhook.times[0] >= 0.39


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [("7", 7), ("Mon, 01 Jan 2001 00:01:30 GMT", 90), ("1e99", 3600), ("-1", 0), ("nan", 0), ("soon", 0)],
)
def test_retry_after_is_seconds_or_a_date_on_the_receivers_clock(asked, seconds):
    headers = email.message_from_string(f"Retry-After: {asked}\nDate: Mon, 01 Jan 2001 00:00:00 GMT\n")
    assert retry_after(headers) == seconds


def test_equal_events_are_all_sent_but_not_those_of_a_frame_that_comes_again(webhook, tmp_path):
    door = {"id": "door", "state": "open"}
    for indices in ([0, 1], [1, 2]):
        with running(tmp_path, webhook.url) as (give, _):
            for index in indices:
                give([door, door], index)
    assert webhook.events == [door] * 6


def test_a_template_shapes_the_body(webhook, tmp_path):
    for number, body in enumerate([{"text": "{zone} at {source}"}, "{zone} at {source}"]):
        with running(tmp_path, webhook.url, body=body) as (give, _):
            give(events(number))
    assert webhook.events == [{"text": "é at gate"}, "é at gate"]


def test_what_is_unsent_is_reported_and_goes_after_a_restart_within_the_limit(webhook, tmp_path):
    with running(tmp_path, f"http://127.0.0.1:{free_port()}", wait_s=0, max_events=3) as (give, heard):
        give(events(1, 2, 3, 4, 5))
    assert (heard.counts["overflow"], heard.counts["unsent"]) == (2, 3) and "--resume sends" in heard.text
    assert "3 event(s) had not reached" in heard.standing and "2 event(s) were dropped" in heard.standing
    (next(tmp_path.glob(".spool-*")) / "000000000009.json").write_bytes(b"\0\0")  # as a power cut leaves it
    with running(tmp_path, webhook.url) as (give, _):
        give(events(5, 6))  # a resumed file gives its last frames again
    assert webhook.events == events(3, 4, 5, 6)


def test_it_catches_up_on_logged_events_that_a_kill_kept_from_it(webhook, tmp_path):
    def log(*numbers):
        (tmp_path / "events.jsonl").write_text(
            "".join(json.dumps(one) + "\n" for one in events(*numbers)) + '{"id'
        )

    log(1, 2)  # 1 is from before there was a notify, and 2 is on its way
    with running(tmp_path, webhook.url, catch_up=True) as (give, _):
        give(events(2, 3))
    log(1, 2, 3, 4, 5)
    for _ in range(2):
        with running(tmp_path, webhook.url, catch_up=True) as (give, _):
            give(events(5))
    assert webhook.events == events(2, 3, 4, 5)


def test_the_spools_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "REMEMBERED", 5)
    kept = spool.Spool(tmp_path)
    kept.catch_up([])
    for event in events(*range(40), 39, 36):
        kept.add(event)
    assert len(kept) == 40 and len((tmp_path / "taken").read_text().splitlines()) <= 10


def test_mqtt_outlasts_its_broker(tmp_path):
    with Broker(tmp_path) as broker:
        with running(tmp_path, broker.url) as (give, heard):
            give(events(1))
            wait_for(lambda: heard.counts["sent"])
            broker.stop()
            give(events(2, 3))
            wait_for(lambda: heard.counts["outages"])
            broker.start()
        wait_for(lambda: broker.events[-1:] == events(3))
        assert list({one["id"]: one for one in broker.events}.values()) == events(1, 2, 3)

        with running(tmp_path, broker.url.replace(Broker.PASSWORD, "mistyped"), wait_s=0) as (give, wrong):
            give(events(4))
            wait_for(lambda: wrong.notes)
    assert (
        "Not authorized" in wrong.text and "mistyped" not in wrong.text and Broker.PASSWORD not in heard.text
    )


def test_mqtt_tells_a_denied_topic_and_a_message_that_is_too_large_from_sent_ones(tmp_path):
    (tmp_path / "acl").write_text(f"user me\ntopic read {Broker.TOPIC}\npattern write site/%c\n")
    with Broker(tmp_path, f"acl_file {tmp_path}/acl\nmax_packet_size 1000\n") as broker:
        with running(tmp_path, broker.url, wait_s=0) as (give, denied):
            give(events(1))
            wait_for(lambda: denied.standing)
        with running(tmp_path, broker.url, client_id="events") as (give, allowed):
            give([{"id": "x" * 2000}, *events(2)])
        wait_for(lambda: broker.events == events(1, 2))
    assert "Not authorized" in denied.standing and not denied.counts["sent"]
    assert (allowed.counts["sent"], allowed.counts["rejected"]) == (2, 1)


def test_a_broker_without_mqtt_5_gets_3_1_1(tmp_path):
    """The broker is emulated: it refuses the one version, and confirms a message in the other."""
    need("paho")
    versions = []

    def serve(server):
        for _ in range(2):
            with server.accept()[0] as link:
                versions.append(link.recv(1000)[8])
                link.sendall(bytes([0x20, 2, 0, versions[-1] == 5]))
                if link.recv(1000)[:1] == b"\x32":
                    link.sendall(bytes([0x40, 2, 0, 1]))
                    link.recv(1000)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        with running(tmp_path, f"mqtt://127.0.0.1:{server.getsockname()[1]}/a") as (give, heard):
            give(events(1))
    assert versions == [5, 4] and heard.counts == {"sent": 1} and "does not speak MQTT 5" in heard.text


@pytest.mark.parametrize("kind", ["https", "mqtts"])
def test_tls_is_verified(kind, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    making += " -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [need_program("openssl"), *making.split(), "-out", certificate, "-keyout", key], check=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    settings = f"certfile {certificate}\nkeyfile {key}\n"
    with Webhook(context) if kind == "https" else Broker(tmp_path, settings, certificate) as receiver:
        with running(tmp_path, receiver.url) as (give, heard):
            give(events(1))
            wait_for(lambda: heard.notes)
            assert "certificate verify failed" in heard.text and not receiver.events
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        wait_for(lambda: receiver.events == events(1))


def graph(**options):
    def alarms():
        yield events(1)

    nodes = {
        "alarms": {"type": alarms},
        "notify": {"type": "notify", "inputs": {"events": "alarms"}, "options": options},
    }
    return {"nodes": nodes}


def test_no_secret_reaches_the_run_folder_or_the_terminal(webhook, tmp_path, capfd):
    webhook.status = lambda event: 503
    url = webhook.url.replace("//", "//SECRET1:SECRET2@") + "/hooks/SECRET3?key=SECRET4"
    report = flowdet.run(
        graph(url=url, headers={"X-Key": "SECRET5"}, body={"key": "SECRET6"}, wait_s=0.3),
        out=tmp_path,
        executor="inline",
    )
    assert report["nodes"]["notify"]["counts"]["unsent"] == 1 and "trouble" in report["nodes"]["notify"]
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert "SECRET" not in f"{written} {capfd.readouterr()}" and f"{webhook.url}/***" in str(written)


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("127.0.0.1/SECRET", "should be an http"),
        ("ftp://127.0.0.1/SECRET", "should be an http"),
        ("http:///SECRET", "with a host"),
        ("http://127.0.0.1:port/SECRET", "cannot be read"),
        ("mqtt://me:SE/CRET@127.0.0.1/a", "%2F"),
        ("mqtt://127.0.0.1", "topic"),
        ("mqtt://127.0.0.1/site/#", "topic"),
    ],
)
def test_a_bad_url_is_refused_unquoted(url, fault):
    with pytest.raises(flowdet.GraphError, match=fault) as caught:
        load_plan(graph(url=url))
    assert "CRET" not in str(caught.value)


@pytest.mark.parametrize("given", [{"id": 1}, ["text"], [{"when": object()}], [{"score": float("nan")}]])
def test_what_is_no_list_of_events_is_an_error(webhook, tmp_path, given):
    with running(tmp_path, webhook.url) as (give, _), pytest.raises(FlowdetError, match="vent"):
        give(given)
