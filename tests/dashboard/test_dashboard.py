import contextlib
import socket
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from flowdet.dashboard.access import Token
from flowdet.dashboard.server import MAX_CONNECTIONS, host_is_ours, read_address
from flowdet.dashboard.view import Viewer, with_view
from flowdet.errors import GraphError
from flowdet.graph.load import load_plan
from flowdet.node import Frame
from tests.cli.watched_nodes import HOSTILE
from tests.cli.watching import NODES, ONE_CAMERA, get, metrics, reply_to, state, watched
from tests.media.films import film
from tests.runs import chain, node, saved, until
from tests.support import cli, read_lines, read_report


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("dashboard"), ONE_CAMERA)


@pytest.fixture(scope="module")
def run(graph):
    with watched(graph, graph.parent / "run") as run:
        yield run


def picture(run):
    jpeg = until(lambda: get(run, "/view.jpg")[1])
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int)


def test_the_view_has_colour_beside_thermal_with_the_box_on_both(run):
    view = picture(run)
    assert view.shape == (120, 320, 3)
    assert np.allclose([view[10, 10], view[10, 170]], [(0, 0, 200), (90, 90, 90)], atol=12)
    assert view[100, 70, 1] > view[70, 70, 1] + 50
    assert view[100, 230, 1] > view[70, 230, 1] + 30


def test_metrics_parse_as_prometheus_and_add_up(run):
    until(lambda: all(state(run)["frames"][outcome] for outcome in ("dropped", "failed")))
    until(lambda: state(run)["nodes"]["find"]["memory_mb"])
    found = metrics(run)
    assert found["flowdet_frames_total", "done"] == found[("flowdet_latency_seconds_count",)] > 0
    assert found["flowdet_frames_total", "failed"] == 1
    assert found["flowdet_frames_total", "dropped"] > 0
    assert found["flowdet_node_events_total", HOSTILE + '"', "read"] == 1
    assert found["flowdet_node_replicas", "find"] == 1
    assert 1e6 < found["flowdet_node_memory_bytes", "find"] < 1e9
    assert ("flowdet_node_memory_growth_bytes_per_second", "find") in found
    for outcome in ("done", "dropped", "failed"):
        assert found["flowdet_source_frames_total", outcome, "read"] == found["flowdet_frames_total", outcome]
    until(lambda: (now := metrics(run))["flowdet_source_fps", "read"] == now[("flowdet_fps",)] > 0)


def test_it_is_read_only_and_answers_only_to_its_own_name(run):
    for path in ("/", "/state", "/view.jpg", "/metrics", "/healthz"):
        assert get(run, path, Host=f"elsewhere.example:{run.port}")[0] == 403
        assert b"hunter2" not in get(run, path)[1]
    assert get(run, "/", Host=f"localhost:{run.port}")[0] == 200
    assert get(run, "/", "HEAD") == (200, b"")
    assert [get(run, "/", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
    assert [get(run, path)[0] for path in ("/report.json", "/view.jpg?source=nobody")] == [404] * 2
    assert get(run, "/state?after=soon")[0] == 200


def test_all_but_the_metrics_and_the_health_need_the_token_which_the_run_folder_keeps(run):
    for path in ("/", "/state", "/stream", "/view.jpg", "/next.jpg", "/events", "/choices", "/clips/a.jpg"):
        assert get(run, path, Authorization="")[0] == 403
    assert get(run, "/metrics", Authorization="")[0] == 200
    until(lambda: get(run, "/healthz", Authorization="")[0] == 200)
    assert Token(run.out).text == run.token


def test_stalled_browsers_stall_neither_the_graph_nor_another_browser(run):
    with contextlib.ExitStack() as stalled:
        for number in range(MAX_CONNECTIONS + 10):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", run.port)))
            never_read = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500
            connection.sendall(never_read if number > MAX_CONNECTIONS + 6 else b"GET / HT")
        before = state(run)["frames"]["done"]
        until(lambda: state(run)["frames"]["done"] > before + 20)
        assert picture(run).size


def test_a_port_in_use_refuses_the_run_before_it_makes_a_folder(run, graph, tmp_path):
    result = cli("run", graph, "--dashboard", run.port, "--out", tmp_path / "run", status=2)
    assert "Choose another port" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("asked", "status", "part", "described"),
    [
        ("", 200, slice(None), None),
        ("bytes=0-", 206, slice(None), "bytes 0-599999/600000"),
        ("bytes=10-19", 206, slice(10, 20), "bytes 10-19/600000"),
        ("bytes=300000-999999", 206, slice(300_000, None), "bytes 300000-599999/600000"),
        ("bytes=-5", 206, slice(-5, None), "bytes 599995-599999/600000"),
        ("bytes=600000-", 416, slice(0), "bytes */600000"),
        ("bytes=0-1,5-6", 200, slice(None), None),
    ],
)
def test_a_clip_is_served_in_ranges(run, asked, status, part, described):
    (run.out / "clips").mkdir(exist_ok=True)
    (run.out / "clips/gate é #1.mp4").write_bytes(data := np.random.default_rng(0).bytes(600_000))
    got, body, headers = reply_to(run, f"/clips/{quote('gate é #1.mp4')}", Range=asked)
    assert (got, headers["Content-Range"], body == data[part]) == (status, described, True)


def test_only_the_clips_and_stills_in_the_run_folder_are_served(run):
    (run.out / "clips").mkdir(exist_ok=True)
    outside = run.out.parent / "outside.jpg"
    for path in (outside, run.out / "beside.jpg", run.out / "clips/notes.txt", run.out / "clips/still.jpg"):
        path.write_text("here")
    (run.out / "clips/link.jpg").symlink_to(outside)
    assert get(run, "/clips/still.jpg") == (200, b"here")
    names = ["../../outside.jpg", str(outside), "../beside.jpg", "link.jpg", "notes.txt", "gone.mp4", ""]
    for name in (*names, "a\0.jpg", "x" * 300 + ".jpg"):
        assert [get(run, f"/clips/{quote(name, safe=safe)}")[0] for safe in ("/", "")] == [404, 404], name


def test_a_program_that_polls_gets_the_last_state_too(graph, tmp_path):
    with watched(graph, tmp_path) as run:
        (tmp_path / "end").touch()
        last = until(lambda: (seen := state(run))["status"] == "finished" and seen)
        run.finish(1)  # for the smudged frame
    assert last["frames"] == read_report(tmp_path)["frames"]


def test_half_a_pair_and_a_leak_are_warned_of_and_frames_that_all_fail_are_unhealthy(tmp_path):
    paths = {"rgb": str(film(tmp_path / "rgb.mp4", 100)), "ir": str(film(tmp_path / "ir.mp4", 2))}
    options = {"paths": paths, "camera": True, "carry_on": True, "repeat": 1000}
    find = ONE_CAMERA["nodes"]["find"] | {"options": {"leak_bytes": 400_000}}
    graph = saved(tmp_path, {"nodes": {"read": {"type": "reader", "options": options}, "find": find}})
    with watched(graph, tmp_path / "run") as run:
        until(
            lambda: 'The source "read" has no "ir" picture: black is in its place.' in state(run)["warnings"]
        )
        until(lambda: get(run, "/healthz")[0] == 200)
        until(lambda: any('"find" seems to leak' in text for text in state(run)["warnings"]))
        until(lambda: metrics(run)["flowdet_node_memory_growth_bytes_per_second", "find"] > 100_000)
        (run.out / "smudge").touch()
        cause = b'Frames come in from "read", but none of them finishes.\n'
        until(lambda: get(run, "/healthz") == (503, cause))


def test_a_users_source_is_warned_of_in_its_own_words_while_its_tally_rises(graph, tmp_path):
    with watched(graph, tmp_path) as run:
        assert state(run)["warnings"] == []
        (tmp_path / "sun").touch()
        until(lambda: state(run)["warnings"] == ['The source "read" is dazzled by the sun.'])
        until(lambda: get(run, "/healthz")[0] == 200)
        (tmp_path / "sun").unlink()
        until(lambda: state(run)["sources"]["read"]["state"] == "running")


def test_an_idle_nodes_trouble_fails_healthz_while_it_stands_and_then_the_run(tmp_path):
    nodes = {
        "read": ONE_CAMERA["nodes"]["read"],
        "never": {"type": f"{NODES}:nothing", "inputs": {"rgb": "read.rgb"}},
        "siren": {"type": f"{NODES}:Siren", "inputs": {"never": "never"}},
    }
    sentence = f'The node "siren" is in trouble: no power at {HOSTILE}'
    with watched(saved(tmp_path, {"nodes": nodes}), tmp_path / "run") as run:
        (run.out / "power-cut").touch()
        until(lambda: get(run, "/healthz") == (503, f"{sentence}\n".encode()))
        assert sentence in state(run)["warnings"] and metrics(run)["flowdet_node_trouble", "siren"] == 1
        (run.out / "power-cut").unlink()
        until(lambda: get(run, "/healthz")[0] == 200)
        (run.out / "power-cut").touch()
        until(lambda: sentence in state(run)["warnings"])
        (run.out / "end").touch()
        assert run.wait() == 1 and sentence in run.stderr.read()
    assert read_report(run.out)["nodes"]["siren"]["trouble"] == f"no power at {HOSTILE}"


def test_a_silent_camera_is_down_in_the_report_on_the_page_and_in_healthz_alike(graph, tmp_path):
    with watched(graph, tmp_path) as run:
        (tmp_path / "unplug-read").touch()
        until(lambda: state(run)["sources"]["read"]["state"] == "down")
        status, causes = get(run, "/healthz")
        assert status == 503 and b'The source "read" is down: it has given no frame for' in causes
        reported = until(lambda: read_report(tmp_path)["sources"]["read"].get("down"))
        assert reported.startswith("it has given no frame for")
        (tmp_path / "end").touch()
        last = until(lambda: (seen := state(run))["status"] == "finished" and seen)
    assert last["sources"]["read"]["state"] == "ended"
    assert "down" not in read_report(tmp_path)["sources"]["read"]


def test_the_inline_executor_has_a_view_too(graph, tmp_path):
    with watched(graph, tmp_path, "--executor", "inline") as run:
        assert picture(run).shape == (120, 320, 3)


def test_a_graph_without_pictures_has_no_view_and_loses_no_frame(tmp_path):
    graph = saved(tmp_path, chain(node("Listed"), node("Gate"), node("Log")))
    with watched(graph, tmp_path / "run") as run:
        assert (state(run)["views"], get(run, "/view.jpg")[0]) == ([], 404)
        (run.out / "open").touch()
        run.finish(0)
    assert len(read_lines(run.out / "log.jsonl")) == 20


@pytest.mark.parametrize("draw", ["true", "false"])
@pytest.mark.parametrize(
    ("name", "sources", "pictures"),
    [("dod", ["read"], 2), ("single", ["read"], 1), ("two-cameras", ["left", "right"], 2)],
)
def test_the_view_is_a_lossy_branch_of_the_shipped_graphs(name, sources, pictures, draw):
    viewer = Viewer()
    plan = with_view(load_plan(name, [f"draw={draw}"]), viewer, inline=False)
    assert (viewer.sources, len(plan.nodes["dashboard"].inputs)) == (sources, 1 + pictures)
    assert "dashboard" in plan.side_nodes


def test_the_view_of_a_site_outlines_each_cameras_zones():
    def drawn(own_zones):
        viewer = Viewer()
        assert {"geometry", "zones"} < with_view(plan, viewer, inline=True).nodes["dashboard"].inputs.keys()
        viewer._wanted_until = float("inf")  # as if a page were open
        inputs = {"detections": {"box": np.zeros((0, 4))}, "rgb": np.zeros((200, 400, 3), np.uint8)}
        viewer.offer(Frame("gate"), inputs | {"zones": own_zones})
        jpeg = viewer.picture_after({"gate": 0}, 0).jpeg
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)[150:170].mean(axis=0)

    plan = load_plan("site")
    shared, own = drawn(None), drawn({"door": {"line": [0.75, 0, 0.75, 1]}})
    assert shared[198:203].max() > shared[298:303].max() + 40
    assert own[298:303].max() > own[198:203].max() + 40


def test_a_page_slower_than_the_view_still_gets_every_source_in_turn():
    viewer, shown, got = Viewer(), dict.fromkeys("abc", 0), []
    viewer._wanted_until = float("inf")  # as if a page were open
    inputs = {"detections": {"box": np.zeros((0, 4))}, "rgb": np.zeros((16, 16, 3), np.uint8)}
    for _ in range(6):
        for source in shown:  # with no `sources`, each is always due
            viewer.offer(Frame(source), inputs)
        picture = viewer.picture_after(shown, 0)
        shown[picture.source] = picture.number
        got.append(picture.source)
    assert "".join(got) == "abcabc"


def test_an_address_is_loopback_unless_it_names_a_host():
    assert read_address("8080") == read_address(":8080") == ("127.0.0.1", 8080)
    assert [read_address(text) for text in ("0.0.0.0:80", "[::1]:0")] == [("0.0.0.0", 80), ("::1", 0)]
    for text in ("", "http://box:80", "box", "65536", "-1"):
        with pytest.raises(GraphError, match=r"takes \[HOST:\]PORT"):
            read_address(text)


@pytest.mark.parametrize(
    ("header", "bound_to", "ours"),
    [
        ("[::1]:80", "127.0.0.1", True),
        ("LOCALHOST:9000", "127.0.0.1", True),
        ("192.0.2.7:80", "127.0.0.1", False),
        ("192.0.2.7:80", "0.0.0.0", True),
        ("box.example:80", "box.example", True),
        ("box.example:80", "0.0.0.0", False),
        ("127.0.0.1.box.example", "127.0.0.1", False),
        ("", "0.0.0.0", False),
    ],
)
def test_which_host_headers_are_ours(header, bound_to, ours):
    assert host_is_ours(header, bound_to) == ours
