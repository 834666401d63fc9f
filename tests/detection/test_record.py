import re
from pathlib import Path

import numpy as np
import pytest

import flowdet
from flowdet import BadFrame, FlowdetError, Frame
from flowdet.detection.record import Record, Replay
from tests.media.pictures import listening
from tests.support import ROOT, cli, read_lines


def opened(run):
    node = Record(name="edge")
    node.out_dir = run
    node.setup()
    return node


def recorded(run, values):
    node = opened(run)
    for index, value in enumerate(values):
        node.process(Frame("read", index, f"f{index}", index / 2), value)
    node.close()
    return run / "recordings/edge.rec"


def replayed(path):
    node = Replay(paths={"value": str(path)})
    return [(item["name"], item["time"], node.load(Frame(), item)["value"]) for item in node.items()]


def test_any_value_comes_back_as_it_was(tmp_path):
    value = {
        "a": [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float32(2.5)],
        3: (b"x", None, Path("é"), {1}, True),
    }
    with listening() as heard:
        assert repr(replayed(recorded(tmp_path, [value, 1]))) == repr([("f0", 0.0, value), ("f1", 0.5, 1)])
    assert not heard.notes


def test_a_recording_cut_anywhere_says_so_and_gives_its_whole_frames(tmp_path):
    path = recorded(tmp_path, ["a", "b", "c"])
    whole, counts = path.read_bytes(), set()
    for length in range(whole.index(b"\n") + 1, len(whole)):
        path.write_bytes(whole[:length])
        with listening() as heard:
            values = [value for _, _, value in replayed(path)]
        assert values == ["a", "b", "c"][: len(values)] and "is incomplete" in heard.text
        counts.add(len(values))
    assert counts == {0, 1, 2, 3}


def test_damage_fails_a_frame_or_is_reported(tmp_path):
    path = recorded(tmp_path, [np.arange(4)] * 2)
    whole, failed = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            with listening():
                assert all(value.tolist() == [0, 1, 2, 3] for _, _, value in replayed(path))
        except FlowdetError as error:
            failed += isinstance(error, BadFrame)
    assert failed > 100


@pytest.mark.parametrize(
    ("start", "message"), [(b"flowdet recording 2\n", "version 2"), (b"", "not a flowdet recording")]
)
def test_another_version_or_kind_of_file_is_refused(tmp_path, start, message):
    (tmp_path / "a.rec").write_bytes(start)
    with pytest.raises(FlowdetError, match=message):
        replayed(tmp_path / "a.rec")


def test_a_restart_gives_the_bytes_of_an_unbroken_recording(tmp_path):
    first = opened(tmp_path / "run")
    first.process(Frame("read", 0, "f0", 0.0), "a")
    state = first.snapshot()
    first.process(Frame(), "lost")
    first.close()
    second = opened(tmp_path / "run")
    second.restore(state)
    second.process(Frame("read", 1, "f1", 0.5), "b")
    second.close()
    assert (tmp_path / "run/recordings/edge.rec").read_bytes() == recorded(tmp_path, "ab").read_bytes()


def test_recorded_npu_outputs_give_the_same_boxes_through_the_graph_in_the_docs(tmp_path):
    (graph,) = re.findall(r"(?s)```yaml\n(# post.yaml.*?)```", (ROOT / "docs/guides/cameras.md").read_text())
    (tmp_path / "post.yaml").write_text(graph)
    records = ["--record", "npu.heads", "--record", "pre_rgb.geometry"]
    cli("run", "dod", "draw=false", "--frames", 2, *records, "--out", tmp_path / "board")
    flowdet.run(tmp_path / "post.yaml", out=tmp_path / "pc", executor="inline")
    lines = read_lines(tmp_path / "pc/detections.jsonl")
    assert lines == read_lines(tmp_path / "board/detections.jsonl") and lines[0]["detections"]
