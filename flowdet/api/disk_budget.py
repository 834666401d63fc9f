"""Keeps a run's files within the graph's `disk`, and within the room on the disk, by deleting the oldest.

The run's files are those that its nodes declare, and its own records. Whatever else lies in the folder is
neither counted nor touched, and matters only in that it leaves less room.
"""

import contextlib
import glob
import os
import shutil
import stat
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from flowdet.api import file_order
from flowdet.files.rotation import split_number
from flowdet.node import Traits
from flowdet.platform.disk import files_being_written, with_slashes

_TARGET = 0.9  # of the limit; the rest is for what is written until the next scan
_LEAST_FREE = 64_000_000  # a tenth of a small disk is too little for that, and for starting again
_MOST_FREE_SHARE = 0.25
_EVERY_S = 1.0
_LOOK_AT_DISK_EVERY_S = 0.2
_SHARE_OF_A_CORE = 0.02  # the most that scanning may take, so a large folder is scanned less often
_BLOCK = 4096


class _StoredFile(NamedTuple):
    size: int
    date: float
    device: int
    content: tuple[int, int] | str  # the same for hard links to one file, which take room only once

    @property
    def room(self) -> int:
        return self.size + -self.size % _BLOCK


class DiskBudget:
    """Works on a thread while it is entered. Its messages for the user collect in `notes`."""

    def __init__(self, folder: Path, budget: int, traits: Sequence[Traits], records: Sequence[str]) -> None:
        """`traits` are those of the run's nodes. `records` has patterns of the engine's own files."""
        self._folder, self._budget = folder, budget
        self._expendable = {pattern for own in traits for pattern in own.expendable}
        self._expendable_last = {pattern for own in traits for pattern in own.expendable_last}
        self._kept = {*records, file_order.NAME, *(pattern for own in traits for pattern in own.kept_files)}
        self._order = file_order.FileOrder(folder)
        self._last_scan: dict[str, _StoredFile] = {}
        self._scan_below_free = 0.0  # with fewer bytes free, the next scan cannot wait for its time
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_trimming, name="disk budget", daemon=True)
        self._notes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self.trim()

    def _keep_trimming(self) -> None:
        due = time.monotonic() + _EVERY_S
        while not self._stopping.wait(_LOOK_AT_DISK_EVERY_S):
            if time.monotonic() >= due or _free_bytes(self._folder) < self._scan_below_free:
                began = time.thread_time()
                self.trim()
                due = time.monotonic() + max(_EVERY_S, (time.thread_time() - began) / _SHARE_OF_A_CORE)

    def trim(self) -> int:
        """Returns the bytes that the run's files then take."""
        last = self._scan(self._expendable_last)
        expendable = self._scan(self._expendable) | last
        files = self._scan(self._kept, known=expendable) | expendable
        spare = sorted(self._finished(expendable), key=lambda name: name in last)

        used = _room_by_device(files.values())
        lacking = self._lacking_by_device(files, used)
        being_written: set[str] | None = None
        for names in _whole_files(spare, files):
            file = files[names[0]]
            over_budget = used.total() > self._budget * _TARGET
            if not over_budget and lacking[file.device] <= 0:
                continue
            if being_written is None:  # it is slow to find out, and most scans delete nothing
                being_written = files_being_written()
            if not self._delete(names, being_written):
                continue
            used[file.device] -= file.room
            lacking[file.device] -= file.room
            limit = self._budget_in_words if over_budget else "the end of the room on the disk"
            self._note(limit, f"{limit} is reached, so the oldest files are deleted from here on.")

        self._warn_of_what_is_left(used.total(), any(amount > 0 for amount in lacking.values()))
        self._scan_below_free = _free_bytes(self._folder) / 2
        return used.total()

    def _warn_of_what_is_left(self, used: int, lacks_room: bool) -> None:
        cause = "as the files that are left are in use"
        if used > self._budget:
            text = f"{self._budget_in_words} cannot be kept, {cause}. Raise it, or rotate them sooner."
            self._note("over budget", text)
        if lacks_room:
            self._note("full", f"the disk is nearly full, {cause}. Free some space, or the run will stop.")

    @property
    def _budget_in_words(self) -> str:
        return f"the disk budget of {self._budget / 1e6:,.0f} MB"

    def _scan(self, patterns: Iterable[str], known: Mapping[str, _StoredFile] = {}) -> dict[str, _StoredFile]:
        """The plain files that match, by their names within the run folder, but for those already `known`."""
        found, folder = {}, str(self._folder)
        for pattern in map(os.path.normpath, patterns):
            for name in map(with_slashes, glob.iglob(pattern, root_dir=folder, recursive=True)):
                if name not in known and (file := _stored_file(os.path.join(folder, name))):
                    found[name] = file
        return found

    def _finished(self, files: dict[str, _StoredFile]) -> list[str]:
        """Oldest first. Neither the last of a numbered series is finished, nor a file that still grows."""
        last: dict[str, tuple[int, str]] = {}
        for name in files:
            series, number = split_number(name)
            if number is not None:
                last[series] = max(last.get(series, (-1, "")), (number, name))
        in_use = {name for _, name in last.values()}
        dates = {name: file.date for name, file in files.items() if name not in in_use}
        before, self._last_scan = self._last_scan, files
        # A part that has a later one has ended, though it may have grown since the last scan.
        unnumbered = (name for name in dates if name in before and split_number(name)[1] is None)
        resized = (name for name in unnumbered if before[name].size != files[name].size)
        grown = set({files[name].content: name for name in resized}.values())  # one link speaks for all
        return [name for name in self._order.update(dates, list(grown)) if name not in grown]

    def _lacking_by_device(
        self, files: Mapping[str, _StoredFile], used: Mapping[int, int]
    ) -> dict[int, float]:
        """The bytes to free on each disk. There are several where a folder, such as clips/, is mounted."""
        lacking = {}
        for device, name in {file.device: name for name, file in files.items()}.items():
            free = _free_bytes((self._folder / name).parent)
            room = used[device] + free
            lacking[device] = _to_keep_free(room) - free
            if room < self._budget:
                text = f"the disk has room for {room / 1e6:,.0f} MB, so that limits the run's files"
                self._note("small disk", f"{text}, and not {self._budget_in_words}.")
        return lacking

    def _delete(self, names: Sequence[str], being_written: set[str]) -> bool:
        """Takes all the links to one file.

        A reader does not keep it, as it can read on. Otherwise newer files would go in its place whenever
        the journal syncs it or the dashboard serves it.
        """
        paths = [self._folder / name for name in names]
        if any(os.path.realpath(path) in being_written for path in paths):
            return False
        try:
            for path in paths:
                path.unlink(missing_ok=True)  # its node may have deleted it
        except OSError:  # on Windows, it is open
            return False
        return True

    def _note(self, subject: str, text: str) -> None:
        self._notes.setdefault(subject, text)


def _stored_file(path: str) -> _StoredFile | None:
    try:
        status = os.lstat(path)
    except OSError:  # its node has deleted it
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    content = (status.st_dev, status.st_ino) if status.st_nlink > 1 else path
    return _StoredFile(status.st_size, status.st_mtime, status.st_dev, content)


def _whole_files(spare: Sequence[str], files: Mapping[str, _StoredFile]) -> Iterator[list[str]]:
    """The names of each file whose links are all `spare`, as deleting only some of them frees nothing.

    A file is as old as its newest link.
    """
    links = Counter(file.content for file in files.values())
    names = defaultdict(list)
    for name in spare:
        content = files[name].content
        names[content].append(name)
        if len(names[content]) == links[content]:
            yield names[content]


def _room_by_device(files: Iterable[_StoredFile]) -> Counter[int]:
    used: Counter[int] = Counter()
    for file in {file.content: file for file in files}.values():
        used[file.device] += file.room
    return used


def _to_keep_free(room: float) -> float:
    return max(room * (1 - _TARGET), min(_LEAST_FREE, room * _MOST_FREE_SHARE))


def _free_bytes(folder: Path) -> int:
    """A disk that does not tell, as some network disks state a size of 0, counts as having no end."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        if usage.total:
            return usage.free
    return 1 << 62
