import json
import os

import pytest

import flowdet
from flowdet.api.disk_budget import DiskBudget
from flowdet.detection.formats import FrameResult
from flowdet.detection.results import ResultFiles
from flowdet.files.rotation import Rotation
from flowdet.graph.load import load_plan
from flowdet.site.event_log import EventLog, recent_events
from tests.support import read_lines

BLOCK = 4096


def stored(folder, *names):
    """Of a block each, and the first the oldest."""
    for age, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(bytes(BLOCK))
        os.utime(folder / name, (age, age))


def left(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_oldest_go_first_but_not_what_is_in_use_or_not_expendable(tmp_path):
    kept = ["notes.txt", "b.000001.log", "a.000010.log"]
    stored(tmp_path, *kept, "clips/1.mp4", "a.000009.log", "clips/2.mp4", "clips/3.mp4")
    os.link(tmp_path / "clips/3.mp4", tmp_path / "clips/4.mp4")
    assert DiskBudget(tmp_path, 6 * BLOCK, ["*.log", "clips/*"]).trim() == 5 * BLOCK
    assert left(tmp_path) == {*kept, "clips/2.mp4", "clips/3.mp4", "clips/4.mp4"}

    too_small = DiskBudget(tmp_path, BLOCK, ["*.log", "clips/*"])
    too_small.trim()
    assert left(tmp_path) == set(kept) and "cannot be kept" in too_small.notes[-1]


class Boxes(flowdet.Source):
    outputs = ("detections",)

    def items(self):
        return range(120)

    def load(self, frame, item):
        return {"detections": {"box": [[0, 0, 1, 1]], "padding": ["x" * 30_000]}}


def test_a_run_keeps_to_it_and_resumes(tmp_path):
    write = {"type": "writer", "inputs": {"detections": "read"}, "options": {"rotate_mb": 0.1}}
    graph = {"disk": "1MB", "nodes": {"read": {"type": Boxes}, "write": write}}
    for frames in (60, 120):
        report = flowdet.run(graph, out=tmp_path, frames=frames, resume=True, executor="inline")
        indices = [
            line["index"] for path in sorted(tmp_path.glob("detections.*")) for line in read_lines(path)
        ]
        assert indices == [*range(indices[0], frames)] and 15 < len(indices) < 34
        assert any("disk budget of 1 MB is reached" in note for note in report["notes"])
    assert "disk: 1000000" in (tmp_path / "graph.yaml").read_text()
    with pytest.raises(flowdet.GraphError, match="with its unit"):
        load_plan(graph, ["disk=500"])


def test_a_folder_is_refused_if_the_budget_could_delete_what_is_there(tmp_path):
    stored(tmp_path, "clips/holiday.mp4")
    with pytest.raises(flowdet.GraphError, match=r"already holds holiday\.mp4"):
        flowdet.run("site", out=tmp_path)


def test_a_writer_goes_on_from_a_part_that_it_has_deleted(tmp_path):
    files = ResultFiles(tmp_path, ["jsonl"], Rotation(megabytes=1e-6))
    files.write(FrameResult(flowdet.Frame(index=0), 1, 1, []))
    state = files.state()
    files.write(FrameResult(flowdet.Frame(index=1), 1, 1, []))
    DiskBudget(tmp_path, 1, ["detections*"]).trim()
    files.rewind(state)
    files.write(FrameResult(flowdet.Frame(index=1), 1, 1, []))
    files.close()
    assert [line["index"] for path in tmp_path.glob("detections*") for line in read_lines(path)] == [1]


@pytest.mark.parametrize("back_to", range(7))
def test_the_event_log_rolls_and_can_be_wound_back_across_that(tmp_path, back_to):
    log, states = EventLog(tmp_path, 15e-6), []
    for number in range(7):
        states.append(log.state())
        log.add([{"id": number}])
    log.close()
    log = EventLog(tmp_path, 15e-6)
    log.rewind(json.loads(json.dumps(states[back_to])))
    for number in range(back_to, 7):
        log.add([{"id": number}])
    log.close()
    parts = [[event["id"] for event in read_lines(path)] for path in sorted(tmp_path.glob("events*"))]
    assert parts == [[0, 1], [2, 3], [4, 5], [6]]
    assert recent_events(tmp_path) == [{"id": 4}, {"id": 5}, {"id": 6}]
