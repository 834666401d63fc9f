"""How a pipeline starts and ends, and which files it leaves."""

import os
import subprocess
import sys
import tempfile
import threading

import numpy as np
import psutil
import pytest

import flowdet
from flowdet.media.synthetic.scenes import scene
from tests.api.pipeline.cast import BOTH, Stateful, graph, until
from tests.support import read_lines


@BOTH
def test_closing_finishes_what_was_submitted_and_leaves_nothing(executor):
    children, threads = psutil.Process().children(recursive=True), set(threading.enumerate())
    slow = graph()
    slow.add("wait", "delay", inputs={"value": "work"}, options={"ms": 10})
    with flowdet.Pipeline(slow, executor=executor) as pipeline:
        futures = [pipeline.submit(image=n) for n in range(12)]
    assert [future.result(0)["wait"] for future in futures] == [*range(0, 24, 2)]
    with pytest.raises(flowdet.RunError, match="closed"):
        pipeline.submit(image=1)
    pipeline.close()
    assert set(psutil.Process().children(recursive=True)) <= set(children)
    until(lambda: set(threading.enumerate()) <= threads)


def test_a_pipeline_that_is_dropped_answers_and_ends():
    threads = set(threading.enumerate())
    assert flowdet.Pipeline(graph(), executor="inline").submit(image=1).result()["work"] == 2
    until(lambda: set(threading.enumerate()) <= threads)


def test_once_the_run_has_stopped_every_future_fails_with_the_cause():
    with flowdet.Pipeline({**graph(Stateful), "window": 2}) as pipeline:
        futures = [pipeline.submit(image=image) for image in (1, "crash", *range(20))]
        with pytest.raises(flowdet.RunError, match="what it knew is lost"):
            next(pipeline.map([1]))
    for future in futures[2:]:
        with pytest.raises(flowdet.RunError, match=r'has stopped: node "work" was killed by SIGKILL'):
            future.result(0)
    assert "SIGKILL" in str(futures[1].exception(0))


def test_frames_caps_the_requests():
    with flowdet.Pipeline(graph(), executor="inline", frames=2) as pipeline:
        futures = [pipeline.submit(image=n) for n in range(3)]
    assert futures[1].result()["work"] == 2 and '"frames"' in str(futures[2].exception())


@BOTH
def test_an_error_in_setup_or_close_is_raised(executor):
    with pytest.raises(flowdet.RunError, match="no licence"):
        flowdet.Pipeline(graph(Stateful, options={"fails_in": "setup"}), executor=executor)
    pipeline = flowdet.Pipeline(graph(Stateful, options={"fails_in": "close"}), executor=executor)
    with pytest.raises(flowdet.RunError, match="upload was refused"):
        pipeline.close()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"executor": "ray"}, 'cannot use the executor "ray"|"ray" needs Ray'),
        ({"executor": "inlin"}, 'Did you mean "inline"'),
        ({"results": ["wrk"]}, 'no output "wrk"'),
        ({"inputs": []}, "has no outputs"),
    ],
)
def test_a_mistake_is_refused_before_the_start(arguments, reason):
    with pytest.raises(flowdet.GraphError, match=reason):
        flowdet.Pipeline(graph(), **arguments)


SCRIPT = """
import os, signal, threading, time, flowdet
def work(image):
    time.sleep(image)
    return image
graph = flowdet.Graph()
graph.add("work", work, inputs={"image": "feed"})
left_open = flowdet.Pipeline(graph)
if not os.fork():
    try:
        left_open.submit(image=0)
    except flowdet.RunError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with flowdet.Pipeline(graph) as pipeline:
        stuck = pipeline.submit(image=1000)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
except KeyboardInterrupt:
    print(stuck.exception(0))
"""


def test_a_fork_ctrl_c_and_an_exit_without_close_hang_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "after the fork" in done.stdout and "it was interrupted" in done.stdout
    until(lambda: not any(tmp_path.iterdir()))


# Files


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """The working folder, and the temporary one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_detector_survives_bad_uploads_and_writes_only_with_out(empty):
    picture, keys = scene(0).rgb, {"params": {"size": 320}, "executor": "inline"}
    with flowdet.Pipeline("single", inputs=["image"], **keys) as pipeline:
        five = pipeline.submit(image=np.zeros((60, 80, 5), np.uint8))
        floats = pipeline.submit(image=picture / 255)
        result = pipeline.submit(image=picture).result()
        assert not [path for path in empty.rglob("*") if path.is_file()]
    assert "3 channels" in str(five.exception()) and "must be uint8" in str(floats.exception())
    assert result["draw"].shape == picture.shape and len(result["nms"]["box"])
    assert not any(empty.iterdir()) and pipeline.report["folder"] is None

    with flowdet.Pipeline("single", results=["nms"], out="kept", **keys) as pipeline:
        assert np.array_equal(pipeline.submit(image=picture).result()["nms"]["box"], result["nms"]["box"])
    assert len(read_lines(empty / "kept/detections.jsonl")) == len([*empty.glob("kept/pictures/*")]) == 1


def test_without_out_a_users_sink_runs_unless_it_says_that_it_writes_files(empty):
    class Log(flowdet.Node):
        inputs = ("value",)

        def process(self, frame, value):
            (self.out_dir / self.node_name).touch()

    class StatedLog(Log):
        traits = flowdet.Traits(writes_files=True)

    built = graph()
    for name, node in {"log": Log, "stated": StatedLog, "record": "record"}.items():
        built.add(name, node, inputs={"value": "work"})
    with flowdet.Pipeline(built, executor="inline") as pipeline:
        pipeline.submit(image=1)
    assert "a node writes log in its out_dir" in pipeline.report["notes"][0]
    assert not any(empty.iterdir())
