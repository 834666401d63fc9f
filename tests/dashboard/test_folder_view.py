"""The routes for events, and the token, on the folder of a run that 0.2.0 left half done."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from flowdet.dashboard.access import FILE, Token
from flowdet.dashboard.folder_view import serve_folder
from flowdet.errors import FlowdetError
from flowdet.node import Frame
from flowdet.site.scenes import Scene, Scenes
from tests.cli.watching import get, read_address, reply_to
from tests.media.films import encode
from tests.site.test_clips import CODINGS, NOW, cutting, event, keep, pictures, played

RELEASED = Path(__file__).parents[1] / "released/0.2.0/half/site"
CROSSING = "events?source=gate&zone=fence&label="


@pytest.fixture
def folder(tmp_path):
    graph = shutil.copytree(RELEASED, tmp_path / "run") / "graph.yaml"
    graph.write_text(graph.read_text().replace("@HERE@", "/gone"))
    return graph.parent


@pytest.fixture
def view(folder):
    with contextlib.closing(serve_folder(folder, "0")) as server:
        yield SimpleNamespace(port=server.server_address[1], token=server.token.text)


def answer(view, path):
    status, body = get(view, f"/{path}")
    assert status == 200, body
    return json.loads(body)


def card(view):
    (found,) = answer(view, CROSSING)["events"]
    return found


def test_the_command_serves_the_events_until_it_is_stopped(folder):
    command = [sys.executable, "-m", "flowdet", "view", folder, "--dashboard", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as view:
        try:
            read_address(view)
            first = answer(view, "events?limit=2")
            rest = answer(view, f"events?before={first['next']}")
            assert [one["time"] for one in first["events"] + rest["events"]] == [2.2, 1.3, 1.3]
            assert (rest["next"], rest["total"]) == (None, 3)
            assert answer(view, "choices")["zone"] == ["drive", "fence", "view"]
            assert get(view, "/")[0] == 200
        finally:
            # On Windows a Ctrl-C would reach this process too.
            stop, status = (signal.SIGTERM, 1) if sys.platform == "win32" else (signal.SIGINT, 0)
            view.send_signal(stop)
        assert (view.wait(), view.stderr.read()) == (status, "")


def test_a_port_that_another_view_serves_is_refused(view, folder):
    with pytest.raises(FlowdetError, match="Choose another port"):
        serve_folder(folder, str(view.port))


def test_a_folder_of_no_run_is_refused(tmp_path):
    with pytest.raises(FlowdetError, match="Give the folder of a run"):
        serve_folder(tmp_path, "0")
    assert list(tmp_path.iterdir()) == []


def test_a_card_follows_its_clip_from_waiting_to_gone(view, folder):
    assert card(view)["clip_state"] == "waiting"
    (folder / "report.json").write_text('{"status": "running"}')
    assert card(view)["clip_state"] == "cutting"
    os.utime(folder / "report.json", (0, 0))  # the run was killed
    assert card(view)["clip_state"] == "waiting"
    for port in ("", ".ir"):
        (folder / f"clips/gate-000022-1{port}.mp4").write_text(f"film{port}")
    shutil.rmtree(folder / ".spool-clips")
    ready = card(view)
    assert ready["clip_state"] == "ready"
    films = [(one["port"], get(view, f"/{one['url']}")[1]) for one in ready["clips"]]
    assert films == [("rgb", b"film"), ("ir", b"film.ir")]
    assert get(view, f"/{ready['still']}")[1] == (folder / "clips/gate-000022-1.jpg").read_bytes()
    (folder / "clips/shed-000013-1.mp4").write_text("film")
    assert answer(view, "events?source=shed")["events"][0]["clips"][0]["port"] == "ir"
    shutil.rmtree(folder / "clips")
    assert [card(view)[key] for key in ("clip_state", "clips", "still")] == ["gone", [], None]


def test_events_that_share_a_file_are_each_served_their_own_part_with_its_moment(view, folder):
    keep(folder, encode(folder / "sent.ts", pictures(125), **CODINGS["h264"]))
    events = [event("a", NOW + 1.6), event("b", NOW + 3.2)]
    (folder / "events.jsonl").write_text("".join(json.dumps(one) + "\n" for one in events))
    shutil.rmtree(folder / ".spool-clips")
    with cutting(folder, before_s=1, after_s=1) as (node, _):
        node.process(Frame("gate"), events)
    assert (folder / "clips/a.mp4").samefile(folder / "clips/b.mp4")
    (clip,) = answer(view, "events")["events"][0]["clips"]
    mp4 = get(view, f"/{clip['url']}")[1]
    assert (clip["moment_s"], len(played(mp4))) == (pytest.approx(1.2), 75)  # from 2 s to 5 s
    assert get(view, f"/{clip['url']}", Range="bytes=100-") == (206, mp4[100:])


def test_an_event_keeps_the_zone_and_the_video_of_its_own_time(view, folder):
    def scene():
        return [card(view)[key] for key in ("shape", "size", "file")]

    assert scene() == [{"line": [0.2, 0, 0.2, 1]}, None, None]
    graph = (folder / "graph.yaml").read_text()
    (folder / "graph.yaml").write_text(graph.replace("rgb: synthetic", "rgb: /films/gate.MP4"))
    assert card(view)["file"] == "gate.MP4"
    (folder / "graph.yaml").write_text(graph.replace("rgb: synthetic", "rgb: /films"))
    for index, video, x in [(0, "sunday", 0.1), (20, "monday", 0.3), (23, "tuesday", 0.4)]:
        Scenes(folder).record("gate", index, Scene([64, 48], {"fence": {"line": [x, 0, x, 1]}}, video))
    assert scene() == [{"line": [0.3, 0, 0.3, 1]}, [64, 48], "monday"]


def test_a_value_that_will_not_do_is_named(view):
    for asked in ("since=today", "until=nan", "limit=0", "limit=1.5", "before=7", "before=1.0_zz"):
        status, text = get(view, f"/events?{asked}")
        assert status == 400 and asked.partition("=")[0].encode() in text


def test_the_token_counts_in_the_query_a_header_or_its_cookie(view):
    def status(path, **headers):
        return get(view, path, **{"Authorization": ""} | headers)[0]

    for path in ("/events", "/choices", "/clips/gate-000022-1.jpg", "/events?token=%C3%A9"):
        assert status(path) == status(path, Authorization=f"token {view.token[:-1]}") == 403
    assert status("/healthz") == status("/events", Authorization=f"Bearer {view.token}") == 200
    cookie = reply_to(view, f"/?token={view.token}", Authorization="")[2]["Set-Cookie"].partition(";")[0]
    assert status("/events", Cookie=f'other={{"a": 1}}; {cookie}') == 200
    assert status("/events", Cookie=cookie[:-1]) == 403


def test_the_token_is_kept_for_as_long_as_only_its_owner_can_read_it(tmp_path):
    (token := Token(tmp_path)).keep_in(tmp_path)
    assert Token(tmp_path).text == token.text != Token(None).text
    if sys.platform == "win32":  # there the folder says who may read a file, and its mode does not
        return
    assert (tmp_path / FILE).stat().st_mode & 0o777 == 0o600
    (tmp_path / FILE).chmod(0o644)
    (new := Token(tmp_path)).keep_in(tmp_path)
    assert Token(tmp_path).text == new.text != token.text
