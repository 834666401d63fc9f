"""Puts a run folder's files on the disk, whichever node wrote them."""

import contextlib
import ctypes
import errno
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

# A sync of the whole file system also waits for other programs' data, so a few files are synced one by one.
MOST_ONE_BY_ONE = 256


class FolderSync:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._synced: dict[str, tuple[int, int, int]] = {}  # each path's inode, size and date back then
        self._settled: set[str] = set()

    def __call__(self) -> None:
        """When this returns, all that was written before the call would survive a power cut."""
        paths = list(itertools.islice(self._paths(), MOST_ONE_BY_ONE + 1))
        if len(paths) > MOST_ONE_BY_ONE:
            _sync_file_system(self.folder)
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
                    sync(path)
        self._synced, self._settled = synced, settled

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


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a file system that has no such thing
            raise
    finally:
        os.close(descriptor)


def _sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
