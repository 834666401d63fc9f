"""Locking, replacing, naming and syncing files. The system drops a lock with its holder, so none is stale."""

import contextlib
import ctypes
import errno
import os
import re
import sys
import time
from pathlib import Path

from flowdet.platform import portable

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_BINARY = getattr(os, "O_BINARY", 0)
_PAST_ANY_DATA = 1 << 40  # Windows keeps readers out of the bytes that are locked
_IN_USE_S = 2.0
_NOT_A_WINDOWS_NAME = re.compile(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))|(?<=[. ])$")


def open_locked(path: Path) -> int:
    """A descriptor for reading and writing. Raises BlockingIOError if another holds the file like this."""
    return _locked(os.open(path, os.O_RDWR | os.O_CREAT | _BINARY, 0o666))


def lock_folder(folder: Path) -> int:
    """Until the descriptor is closed. Raises BlockingIOError if another holds it."""
    if sys.platform == "win32":  # which locks only files
        return open_locked(folder / ".lock")
    return _locked(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def _locked(descriptor: int) -> int:
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, _PAST_ANY_DATA, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is from a file system without locks, as some on networks are.
        if error.errno == (errno.EACCES if sys.platform == "win32" else errno.EWOULDBLOCK):
            os.close(descriptor)
            raise BlockingIOError(errno.EWOULDBLOCK, "it is locked") from None
    return descriptor


def replace(source: Path, target: Path) -> None:
    """Windows refuses while either is open anywhere, as in a virus scanner, so there it waits a little."""
    give_up_at = time.monotonic() + _IN_USE_S
    while sys.platform == "win32" and time.monotonic() < give_up_at:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.01)
    return os.replace(source, target)


def allowed_name(name: str) -> str:
    """On Windows, NUL and its like are devices, and a last dot or blank is dropped. There they get a "_"."""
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
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a file system that has no such thing
            raise
    finally:
        os.close(descriptor)


def _open_to_sync(path: str | Path) -> int:
    if sys.platform == "win32":
        import _winapi

        # For writing, as Windows demands, and so that a node may rename or delete the file meanwhile.
        share_all = 0x7
        handle = _winapi.CreateFile(
            str(path), _winapi.GENERIC_WRITE, share_all, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        return msvcrt.open_osfhandle(handle, os.O_WRONLY)
    return os.open(path, os.O_RDONLY)


def flush_drive(folder: Path) -> None:
    """On macOS, what was synced may still be in the drive's own cache until this returns."""
    if sys.platform == "darwin":
        descriptor = os.open(folder, os.O_RDONLY)
        with contextlib.suppress(OSError):  # only Apple's own file systems and FAT can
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
