import base64
import contextlib
import json
import ssl
import subprocess

import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.graph.load import load_plan
from flowdet.nodes import Notify
from flowdet.site import spool
from tests.media.films import free_port, wait_for
from tests.media.pictures import listening
from tests.receivers import Broker, Webhook
from tests.support import need_program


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
            yield (lambda given: node.process(Frame(), given)), heard
        finally:
            node.close()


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
        webhook.status = lambda event: 200
    assert webhook.events == events(1, 2, 3) and heard.counts == {"sent": 3, "outages": 1}
    assert f"answers {status}" in heard.text and "again" in heard.text


def test_one_that_is_rejected_does_not_block_the_rest(webhook, tmp_path):
    webhook.status = lambda event: 422 if event["time"] == 2 else 200
    with running(tmp_path, webhook.url) as (give, heard):
        give(events(1, 2, 3))
    assert webhook.events == events(1, 3) and heard.counts == {"sent": 2, "rejected": 1}


def test_what_is_unsent_is_reported_and_goes_after_a_restart_within_the_limit(webhook, tmp_path):
    with running(tmp_path, f"http://127.0.0.1:{free_port()}", wait_s=0, max_events=3) as (give, heard):
        give(events(1, 2, 3, 4, 5))
    assert (heard.counts["overflow"], heard.counts["unsent"]) == (2, 3) and "--resume sends" in heard.text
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
        graph(url=url, headers={"X-Key": "SECRET5"}, wait_s=0.3), out=tmp_path, executor="inline"
    )
    assert report["nodes"]["notify"]["counts"]["unsent"] == 1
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
