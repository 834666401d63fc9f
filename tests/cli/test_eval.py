import json
import signal
import subprocess
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from flowdet.graph.load import load_plan
from flowdet.media.synthetic.scenes import NAMES, scene
from flowdet.workshop.evaluation.scored_run import Evaluation
from tests.media.films import wait_for
from tests.media.pictures import save
from tests.support import FLOWDET, cli, read_lines

OWN_NODE = """
import time, cv2, flowdet

class Blobs(flowdet.Node):
    inputs, outputs, stateless = ("image",), ("detections",), True
    ms: float = 0

    def process(self, frame, image):
        time.sleep(self.ms / 1000)
        x, y, w, h = cv2.boundingRect(image[..., 0].copy())
        return {"detections": {"box": [[x, y, x + w, y + h]], "score": [0.5], "label": ["person"]}}
"""
OWN_GRAPH = """
version: 1
nodes:
  read: {type: reader, options: {paths: {image: images}}}
  find: {type: "own.py:Blobs", inputs: {image: read}}
  write: {type: writer, inputs: {detections: find, image: read}, options: {formats: [csv]}}
"""


@pytest.fixture
def own(tmp_path):
    """A user's graph that finds every object exactly. Gives the arguments to score it."""
    (tmp_path / "own.py").write_text(OWN_NODE)
    (tmp_path / "own.yaml").write_text(OWN_GRAPH)
    for number in range(8):
        save(
            tmp_path / f"images/{number}.png",
            cv2.rectangle(np.zeros((40, 80), np.uint8), (20, 10), (59, 29), 255),
        )
        (tmp_path / f"images/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n1 0.1 0.1 0.1 0.1")
    (tmp_path / "images/classes.txt").write_text("People\nLamp")
    return ["eval", tmp_path / "own.yaml", "--labels", tmp_path / "images", "--out", tmp_path / "run"]


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_users_graph_is_scored_and_a_failed_frame_counts_as_missed(own, tmp_path):
    (tmp_path / "images/3.png").write_bytes(b"")
    output = cli(*own, "--map", "People=person", status=1).stdout
    metrics = metrics_in(tmp_path / "run")
    assert metrics["map50"] == pytest.approx(88 / 101)  # seven of eight reaches recall points 0 to 0.87
    assert metrics["unmatched"]["frames_without_results"] == ["3"] and list(metrics["classes"]) == ["person"]
    assert "mAP50 0.871" in output and "frames/s" in output and "(1): Lamp" in output
    assert "person 0.871" in "".join(
        ElementTree.parse(tmp_path / "run/precision-recall.svg").getroot().itertext()
    )


def test_an_interrupted_run_is_not_scored_until_it_is_resumed(own, tmp_path):
    own += ["--map", "People=person", "find.ms=150", "window=1"]
    results = tmp_path / "run/detections.jsonl"
    with subprocess.Popen([*FLOWDET, *own], stderr=subprocess.PIPE, text=True) as run:
        wait_for(lambda: results.exists() and results.stat().st_size)
        run.send_signal(signal.SIGINT)
        assert "not scored" in run.communicate()[1]
    assert run.returncode == 130 and not (tmp_path / "run/metrics.json").exists()
    cli(*own, "--resume", "--executor", "inline")
    assert metrics_in(tmp_path / "run")["map"] == pytest.approx(1) and len(read_lines(results)) == 8


def test_a_finished_run_can_be_scored_again_with_a_mapping(own, tmp_path):
    own += ["--executor", "inline"]
    assert "--map" in cli(*own, status=1).stderr
    cli(*own, "--names", "person,lamp", "--resume")
    assert metrics_in(tmp_path / "run")["map50"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("graph", "objects", "settings", "expected"),
    [
        ("late-fusion", 100, [], {"nms": 300, "fuse": 300}),
        ("late-fusion", 400, [], {"nms": 1200, "fuse": 1200}),
        ("tiled", 400, [], {"nms": 1200, "merge": 3000}),
        ("tiled", 1100, ["nms.max_boxes=50"], {"nms": 50, "merge": 3300}),
    ],
)
def test_limits_on_boxes_grow_with_the_fullest_frame(tmp_path, graph, objects, settings, expected):
    save(tmp_path / "images/a.png", np.zeros((64, 64), np.uint8))
    (tmp_path / "a.txt").write_text("".join(f"{x},5,9,9,1,4,0,0\n" for x in range(objects)))
    ports = ["rgb", "ir"] if graph == "late-fusion" else ["source"]
    settings = [*settings, *(f"{port}={tmp_path / 'images'}" for port in ports)]
    plan = Evaluation(load_plan(graph, settings), settings, tmp_path / "a.txt").plan
    limits = {(node.type, node.build().max_boxes) for node in plan.nodes.values() if node.type in expected}
    assert limits == set(expected.items())


def test_dod_runs_with_accuracy_thresholds_unless_one_is_given(tmp_path):
    for number in range(2):
        made = scene(number)
        save(tmp_path / f"rgb/{number}.png", made.rgb), save(tmp_path / f"ir/{number}.png", made.ir)
        shares = np.hstack(
            [(made.boxes[:, :2] + made.boxes[:, 2:]) / 2, made.boxes[:, 2:] - made.boxes[:, :2]]
        )
        np.savetxt(tmp_path / f"rgb/{number}.txt", np.column_stack([made.classes, shares / ([640, 480] * 2)]))
    (tmp_path / "data.yaml").write_text(f"val_rgb: rgb\nval_ir: ir\nnames: {list(NAMES)}")
    arguments = [
        "eval",
        "dod",
        "rgb=data.yaml",
        "ir=data.yaml",
        "iou=0.5",
        "--labels",
        "data.yaml",
        "--out",
        "run",
    ]

    assert "--map" in cli(*arguments, "names=a,b,c", status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "run").exists()
    assert (
        "nms conf 0.001, iou 0.5, multi_label true"
        in cli(*arguments, "--executor", "inline", cwd=tmp_path).stdout
    )
    assert metrics_in(tmp_path / "run")["map50"] > 0.2 and not (tmp_path / "run/pictures").exists()
    assert min(row["score"] for row in read_lines(tmp_path / "run/detections.jsonl")[0]["detections"]) < 0.05
