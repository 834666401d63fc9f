"""Locking, replacing, naming and syncing files. A lock ends with its process, so no lock is ever stale."""

import contextlib
import ctypes
import errno
import os
import re
import sys
import time
from pathlib import Path

import psutil

from flowdet.platform import portable

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _DELETE_ACCESS, _SHARE_ALL = 0x10000, 0x7

    def _open_sharing_all(path: str | Path, access: int) -> int:
        """A handle that keeps nobody from writing, renaming or deleting the file."""
        return _winapi.CreateFile(str(path), access, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, 0, 0)

else:
    import fcntl

_BINARY = getattr(os, "O_BINARY", 0)
_LOCKED_OFFSET = 1 << 40  # past any data, since Windows lets nobody read locked bytes
_REPLACE_RETRY_S = 2.0
_NOT_A_WINDOWS_NAME = re.compile(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))|(?<=[. ])$")


def open_locked(path: Path) -> int:
    """A descriptor for reading and writing. Raises BlockingIOError if the file is already locked."""
    return _locked(os.open(path, os.O_RDWR | os.O_CREAT | _BINARY, 0o666))


def lock_folder(folder: Path) -> int:
    """The lock lasts until the descriptor is closed. Raises BlockingIOError if it is already locked."""
    if sys.platform == "win32":  # Windows can lock only files
        return open_locked(folder / ".lock")
    return _locked(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def _locked(descriptor: int) -> int:
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, _LOCKED_OFFSET, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error means that the file system has no locks, like some network file systems.
        if error.errno == (errno.EACCES if sys.platform == "win32" else errno.EWOULDBLOCK):
            os.close(descriptor)
            raise BlockingIOError(errno.EWOULDBLOCK, "it is locked") from None
    return descriptor


def replace(source: Path, target: Path) -> None:
    """Renames over `target`. Retries on Windows, which refuses while a virus scanner has a file open."""
    give_up_at = time.monotonic() + _REPLACE_RETRY_S
    while sys.platform == "win32" and time.monotonic() < give_up_at:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.01)
    return os.replace(source, target)


def remove_if_free(path: Path) -> None:
    """Deletes an old file. Windows refuses while a program has it open, and then it stays for a later try."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        if sys.platform != "win32":
            raise


def is_tied_up(path: Path) -> bool:
    """Whether another program keeps it from being changed or renamed. On Windows any reader may do that."""
    if sys.platform == "win32":
        try:
            _winapi.CloseHandle(_open_sharing_all(path, _winapi.GENERIC_WRITE | _DELETE_ACCESS))
        except PermissionError:
            return True
    return False


def files_being_written() -> set[str]:
    """The real paths of the files that this process and those below it have open for writing.

    Only Linux tells the mode, so elsewhere every open file counts. On Windows there are none to tell, since
    it refuses to delete an open file anyway.
    """
    paths: set[str] = set()
    if sys.platform != "win32":
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):  # it has ended
                paths.update(file.path for file in process.open_files() if getattr(file, "mode", "w") != "r")
    return paths


def allowed_name(name: str) -> str:
    """Adds a "_" on Windows to a device's name, such as NUL, and to a name that ends in a dot or space."""
    return _NOT_A_WINDOWS_NAME.sub("_", name) if sys.platform == "win32" else name


def with_slashes(path: str) -> str:
    """Windows takes either kind of slash, so code that cuts paths as text needs to know only one."""
    return path.replace(os.sep, "/")


def sync(path: str | Path) -> None:
    """Sends a file or a folder's list of names to the drive. Windows has no such call for a folder."""
    if sys.platform == "win32" and os.path.isdir(path):
        return
    descriptor = _open_to_sync(path)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system cannot sync
            raise
    finally:
        os.close(descriptor)


def _open_to_sync(path: str | Path) -> int:
    if sys.platform == "win32":  # Windows syncs only a file that is open for writing
        return msvcrt.open_osfhandle(_open_sharing_all(path, _winapi.GENERIC_WRITE), os.O_WRONLY)
    return os.open(path, os.O_RDONLY)


def flush_drive(folder: Path) -> None:
    """On macOS, what was synced may still be in the drive's own cache until this returns."""
    if sys.platform == "darwin":
        descriptor = os.open(folder, os.O_RDONLY)
        with contextlib.suppress(OSError):  # only Apple's own file systems and FAT support this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.close(descriptor)


def can_sync_file_system() -> bool:
    return not portable()


def sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def belongs_to_this_user(path: Path) -> bool:
    """On Windows, where a file's status names no owner, every file counts as the user's."""
    return sys.platform == "win32" or path.stat().st_uid == os.getuid()


def is_private(path: Path) -> bool:
    """Whether only its owner has access. On Windows, where the mode does not tell, it is taken to be so."""
    return sys.platform == "win32" or not path.stat().st_mode & 0o077
