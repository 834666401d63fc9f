import contextlib
import http.client
import json
import re
import signal
import socket

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from flowdet.errors import GraphError
from flowdet.graph.load import load_plan
from flowdet.observe.dashboard.server import MAX_CONNECTIONS, host_is_ours, read_address
from flowdet.observe.dashboard.view import Viewer, with_view
from tests.browser import chromium, comes_true, fits_width, sees, watched_page
from tests.runs import Running, chain, node, saved, until
from tests.support import cli, read_lines, read_report

HOSTILE = "<img src=x onerror=alert(1)>"
NODES = f'''
import itertools, os, time
import numpy as np
import flowdet

class Cameras(flowdet.Source):
    outputs = ("rgb", "ir")
    live = True

    def frames(self):
        flowdet.note("cannot reach rtsp://admin:hunter2@127.0.0.1/ir {HOSTILE}")
        flowdet.tally('{HOSTILE}"')
        for index in itertools.count():
            time.sleep(0.01)
            self.next_frame().name = f"{HOSTILE} é{{index}}"
            red = np.full((120, 160, 3), (0, 0, 200), np.uint8)
            yield {{"rgb": red, "ir": np.full((120, 160), 90, np.uint8)}}

class Finder(flowdet.Node):
    inputs, outputs = ("rgb",), ("detections",)
    stateless = True

    def process(self, frame, rgb):
        time.sleep(0.05)
        while (self.out_dir / "hang").exists():
            time.sleep(0.05)
        if (self.out_dir / "die").exists():
            (self.out_dir / "die").unlink()
            os._exit(1)
        if frame.index == 0:
            raise flowdet.BadFrame("it is smudged")
        return {{"detections": {{"box": np.float32([[40, 40, 100, 100]])}}}}
'''
GRAPH = {
    "nodes": {
        "read": {"type": "nodes.py:Cameras"},
        "find": {"type": "nodes.py:Finder", "inputs": {"rgb": "read.rgb"}},
    }
}


@contextlib.contextmanager
def watched(graph, out, *arguments):
    with Running(graph, "--dashboard", 0, "--out", out, "--quiet", *arguments) as run:
        line = run.stderr.readline()
        run.port, run.out = int(re.fullmatch(r".* http://127.0.0.1:(\d+)/\n", line)[1]), out
        until(lambda: get(run, "/state")[0] == 200 and state(run)["frames"]["done"])
        yield run


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "nodes.py").write_text(NODES)
    return saved(folder, GRAPH)


@pytest.fixture(scope="module")
def run(graph):
    with watched(graph, graph.parent / "run") as run:
        yield run


def get(run, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", run.port, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def state(run):
    return json.loads(get(run, "/state")[1])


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
    families = text_string_to_metric_families(get(run, "/metrics")[1].decode())
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["flowdet_frames_total", "done"] == found[("flowdet_latency_seconds_count",)] > 0
    assert found["flowdet_frames_total", "failed"] == 1
    assert found["flowdet_frames_total", "dropped"] > 0
    assert found["flowdet_node_events_total", HOSTILE + '"', "read"] == 1
    assert found["flowdet_node_replicas", "find"] == 1


def test_it_is_read_only_and_answers_only_to_its_own_name(run):
    for path in ("/", "/state", "/view.jpg", "/metrics"):
        assert get(run, path, Host=f"elsewhere.example:{run.port}")[0] == 403
        assert b"hunter2" not in get(run, path)[1]
    assert get(run, "/", Host=f"localhost:{run.port}")[0] == 200
    assert get(run, "/", "HEAD") == (200, b"")
    assert [get(run, "/", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
    assert [get(run, path)[0] for path in ("/report.json", "/view.jpg?source=nobody")] == [404] * 2
    assert get(run, "/state?after=soon")[0] == 200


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


def test_the_page_follows_a_run_to_its_end(graph, tmp_path):
    with watched(graph, tmp_path) as run, chromium() as browser:
        page, errors, requests = watched_page(browser)
        page.goto(home := f"http://127.0.0.1:{run.port}/")
        sees(page, "#verdict", 'The slowest node is "find"')
        sees(page, "#graph .limit", "find")
        sees(page, "#pictures figcaption", f"{HOSTILE} é")
        comes_true(page, "document.querySelector('#pictures img').naturalWidth == 320")
        sees(page, "#events", "it is smudged")
        sees(page, "#events", f"rtsp://admin:***@127.0.0.1/ir {HOSTILE}")
        sees(page, "#nodes", HOSTILE)
        assert page.locator("img").count() == 1
        until(lambda: page.inner_text("#failed b") == "1" and page.inner_text("#dropped b") != "0")

        charts = "[...document.querySelectorAll('canvas')].map((canvas) => canvas.toDataURL())"
        before = page.evaluate(charts)
        (tmp_path / "die").touch()
        sees(page, "#restarts b", "1")
        until(lambda: all(old != new for old, new in zip(before, page.evaluate(charts), strict=True)))
        (tmp_path / "hang").touch()
        sees(page, "#verdict", 'the graph is waiting for "find"')
        (tmp_path / "hang").unlink()

        fits_width(page, 400)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.finish(130)
        sees(page, "#status", "ended")
    assert errors == []
    assert [url for url in requests if not url.removeprefix("blob:").startswith(home)] == []
    assert (
        list(read_report(tmp_path)["nodes"])
        == list(load_plan(tmp_path / "graph.yaml").nodes)
        == ["read", "find"]
    )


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
