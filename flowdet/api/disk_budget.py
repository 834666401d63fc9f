"""Keeps a run folder within the graph's `disk`, by deleting the oldest of the files that nodes can spare."""

import contextlib
import fnmatch
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flowdet.files.rotation import split_number

_TARGET = 0.9  # of the budget; the rest is for what is written until the next scan
_EVERY_S = 1.0
_SHARE_OF_A_CORE = 0.02  # the most that scanning may take, so a large folder is scanned less often
_BLOCK = 4096


class _StoredFile(NamedTuple):
    written_at: float
    name: str  # within the run folder
    size: float  # divided by the number of hard links, so that linked files count once


class DiskBudget:
    """Works on a thread while it is entered. Its messages for the user collect in `notes`."""

    def __init__(self, folder: Path, limit: int, expendable: Sequence[str]) -> None:
        self._folder, self._limit = folder, limit
        self._expendable = re.compile("|".join(map(fnmatch.translate, expendable)) or "(?!)")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_trimming, name="disk budget", daemon=True)
        self.notes: list[str] = []

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self.trim()

    def _keep_trimming(self) -> None:
        if (room := self.trim() + shutil.disk_usage(self._folder).free) < self._limit:
            self._note(f"is more than the {room / 1e6:,.0f} MB that the disk has room for. Lower it.")
        pause = _EVERY_S
        while not self._stopping.wait(pause):
            began = time.thread_time()
            self.trim()
            pause = max(_EVERY_S, (time.thread_time() - began) / _SHARE_OF_A_CORE)

    def trim(self) -> float:
        """Returns the bytes that are left."""
        files = sorted(self._files(self._folder, ""))
        used = sum(file.size for file in files)
        for file in self._spare(files) if used > self._limit * _TARGET else ():
            if used <= self._limit * _TARGET:
                break
            with contextlib.suppress(OSError):  # its node has deleted it, or on Windows it is open
                (self._folder / file.name).unlink()
                used -= file.size
                self._note("is reached, so the oldest files are deleted from here on.")
        if used > self._limit:
            self._note(
                "cannot be kept, as the files that are left are in use. Raise it, or rotate them sooner."
            )
        return used

    def _spare(self, files: Sequence[_StoredFile]) -> list[_StoredFile]:
        """The files that may be deleted. The last of a numbered series is still being written."""
        last: dict[str, tuple[int, str]] = {}
        for file in files:
            series, number = split_number(file.name)
            if number is not None:
                last[series] = max(last.get(series, (-1, "")), (number, file.name))
        in_use = {name for _, name in last.values()}
        return [file for file in files if file.name not in in_use and self._expendable.match(file.name)]

    def _files(self, folder: str | Path, prefix: str) -> Iterator[_StoredFile]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from self._files(entry.path, f"{prefix}{entry.name}/")
                    continue
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    size = status.st_size + -status.st_size % _BLOCK
                    yield _StoredFile(status.st_mtime, prefix + entry.name, size / max(1, status.st_nlink))

    def _note(self, text: str) -> None:
        if (text := f"the disk budget of {self._limit / 1e6:,.0f} MB {text}") not in self.notes:
            self.notes.append(text)
