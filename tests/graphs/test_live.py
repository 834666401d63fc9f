import av

import flowdet
from tests.support import cli, read_lines, read_report


def test_the_live_graph_runs_on_the_generated_street(tmp_path):
    result = cli("run", "live", "size=320", "read.count=45", "--out", tmp_path)
    frames, lines = read_report(tmp_path)["frames"], read_lines(tmp_path / "detections.000001.jsonl")
    assert frames["read"] == 45 == frames["done"] + frames["dropped"] and frames["done"] == len(lines)
    assert all("track" in row for line in lines for row in line["detections"])
    assert "synthetic" in result.stderr
    with av.open(str(tmp_path / "video/read.000001.mp4")) as file:
        assert next(file.decode()).width == 1280


WALKER = """
import numpy as np

def walk(frame, heads):
    x = 100 + 20 * frame.index
    box = np.float32([[x - 30, 200, x + 30, 400]])
    return {"box": box, "score": np.float32([0.9]), "class": np.int64([0]), "label": ["person"]}
"""


def test_a_track_that_crosses_the_line_of_the_command_makes_one_event(tmp_path):
    (tmp_path / "walker.py").write_text(WALKER)
    walker = {"type": f"{tmp_path}/walker.py:walk", "inputs": {"heads": "npu.heads"}}
    graph = {"extends": "live", "nodes": {"walker": walker, "track": {"inputs": {"detections": "walker"}}}}
    settings = ["line=0.3,0,0.3,1", "size=64", "draw=false", "read.camera=false", "read.count=10"]
    flowdet.run(graph, settings=settings, out=tmp_path / "run", executor="inline")
    (event,) = read_lines(tmp_path / "run/events.jsonl")
    assert (event["zone"], event["track"], event["index"]) == ("line", 1, 5)
