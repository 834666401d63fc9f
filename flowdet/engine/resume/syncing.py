"""Puts a run folder's files on the disk, whichever node wrote them."""

import contextlib
import itertools
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from flowdet.platform import disk

# A sync of the whole file system also waits for other programs' data, so a few files are synced one by one.
MOST_ONE_BY_ONE = 256


class FolderSync:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cost_s = 0.0  # the CPU time of the last sync that went file by file
        self._synced: dict[str, tuple[int, int, int]] = {}  # each path's inode, size and date back then
        self._settled: set[str] = set()

    def __call__(self) -> None:
        """When this returns, all that was written before the call would survive a power cut."""
        began = time.thread_time()
        too_many = MOST_ONE_BY_ONE + 1 if disk.can_sync_file_system() else None
        paths = list(itertools.islice(self._paths(), too_many))
        if len(paths) == too_many:
            disk.sync_file_system(self.folder)
            return
        synced, settled = {}, set()
        for path in paths:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                status = os.stat(path)
                synced[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
                # Dates are coarse, so a file counts as unchanged only once it has been synced twice.
                if self._synced.get(path) == synced[path]:
                    settled.add(path)
                    if path in self._settled:
                        continue
                if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                    disk.sync(path)
        disk.flush_drive(self.folder)
        self._synced, self._settled = synced, settled
        self.cost_s = time.thread_time() - began

    def _paths(self) -> Iterator[str]:
        folders = [str(self.folder)]
        while folders:
            yield (folder := folders.pop())
            with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        yield entry.path
