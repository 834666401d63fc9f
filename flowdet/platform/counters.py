"""The CPU time, memory and open files of another process. One that has ended gives None, 0 or no files."""

import contextlib
import mmap
import sys
import time
from pathlib import Path

from flowdet.platform import portable


def cpu_seconds(pid: int) -> tuple[float, float] | None:
    """The CPU time of all its threads, and how long it has waited for a core. Only Linux counts the wait."""
    if sys.platform == "linux" and not portable():
        try:
            cpu = time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid gives
        except OSError:
            return None
        return cpu, _field(f"/proc/{pid}/schedstat", 1) / 1e9
    import psutil

    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return None
    return times.user + times.system, 0.0


def own_bytes(pid: int) -> int:
    """Resident memory without the shared buffers and mapped files, which come and go with the frames.

    On Windows this is the private committed memory. On macOS it includes shared memory.
    """
    if not portable():
        return max(0, _field(f"/proc/{pid}/statm", 1) - _field(f"/proc/{pid}/statm", 2)) * mmap.PAGESIZE
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(getattr(memory, "private", memory.rss - getattr(memory, "shared", 0)))


def open_files(pid: int) -> set[Path]:
    import psutil

    with contextlib.suppress(psutil.Error):
        return {Path(file.path) for file in psutil.Process(pid).open_files()}
    return set()


def _field(path: str, position: int) -> int:
    """A number from a file in /proc. It is 0 if the process is gone, or the kernel keeps no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return int(file.read(256).split()[position])
    except (OSError, IndexError, ValueError):
        return 0
