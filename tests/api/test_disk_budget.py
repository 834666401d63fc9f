import dataclasses
import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest

import flowdet
from flowdet.api.disk_budget import DiskBudget
from flowdet.api.run_folder import disk_budget_for
from flowdet.detection.formats import FrameResult
from flowdet.detection.results import ResultFiles
from flowdet.files.rotation import Rotation
from flowdet.graph.load import load_plan
from flowdet.platform import disk
from flowdet.site.event_log import EventLog, recent_events
from tests.support import read_lines

BLOCK = 4096


def stored(folder, *names, date=0):
    """Of a block each, and the first the oldest."""
    for age, name in enumerate(names, round(date)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(BLOCK))
        os.utime(folder / name, (age, age))


def left(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


def budget(folder, blocks, *expendable, **traits):
    """Its target is that many blocks, beside the one that its own list of files takes."""
    limit = round((blocks + 1.5) * BLOCK / 0.9)
    with (folder / ".file-order").open("a") as file:
        file.write('"torn by a ki')
    return DiskBudget(folder, limit, [flowdet.Traits(expendable=expendable, **traits)], [])


def disk_of(folder, blocks, monkeypatch):
    """Emulates a disk that holds nothing but the folder."""

    def usage(_):
        return SimpleNamespace(total=blocks * BLOCK, free=max(0, blocks - len(left(folder))) * BLOCK)

    monkeypatch.setattr(shutil, "disk_usage", usage)


def test_the_oldest_go_first_but_not_what_is_in_use_or_not_expendable(tmp_path):
    kept = ["notes.txt", "b.000001.coco.log", "a.000010.log"]
    stored(tmp_path, *kept, "clips/1.mp4", "a.000009.log", "clips/2.mp4", "clips/3.mp4")
    os.link(tmp_path / "clips/3.mp4", tmp_path / "clips/4.mp4")
    assert budget(tmp_path, 5, "*.log", "clips/*", kept_files=["*.txt"]).trim() == 6 * BLOCK
    assert left(tmp_path) == {*kept, "clips/2.mp4", "clips/3.mp4", "clips/4.mp4"}

    too_small = budget(tmp_path, 0, "*.log", "clips/*")
    too_small.trim()
    assert left(tmp_path) == set(kept) and "cannot be kept" in too_small.notes[-1]


def test_a_file_with_several_links_goes_whole_and_is_as_old_as_the_newest(tmp_path):
    stored(tmp_path, "shared.mp4", "lone.mp4")
    budget(tmp_path, 9, "*.mp4").trim()
    os.link(tmp_path / "shared.mp4", tmp_path / "later.mp4")
    budget(tmp_path, 1, "*.mp4").trim()
    assert left(tmp_path) == {"shared.mp4", "later.mp4"}
    with (tmp_path / "later.mp4").open("r+b"):
        budget(tmp_path, 0, "*.mp4").trim()
    assert left(tmp_path) == {"shared.mp4", "later.mp4"}
    assert budget(tmp_path, 0, "*.mp4").trim() == BLOCK and not left(tmp_path)


def test_a_file_that_is_open_for_writing_or_growing_stays(tmp_path):
    stored(tmp_path, "open.log", "growing.log")
    small = budget(tmp_path, 2, "*.log")
    small.trim()
    stored(tmp_path, "done.log", "done too.log", date=10)
    (tmp_path / "growing.log").write_bytes(bytes(2 * BLOCK))
    with (tmp_path / "open.log").open("ab"):
        small.trim()
    assert left(tmp_path) == {"open.log", "growing.log"}


def test_a_part_that_ended_since_the_last_scan_goes_before_later_ones(tmp_path):
    parts = [f"a.00000{number}.log" for number in range(1, 5)]
    stored(tmp_path, parts[0])
    small = budget(tmp_path, 3, "*.log")
    small.trim()
    stored(tmp_path, *parts)
    os.truncate(tmp_path / parts[0], BLOCK - 1)
    os.utime(tmp_path / parts[0], (0, 0))
    small.trim()
    assert left(tmp_path) == set(parts[1:])


def test_a_part_that_is_being_synced_goes_before_later_ones(tmp_path, monkeypatch):
    parts = [f"a.00000{number}.log" for number in range(1, 5)]
    stored(tmp_path, *parts)
    monkeypatch.setattr(os, "fsync", lambda _: budget(tmp_path, 3, "*.log").trim())
    disk.sync(tmp_path / parts[0])
    assert left(tmp_path) == set(parts[1:])


def test_a_sites_budget_leaves_other_files_out_and_takes_event_logs_last(tmp_path):
    others = ["backup.img", "clips/saved/theft.mp4", "clips/notes.txt"]
    logs = ["events.000001.jsonl", "events.000002.jsonl", "events.000003.jsonl"]
    footage = [".footage/gate/ir.0000000000001.packets", ".footage/gate/ir.0000000000002.packets"]
    stored(tmp_path, *others, *logs, "clips/a.mp4", "clips/b.mp4", *footage)
    os.truncate(tmp_path / "backup.img", 100 * BLOCK)
    plan = load_plan("site")
    for blocks, remaining in [(6, [*logs, "clips/b.mp4", *footage]), (4, [*logs[1:], footage[1]])]:
        disk_budget_for(dataclasses.replace(plan, disk=(blocks + 0.5) * BLOCK / 0.9), tmp_path).trim()
        assert left(tmp_path) == {*others, *remaining}


@pytest.mark.parametrize("restart", [False, True])
def test_files_go_in_the_order_of_their_making_whatever_their_dates(tmp_path, restart):
    stored(tmp_path, "1.mp4", date=time.time() + 86_400)  # before there was a list, the clock was set back
    stored(tmp_path, "2.mp4", "3.mp4", date=5000)
    kept = budget(tmp_path, 3, "*.mp4")
    kept.trim()
    for number, date in [(4, 10), (5, time.time() + 9999), (6, 1), (7, 0)]:
        stored(tmp_path, f"{number}.mp4", date=date)
        kept = budget(tmp_path, 3, "*.mp4") if restart else kept
        kept.trim()
        assert left(tmp_path) == {f"{own}.mp4" for own in range(number - 2, number + 1)}


def test_a_disk_that_is_smaller_than_the_budget_is_the_limit(tmp_path, monkeypatch):
    disk_of(tmp_path, 20, monkeypatch)
    clips = [f"{number:02}.mp4" for number in range(16)]
    stored(tmp_path, "a.img", "b.img", "c.img", "d.img", *clips)
    large = budget(tmp_path, 1000, "*.mp4")
    large.trim()
    assert left(tmp_path) == {"a.img", "b.img", "c.img", "d.img", *clips[5:]}
    assert "the disk has room for" in large.notes[0] and "nearly full" not in large.notes[-1]

    nothing_to_spare = budget(tmp_path, 1000, kept_files=["*"])
    stored(tmp_path, *clips[:5])
    nothing_to_spare.trim()
    assert "nearly full" in nothing_to_spare.notes[-1]


def test_a_resume_makes_room_before_it_writes(tmp_path, monkeypatch):
    write = {"type": "writer", "inputs": {"detections": "read"}, "options": {"rotate_mb": 0.01}}
    graph = {"disk": "1GB", "nodes": {"read": {"type": Boxes}, "write": write}}
    flowdet.run(graph, out=tmp_path, frames=8, executor="inline")
    disk_of(tmp_path, len(left(tmp_path)), monkeypatch)
    replace = os.replace

    def replace_if_there_is_room(source, target):
        if not shutil.disk_usage(tmp_path).free:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_if_there_is_room)
    assert flowdet.run(graph, out=tmp_path, frames=9, resume=True, executor="inline")["frames"]["done"] == 9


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
    with pytest.raises(flowdet.GraphError, match=r"already holds clips/holiday\.mp4"):
        flowdet.run("site", out=tmp_path)


def test_a_writer_goes_on_from_a_part_that_it_has_deleted(tmp_path):
    files = ResultFiles(tmp_path, ["jsonl"], Rotation(megabytes=1e-6))
    files.write(FrameResult(flowdet.Frame(index=0), 1, 1, []))
    state = files.state()
    files.write(FrameResult(flowdet.Frame(index=1), 1, 1, []))
    budget(tmp_path, 0, "detections*").trim()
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
