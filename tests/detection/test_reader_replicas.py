"""Real runs in which several replicas read one video."""

import json
import os
import zlib

import pytest

import flowdet
from flowdet.nodes import Reader
from tests.cast import first_time
from tests.media.films import encode
from tests.media.video.test_segments import X264, drifting
from tests.support import read_lines, read_report

FRAMES = 200


class Checksums(flowdet.Node):
    inputs = ("image",)

    def setup(self):
        self.rows = []

    def process(self, frame, image):
        self.rows.append([frame.index, frame.name, frame.time, zlib.crc32(image.tobytes())])

    def snapshot(self):
        return self.rows

    def restore(self, state):
        self.rows = state

    def close(self):
        (self.out_dir / "rows.json").write_text(json.dumps(self.rows))


class Fragile(Reader):
    """Dies once in the middle of each segment."""

    def load(self, frame, item):
        if frame.index % 50 == 37 and first_time(self.out_dir, frame.index):
            os._exit(3)
        return super().load(frame, item)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return str(encode(tmp_path_factory.mktemp("clip") / "a.mp4", drifting(FRAMES), **X264))


def rows(clip, out, replicas, kind="reader", **how):
    graph = flowdet.Graph()
    graph.add("read", kind, options={"paths": {"image": clip}}, replicas=replicas)
    graph.add("sums", Checksums, inputs={"image": "read.image"})
    flowdet.run(graph, out=out, **how)
    return json.loads((out / "rows.json").read_text())


@pytest.fixture(scope="module")
def alone(clip, tmp_path_factory):
    found = rows(clip, tmp_path_factory.mktemp("alone"), 1)
    assert len(found) == FRAMES
    return found


def test_replicas_give_what_one_reader_gives(clip, alone, tmp_path):
    assert rows(clip, tmp_path, 3) == alone
    assert read_report(tmp_path)["nodes"]["read"]["replicas"] == 3


def test_through_deaths(clip, alone, tmp_path):
    assert rows(clip, tmp_path, 2, Fragile) == alone
    assert read_report(tmp_path)["nodes"]["read"]["restarts"] == 4


@pytest.mark.parametrize("replicas", [(1, 2, 1), (2, 1, 2), (2, 2, 3)])
def test_a_resume_may_have_any_number_of_readers(clip, alone, tmp_path, replicas):
    assert rows(clip, tmp_path, replicas[0], frames=61) == alone[:61]
    assert rows(clip, tmp_path, replicas[1], frames=133, resume=True) == alone[:133]
    assert rows(clip, tmp_path, replicas[2], resume=True) == alone


def test_a_resume_refuses_another_file(tmp_path):
    clip = str(encode(tmp_path / "a.mp4", drifting(90), **X264))
    rows(clip, tmp_path / "out", 2, frames=61)
    encode(tmp_path / "a.mp4", drifting(91), **X264)
    with pytest.raises(flowdet.FlowdetError, match=r"a\.mp4 of node \"read\" changed"):
        rows(clip, tmp_path / "out", 2, resume=True)


def test_a_shipped_graph_writes_the_same_lines(clip, tmp_path):
    for name, replicas in (("one", 1), ("two", 2)):
        settings = {"rgb": clip, "ir": clip, "draw": False, "conf": 0.01, "read.replicas": replicas}
        flowdet.run("dod", settings, tmp_path / name, frames=60)
    one, two = (read_lines(tmp_path / name / "detections.jsonl") for name in ("one", "two"))
    assert one == two
    assert len(one) == 60


@pytest.mark.parametrize(("replicas", "is_told"), [(4, True), ("auto", False)])
def test_a_file_that_cannot_be_split_gets_one_reader(tmp_path, replicas, is_told):
    clip = str(encode(tmp_path / "a.mp4", drifting(60), "mpeg2video"))
    assert len(rows(clip, tmp_path / "out", replicas)) == 60
    report = read_report(tmp_path / "out")
    assert report["nodes"]["read"]["replicas"] == 1
    assert any("has one replica, not 4" in note and "mpeg2" in note for note in report["notes"]) == is_told
