import json

import pytest

import flowdet
from flowdet import GraphError
from flowdet.engine.resume.fingerprint import differences, fingerprint
from flowdet.engine.resume.upgrade import upgrade
from flowdet.graph.load import load_plan
from flowdet.redaction import hide_secrets, hide_url, without_secrets


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://TOKEN@host/a", "https://***@host/a"),
        ("https://TOKEN:@host/a", "https://***@host/a"),
        ("srt://host:9?passphrase=TOKEN&mode=caller", "srt://host:9?passphrase=***&mode=***"),
        ("http://host/a.mjpg?channel=1&auth=TOKEN==&TOKEN", "http://host/a.mjpg?channel=1&auth=***&***"),
        ("http://host/a?VE9LRU4==", "http://host/a?***"),
        ("rtsp://host/user=me_password=TOKEN", "rtsp://host/user=me_password=***"),
        ("rtsps://host:7441/5nPr7RCmueGTKMP7", "rtsps://host:7441/***"),
        ("https://host/services/T0/B0/TOKEN", "https://host/services/***"),
        ("https://host/api/webhooks/12/TOKEN", "https://host/api/webhooks/***"),
        ("https://host/bot12:TOKEN/sendMessage", "https://host/bot***"),
        ("http://relay/a?src=rtsp://me:TOKEN@host/a", "http://relay/a?src=***"),
        ("rtsp://host:554/h264Preview_01_main", "rtsp://host:554/h264Preview_01_main"),
        ("hf://owner/repo@v1/0123456789abcdef0.onnx", "hf://owner/repo@v1/0123456789abcdef0.onnx"),
    ],
)
def test_a_url_is_hidden_by_its_parts(url, shown):
    assert hide_url(url) == hide_url(shown) == shown
    assert hide_secrets(f'"{url}" failed, and {url}.') == f'"{shown}" failed, and {shown}.'


@pytest.mark.parametrize(
    "typed", ["me:{}@10.0.0.5", "/films/rtsp:/me:{}@camera/main", "rtsp//me:{}@camera:554"]
)
def test_the_password_of_a_mistyped_address_is_hidden(typed):
    assert hide_secrets(f"{typed.format('ga#te')} is missing") == f"{typed.format('***')} is missing"


def test_a_message_without_a_secret_is_kept():
    text = "the dashboard is at http://127.0.0.1:8080. See rtsp://cam:554/a@b: it is by me@home.example."
    assert hide_secrets(text) == text


def test_options_are_hidden_by_their_names():
    libav = {"ir": {"headers": "Authorization: Bearer TOKEN"}, "passphrase": "TOKEN", "timeout": "5"}
    plain = {"headers": ["x", "y"], "pad_token": "<pad>", "password": None}
    assert without_secrets({"libav": libav, "http_headers": {"X-Key": "TOKEN"}, **plain}, ()) == {
        "libav": {"ir": {"headers": "***"}, "passphrase": "***", "timeout": "5"},
        "http_headers": {"X-Key": "***"},
        **plain,
    }


NODE = """
def call(image, *, given: object = None, api_key: str = "", count: int = 0) -> None:
    raise RuntimeError(f"refused: {given} {api_key}")
"""


@pytest.fixture
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls.py").write_text(NODE)

    def with_options(**options):
        read = {"type": "reader", "options": {"paths": {"image": "synthetic"}, "count": 1}}
        call = {"type": "calls.py:call", "inputs": {"image": "read"}, "options": options, "on_error": "skip"}
        return {"version": 1, "nodes": {"read": read, "call": call}}

    return with_options


def test_nothing_from_the_environment_reaches_the_run_folder_or_the_log(graph, tmp_path, monkeypatch, capfd):
    variables = {
        "WORD": "my SECRET's\\phrase",
        "HOOK": "https://127.0.0.1:9/SECRET-topic",
        "MANY": "{a: [SECRET3]}",
        "PIN": "864213579",
    }
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    given = ["rtsp://me:${env:WORD}@host/a", "key ${env:WORD}", "${env:HOOK}", "${env:MANY}", "${env:PIN}"]
    options = {"given": given, "api_key": "SECRET4"}
    flowdet.run(graph(**options), out="run", executor="inline")
    written = "".join(path.read_text() for path in (tmp_path / "run").iterdir() if path.is_file())
    said = str(capfd.readouterr())
    assert "refused: " in written and "refused: " in said
    assert "SECRET" not in written + said and variables["PIN"] not in written + said
    again = load_plan("run/graph.yaml").nodes["call"].options["given"]
    assert again == load_plan(graph(**options)).nodes["call"].options["given"]
    with pytest.raises(GraphError) as caught:
        load_plan(graph(count="x" * 70 + "${env:WORD}"))
    assert "my S" not in str(caught.value)


def test_a_resume_notices_every_change_but_that_of_a_credential(graph, monkeypatch):
    def facts(given, value=""):
        monkeypatch.setenv("VALUE", value)
        return fingerprint(load_plan(graph(given=given)))

    def changes(before, now):
        return list(differences(before, now))

    login = "rtsp://me:${env:VALUE}@host/a"
    assert not changes(facts(login, "old word"), facts(login, "new word"))
    assert not changes(facts("${env:VALUE}", "same"), facts("${env:VALUE}", "same"))
    assert not changes(facts("same"), facts("${env:VALUE}", "same"))
    for given in ("${env:VALUE}", "http://host/a.mp4?id=${env:VALUE}"):
        (change,) = changes(facts(given, "SECRET1"), facts(given, "SECRET2"))
        assert "SECRET" not in change
    assert changes(facts("http://host/a.mp4?id=100"), facts("http://host/a.mp4?id=200"))

    # 0.2 stored these as they were given.
    url = "http://me:my SECRET@host/a.mp4?id=100&api_key=SECRET"
    today = facts(url)
    assert "SECRET" not in json.dumps(today)
    for stored_url, is_changed in ((url, False), (url.replace("100", "200"), True)):
        stored = {"call": today["nodes"]["call"] | {'the option "given"': stored_url}}
        upgrade(2, stored, [{"snapshots": {}, "failures": []}], today["nodes"])
        found = changes({"nodes": today["nodes"] | stored}, today)
        assert bool(found) == is_changed and "SECRET" not in str(found)
