"""Locks, names and replacing, as each system has them."""

import os
import sys
import threading

import pytest

from flowdet.engine.resume.syncing import MOST_ONE_BY_ONE, FolderSync
from flowdet.files import write_whole
from flowdet.files.storage import safe_name
from flowdet.platform import disk


@pytest.mark.parametrize(("lock", "name"), [(disk.open_locked, "file"), (disk.lock_folder, "")])
def test_a_lock_keeps_a_second_holder_out_until_it_is_closed(tmp_path, lock, name):
    held = lock(tmp_path / name)
    with pytest.raises(BlockingIOError):
        lock(tmp_path / name)
    os.close(held)
    os.close(lock(tmp_path / name))


def test_a_locked_file_takes_bytes_as_they_are_and_can_be_read_and_synced(tmp_path):
    held = disk.open_locked(tmp_path / "file")
    os.lseek(held, 0, os.SEEK_SET)
    os.write(held, b"a\n\x1a")
    disk.sync(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"a\n\x1a"
    os.close(held)


def test_a_file_is_replaced_although_a_reader_has_it_open_for_a_moment(tmp_path):
    write_whole(tmp_path / "file", b"old")
    closing = threading.Timer(0.05, (tmp_path / "file").open("rb").close)
    closing.start()
    write_whole(tmp_path / "file", b"new")
    closing.join()
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "on_windows"), [("nul", "_nul"), ("COM1.x", "_COM1.x"), ("a.", "a._"), ("console", "console")]
)
def test_names_that_windows_reserves_are_changed_only_there(name, on_windows):
    assert safe_name(name) == (on_windows if sys.platform == "win32" else name)


def test_without_syncfs_each_of_many_files_is_synced(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWDET_PORTABLE", "1")
    paths = [tmp_path / str(number) for number in range(MOST_ONE_BY_ONE + 5)]
    for path in paths:
        path.touch()
    monkeypatch.setattr(disk, "sync", (synced := []).append)
    FolderSync(tmp_path)()
    assert set(synced) == {str(tmp_path), *map(str, paths)}
