"""Sources are independent, and a live run goes on in its folder."""

import signal
import time
from pathlib import Path

import av
import pytest

import flowdet
from tests.runs import Running, saved, until
from tests.support import cli, read_lines, read_report

NODES = Path(__file__).with_name("cameras.py")


def site(cameras, detect=None, **writer):
    nodes = {}
    for name, keys in cameras.items():
        keys = dict(keys)
        on_error = keys.pop("on_error", "stop")
        nodes[name] = {"type": f"{NODES}:Camera", "options": keys, "on_error": on_error}
        options = (detect or {}).get(name, {})
        nodes[f"det_{name}"] = {"type": f"{NODES}:detect", "inputs": {"value": name}, "options": options}
    reads = [f"det_{name}" for name in cameras]
    nodes["write"] = {"type": "writer", "inputs": {"detections": reads}, "options": writer}
    return {"nodes": nodes}


def rows(out, source=None, name="detections.jsonl"):
    return [row for row in read_lines(out / name) if source in (None, row["source"])]


def lines_of(out, source):
    path = out / "detections.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in lines if f'"source": "{source}"' in line]


@pytest.mark.parametrize("end", ["interrupted twice", "killed"])
def test_a_hung_branch_stops_no_other_camera_and_a_resume_takes_nothing_back(tmp_path, end):
    graph, out = saved(tmp_path, site({"a": {}, "b": {}}, {"a": {"hang": "HANG"}})), tmp_path / "out"
    with Running(graph, "--out", out, "-q", env={"HANG": "1"}) as run:
        until(lambda: len(lines_of(out, "b")) > 40)
        if end == "killed":
            written = lines_of(out, "b")[:-2]  # the writer may not have reported those that it has in hand
            run.kill()
            run.finish(-signal.SIGKILL)
        else:
            run.send_signal(signal.SIGINT)
            assert "interrupt again" in run.stderr.readline()
            time.sleep(0.1)  # two signals at once count as one
            run.send_signal(signal.SIGINT)
            run.finish(128 + signal.SIGINT)
            written = lines_of(out, "b")
    frames = rows(out, "b")[len(written) - 1]["index"] + 200
    cli("run", graph, "--out", out, "--resume", "--frames", frames, "a.ms=1", "b.ms=1")
    assert lines_of(out, "b")[: len(written)] == written
    sources = read_report(out)["sources"]
    for source in "ab":
        indices = [row["index"] for row in rows(out, source)]
        assert indices == sorted(set(indices))
        assert (sources[source]["read"], sources[source]["done"]) == (frames, len(indices))
        assert set(sources[source]) == {"read", "done", "dropped", "failed", "fps"}


@pytest.mark.parametrize(
    "keys", [{"unplugged": True}, {"raises_at": 0}, {"raises_at": 0, "on_error": "skip"}]
)
def test_a_camera_that_is_down_from_the_start_is_named_and_the_rest_go_on(tmp_path, keys):
    graph = saved(tmp_path, site({"a": keys, "b": {"count": 20}}))
    result = cli("run", graph, "--out", tmp_path / "out", status=1)
    report = read_report(tmp_path / "out")
    assert (report["status"], report["sources"]["b"]["read"]) == ("finished", 20)
    assert "OSError" in report["sources"]["a"]["down"]
    assert "down" not in report["sources"]["b"]
    assert 'the source "a" is down' in result.stderr


def test_a_camera_that_is_silent_at_a_stop_is_down_in_the_report(tmp_path):
    graph, out = saved(tmp_path, site({"a": {"silent": True}, "b": {}})), tmp_path / "out"
    with Running(graph, "--out", out, "-q") as run:
        until(lambda: lines_of(out, "b"))
        run.send_signal(signal.SIGTERM)
        run.finish(128 + signal.SIGTERM)
    assert read_report(out)["sources"]["a"]["down"] == "it has given no frame."


def test_an_unplugged_device_refuses_the_run_only_when_it_is_alone(tmp_path):
    usb = {"usb": {"type": "reader", "options": {"paths": {"image": "/dev/video987"}}}}
    with pytest.raises(flowdet.GraphError, match="there is no camera /dev/video987"):
        flowdet.run({"nodes": usb}, out=tmp_path, executor="inline")
    report = flowdet.run({"nodes": site({"b": {"count": 3}})["nodes"] | usb}, out=tmp_path, executor="inline")
    assert report["sources"]["b"]["read"] == 3
    assert "there is no camera /dev/video987" in report["sources"]["usb"]["down"]


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_a_camera_that_raises_under_skip_is_started_again(tmp_path, executor):
    graph = site({"a": {"raises_at": 5, "on_error": "skip"}, "b": {}})
    report = flowdet.run(graph, out=tmp_path, frames=12, executor=executor)
    assert [report["sources"][name]["read"] for name in "ab"] == [12, 12]
    assert "down" not in report["sources"]["a"]
    assert report["nodes"]["a"]["counts"] == {"outages": 2}


@pytest.mark.parametrize(
    ("cameras", "why"),
    [
        ({"a": {"unplugged": True}}, '"a" is down: OSError: no such device'),
        ({"a": {"raises_at": 0, "on_error": "skip"}, "b": {"unplugged": True}}, "is down: OSError"),
        ({"a": {"raises_at": 3}, "b": {}}, '"a" failed on frame "3": OSError: camera unplugged'),
    ],
)
def test_the_run_stops_when_no_source_is_up_or_a_working_one_raises(tmp_path, cameras, why):
    with pytest.raises(flowdet.RunError, match=why):
        flowdet.run(site(cameras), out=tmp_path, executor="inline")


def test_a_live_run_goes_on_after_a_change_which_is_recorded(tmp_path):
    def run(graph, frames):
        return flowdet.run(graph, out=tmp_path, frames=frames, resume=True, executor="inline")

    run(site({"a": {}}), 5)
    first = rows(tmp_path)
    report = run(site({"a": {}, "b": {}}, {"a": {"score": 0.75}}), 10)
    assert rows(tmp_path)[: len(first)] == first
    assert {row["detections"][0]["score"] for row in rows(tmp_path, "a") if row["index"] >= 5} == {0.75}
    assert report["frames"]["read"] == 20
    report = run(site({"b": {}}), 12)
    assert {name: counts["read"] for name, counts in report["sources"].items()} == {"a": 10, "b": 12}
    added, removed = read_lines(tmp_path / "changes.jsonl")
    assert added["from_index"] == {"a": 5}
    assert {'node "b" is new', 'the option "score" of node "det_a" changed from None to 0.75'} < {
        *added["changes"]
    }
    rewired = "from {detections: [det_a.value]} to {detections: [det_a.value, det_b.value]}"
    assert f'the inputs of node "write" changed {rewired}' in added["changes"]
    assert 'node "a" is gone' in removed["changes"]


@pytest.mark.parametrize("change", ["renamed", "formats", "rotation"])
def test_a_changed_writer_leaves_the_earlier_results_alone(tmp_path, change):
    graph = site({"a": {}})
    graph["nodes"]["film"] = {"type": "video", "inputs": {"picture": "a"}}
    flowdet.run(graph, out=tmp_path, frames=5, executor="inline")
    kept = {
        path: path.read_bytes() for path in (tmp_path / "detections.jsonl", tmp_path / "video/a.000001.mp4")
    }
    nodes = graph["nodes"]
    nodes["film2"] = nodes.pop("film")
    if change == "renamed":
        nodes["write2"] = nodes.pop("write")
    else:
        nodes["write"]["options"] = {"formats": ["jsonl", "csv"]} if change == "formats" else {"rotate_mb": 9}
    report = flowdet.run(graph, out=tmp_path, frames=10, resume=True, executor="inline")
    assert kept == {path: path.read_bytes() for path in kept}
    later = rows(tmp_path, name="detections.000002.jsonl")
    assert len(rows(tmp_path)) + len(later) == report["frames"]["done"]
    with av.open(tmp_path / "video/a.000002.mp4") as film:
        assert len(list(film.decode(video=0))) == len(later) > 0


def test_a_renamed_recorder_refuses_to_write_over_its_recording(tmp_path):
    def run(name, frames):
        graph = site({"a": {}})
        graph["nodes"][name] = {"type": "record", "inputs": {"value": "a"}, "options": {"name": "raw"}}
        flowdet.run(graph, out=tmp_path, frames=frames, resume=True, executor="inline")

    run("first", 3)
    recorded = (tmp_path / "recordings/raw.rec").read_bytes()
    for _ in range(2):
        with pytest.raises(flowdet.RunError, match="holds an earlier recording"):
            run("second", 6)
    assert (tmp_path / "recordings/raw.rec").read_bytes() == recorded


def test_what_files_reach_stays_strict_beside_a_camera(tmp_path):
    def run(cameras, file_score=0.5):
        graph = site(cameras)
        graph["nodes"] |= {
            "read": {"type": "reader", "options": {"paths": {"image": "synthetic"}, "count": 9}},
            "det": {"type": f"{NODES}:detect", "inputs": {"value": "read"}, "options": {"score": file_score}},
        }
        graph["nodes"]["write"]["inputs"]["detections"].append("det")
        frames = 2 * len(cameras)
        return flowdet.run(graph, out=tmp_path, frames=frames, resume=True, executor="inline")

    run({"a": {}})
    with pytest.raises(flowdet.GraphError, match='"score" of node "det" changed'):
        run({"a": {}}, 0.9)
    run({"a": {"ms": 1}, "b": {}})
    assert [row["index"] for row in rows(tmp_path, "read")] == [0, 1, 2, 3]
