import errno
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest

from flowdet import FlowdetError, Frame, GraphError
from flowdet.api.disk_budget import DiskBudget
from flowdet.detection import parquet_parts
from flowdet.graph.load import load_plan
from tests.detection.test_writer import SIZE, contents, feed, opened
from tests.media.pictures import detections

# The columns of one frame after another.
CHANGING = [
    {"speed": [1], "tags": [[]], "note": [None]},
    {"speed": [1.5], "embedding": np.float32([[0.1, 0.2]]), "odd": [7], "large": [0.5]},
    {"tags": [["a"]], "odd": [["b"]], "nested": [{"a": 1}], "empty": [{}]},
    {"note": ["Zoë\ud800"], "nested": [{"b": 2}], "hash": [2**70], "name": ["Anna"]},
    {"large": [2**60]},
]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parquet_parts, "PART_BYTES", 200)


def table(folder):
    return pq.read_table(folder / "detections.parquet").to_pydict()


def feed_changing(writer, start=0):
    for index in range(start, len(CHANGING)):
        writer.process(Frame("read", index), detections(1, **CHANGING[index]), SIZE)
        yield writer.snapshot()


def test_a_row_is_a_box_with_its_frame(tmp_path):
    writer = opened(tmp_path, ["parquet"])
    writer.process(Frame("read", 3, "007", 0.5), detections(1, embedding=np.float32([[0.1, 2]])), SIZE)
    writer.process(Frame("read", 4), detections(0), SIZE)
    writer.close()
    frame = {"source": "read", "index": 3, "name": "007", "time": 0.5, **SIZE}
    box = {"x1": 10, "y1": 20, "x2": 30, "y2": 40, "score": 0.9, "class": 0, "label": "person"}
    assert table(tmp_path) == {key: [value] for key, value in (frame | box | {"embedding": [0.1, 2]}).items()}


def test_a_run_without_boxes_leaves_a_table_with_columns(tmp_path):
    opened(tmp_path, ["parquet"]).close()
    assert table(tmp_path)["x1"] == []


@pytest.mark.parametrize("part_bytes", [1, 10**6])
def test_columns_may_come_late_and_change_their_type(tmp_path, monkeypatch, part_bytes):
    monkeypatch.setattr(parquet_parts, "PART_BYTES", part_bytes)
    writer = opened(tmp_path, ["parquet"])
    list(feed_changing(writer))
    writer.close()
    expected = {
        "speed": [1, 1.5, None, None, None],
        "tags": [[], None, ["a"], None, None],
        "note": [None, None, None, "Zoë?", None],
        "embedding": [None, [0.1, 0.2], None, None, None],
        "odd": [None, "7", '["b"]', None, None],
        "nested": [None, None, {"a": 1, "b": None}, {"a": None, "b": 2}, None],
        "empty": [None, None, "{}", None, None],
        "hash": [None, None, None, str(2**70), None],
        "name_": [None, None, None, "Anna", None],
    }
    assert {name: table(tmp_path)[name] for name in expected} == expected
    assert [float(value) for value in table(tmp_path)["large"] if value] == [0.5, 2**60]


@pytest.mark.parametrize("killed", [False, True])
def test_a_restart_from_any_frame_gives_the_bytes_of_an_unbroken_run(tmp_path, small_parts, killed):
    first = opened(tmp_path / "whole", ["parquet"])
    states = [first.snapshot(), *feed_changing(first)]
    shutil.copytree(tmp_path / "whole", tmp_path / "killed")
    first.close()
    for done, state in enumerate(states):
        folder = shutil.copytree(tmp_path / ("killed" if killed else "whole"), tmp_path / str(done))
        second = opened(folder, ["parquet"])
        second.restore(state)
        list(feed_changing(second, done))
        second.close()
        assert contents(folder) == contents(tmp_path / "whole")


def test_a_killed_writers_rows_are_kept_by_one_with_other_options(tmp_path):
    first = opened(tmp_path / "first", ["parquet"])
    state = feed(first, [1, 2])[-1]
    folder = shutil.copytree(tmp_path / "first", tmp_path / "killed")
    first.close()
    second = opened(folder, ["parquet", "csv"])
    second.restore(state)
    feed(second, [4])
    second.close()
    assert table(folder)["index"] == [1, 2, 2, 4]


def test_rows_that_found_no_room_on_the_disk_are_written_by_a_resume(tmp_path, monkeypatch):
    first = opened(tmp_path, ["parquet"])
    state = feed(first, [1, 2])[-1]
    with monkeypatch.context() as patch, pytest.raises(FlowdetError, match="Free some space"):
        patch.setattr(Path, "write_bytes", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
        first.close()
    second = opened(tmp_path, ["parquet"])
    second.restore(state)
    second.close()
    assert table(tmp_path)["index"] == [1, 2, 2]


def test_a_lost_part_is_reported(tmp_path):
    first = opened(tmp_path, ["parquet"])
    state = feed(first, [1, 2])[-1]
    first.close()
    (tmp_path / "detections.parquet/part.000001.parquet").unlink()
    second = opened(tmp_path, ["parquet"])
    with pytest.raises(FlowdetError, match="has lost results"):
        second.restore(state)
    second.close()


def test_a_quiet_cameras_rows_can_be_read_while_it_runs(tmp_path):
    writer = opened(tmp_path, ["parquet"])
    writer.process(Frame("gate", 0, time=5.0), detections(1))
    writer.process(Frame("gate", 1, time=5.0 + parquet_parts.PART_S), detections(0))
    assert table(tmp_path)["index"] == [0]
    writer.close()


def test_rotation_keeps_the_frames_that_other_formats_keep(tmp_path, small_parts):
    writer = opened(tmp_path, ["parquet"], rotate_s=2, keep=2)
    feed(writer, range(20))
    writer.close()
    assert table(tmp_path)["index"] == [13, 14, 14, 16, 17, 17, 19]


@pytest.mark.parametrize(("options", "left"), [({}, [1, 2, 2, 4, 5, 5, 7]), ({"rotate_s": 100}, [7])])
def test_the_disk_budget_deletes_only_rotating_results(tmp_path, small_parts, options, left):
    writer = opened(tmp_path, ["parquet"], **options)
    feed(writer, range(8))
    writer.close()
    DiskBudget(tmp_path, 1, [writer.traits], ()).trim()
    assert table(tmp_path)["index"] == left


def test_a_graph_is_refused_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(GraphError, match=r"pip install 'flowdet\[parquet\]'"):
        load_plan("single", ["formats=parquet"])
