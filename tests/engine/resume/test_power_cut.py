"""An emulated power cut: each file goes back to any length since it was last synced."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import flowdet
from flowdet.api.running import Run
from flowdet.engine.resume import recorder, syncing
from flowdet.engine.resume.journal import read_journal
from tests.support import read_lines

FRAMES = 40


class Numbers(flowdet.Source):
    outputs = ("value",)

    def items(self):
        return range(FRAMES)

    def load(self, frame, item):
        return {"value": np.full((8, 8), item, np.uint8)}


class Camera(flowdet.Source):
    outputs = ("value",)
    live = True

    def frames(self):
        while True:
            yield {"value": np.zeros((8, 8), np.uint8)}


def detect(value):
    box = np.float32([[0, 0, 4, 1 + value[0, 0] / 10]])
    return {"box": box, "score": np.float32([0.5]), "class": np.int64([0]), "label": ["x"]}


class Disk:
    """Follows the real calls of fsync, and copies the run folder as a power cut might leave it."""

    def __init__(self, monkeypatch, folder):
        self.folder, self.synced, self.copies = folder, {}, []
        self.rng = random.Random(0)
        fsync = os.fsync

        def watched(descriptor):
            status = os.fstat(descriptor)
            fsync(descriptor)
            self.synced[status.st_ino] = status.st_size
            self.kept.append(os.dup(descriptor))  # so that its inode is not used again

        self.kept = []
        monkeypatch.setattr(os, "fsync", watched)

    def checkpoint(self):
        copy = self.folder.with_name(f"cut-{len(self.copies)}")
        # The journal first: its thread may go on meanwhile, but only ever to sync more.
        journal = (self.folder / "journal.jsonl").read_bytes()
        synced = dict(self.synced)
        shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns("*.part"))
        (copy / "journal.jsonl").write_bytes(journal)
        for path in filter(Path.is_file, copy.rglob("*")):
            size, inode = path.stat().st_size, (self.folder / path.relative_to(copy)).stat().st_ino
            if path.name != "journal.jsonl":
                least = min(size, synced.get(inode, 0))
                os.truncate(path, self.rng.choice([least, self.rng.randint(least, size), size]))
                if inode not in synced and self.rng.random() < 0.3:
                    path.unlink()
                elif self.rng.random() < 0.3:
                    os.truncate(path, size)  # the length arrived, but zeros in place of the data
        self.copies.append(copy)

    def close(self):
        for descriptor in self.kept:
            os.close(descriptor)


def graph(source):
    built = flowdet.Graph()
    built.add("read", source)
    built.add("detect", detect, inputs={"value": "read"})
    formats = ["jsonl", "csv", "coco", "yolo"]
    built.add(
        "write", "writer", inputs={"detections": "detect", "image": "read"}, options={"formats": formats}
    )
    built.add("raw", "record", inputs={"value": "read"})
    return built


def run_with_cuts(tmp_path, monkeypatch, source):
    disk = Disk(monkeypatch, tmp_path / "whole")
    keep_records = Run._keep_records

    def tick(run, now):
        keep_records(run, now)
        done = run.scheduler.progress.account.done
        if done % 7 == 0:
            run.folder.recorder.join()  # so that some cuts come just after a sync, however slow the disk
        if done > 3 * len(disk.copies):
            disk.checkpoint()

    with monkeypatch.context() as patch:
        patch.setattr("flowdet.engine.supervisor.TICK_S", 0)
        patch.setattr(recorder, "SYNC_EVERY_S", 0.01)
        patch.setattr(Run, "_keep_records", tick)
        flowdet.run(graph(source), out=disk.folder, frames=FRAMES, executor="inline")
    disk.checkpoint()
    monkeypatch.undo()
    disk.close()
    return disk


def results(folder):
    paths = [*folder.glob("detections*"), *folder.glob("labels/[!.]*"), *folder.glob("recordings/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_a_run_over_files_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    disk = run_with_cuts(tmp_path, monkeypatch, Numbers)
    whole = results(disk.folder)
    assert results(disk.copies[-1]) == whole, "a finished run is on the disk"
    assert (
        len({read_journal(copy / "journal.jsonl").checkpoint.positions.get("read") for copy in disk.copies})
        > 3
    )
    for copy in disk.copies:
        assert (
            flowdet.run(graph(Numbers), out=copy, resume=True, executor="inline")["frames"]["done"] == FRAMES
        )
        assert results(copy) == whole


def test_a_live_run_goes_on_from_what_was_synced(tmp_path, monkeypatch):
    disk = run_with_cuts(tmp_path, monkeypatch, Camera)
    monkeypatch.setattr(recorder, "boot_id", lambda: "the next boot")
    for copy in disk.copies:
        synced = read_journal(copy / "journal.jsonl").checkpoint.account.done
        report = flowdet.run(graph(Camera), out=copy, frames=FRAMES + 5, resume=True, executor="inline")
        rows = read_lines(copy / "detections.jsonl")
        assert rows[:synced] == read_lines(disk.folder / "detections.jsonl")[:synced]
        assert [row["index"] for row in rows] == sorted({row["index"] for row in rows})
        assert report["frames"]["read"] == FRAMES + 5
        assert not list(copy.glob(".journal-*"))


@pytest.mark.parametrize(("files", "whole"), [(3, False), (syncing.MOST_ONE_BY_ONE, True)])
def test_a_folder_of_many_files_is_synced_with_its_file_system(tmp_path, monkeypatch, files, whole):
    for number in range(files):
        (tmp_path / str(number)).touch()
    calls = []
    monkeypatch.setattr(syncing.disk, "sync_file_system", calls.append)
    syncing.FolderSync(tmp_path)()
    assert calls == [tmp_path] * whole
