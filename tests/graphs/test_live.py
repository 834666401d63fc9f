import copy

import av
import numpy as np
import pytest

from flowdet import Frame
from flowdet.graph.classes import find_target
from tests.support import ROOT, cli, read_lines, read_report

SIZE = {"width": 100, "height": 100}


def counter(**options):
    node = find_target(f"{ROOT}/graphs/line_counter.py:LineCounter")(**options)
    node.setup()
    return node


def step(node, *xs):
    boxes = np.float32([[x - 2, 40, x + 2, 60] for x in xs]).reshape(-1, 4)
    return node.process(Frame(), {"box": boxes, "label": ["person"] * len(xs)}, SIZE)["detections"]


@pytest.mark.parametrize(
    ("path", "line", "counts"),
    [
        ([42, 47, 53, 58], (0.5, 0, 0.5, 1), {"person": [1, 0]}),
        ([53, 47, 53], (0.5, 0, 0.5, 1), {"person": [1, 1]}),
        ([47, 50.5, 49.5, 50.5, 49.5, 53], (0.5, 0, 0.5, 1), {"person": [1, 0]}),
        ([47, None, None, 53], (0.5, 0, 0.5, 1), {"person": [1, 0]}),
        ([10, 90], (0.5, 0, 0.5, 1), {}),
        ([47, 53], (0.5, 0, 0.5, 0.3), {}),
    ],
    ids=["across", "and back", "trembling", "unseen a while", "two people", "past the end"],
)
def test_crossings_are_counted_once(path, line, counts):
    node = counter(line=line)
    for x in path:
        step(node, *filter(None, [x]))
    assert node.snapshot()["counts"] == counts


def test_tracks_and_counts_survive_a_restart():
    first, second = counter(), counter()
    step(first, 47, 80)
    second.restore(copy.deepcopy(first.snapshot()))
    found = step(second, 78, 53)
    assert (found["track"], found["crossed"]) == ([2, 1], [0, 1])


def test_the_live_graph_runs_on_the_generated_street(tmp_path):
    result = cli("run", "live", "size=320", "read.count=45", "--out", tmp_path)
    frames, lines = read_report(tmp_path)["frames"], read_lines(tmp_path / "detections.000001.jsonl")
    assert frames["read"] == 45 == frames["done"] + frames["dropped"] and frames["done"] == len(lines)
    assert {"track", "crossed"} <= {column for line in lines for row in line["detections"] for column in row}
    assert "synthetic" in result.stderr and "Crossed the line" in result.stderr
    with av.open(str(tmp_path / "video/read.000001.mp4")) as file:
        assert next(file.decode()).width == 1280
