"""What this process may really use, which in a container is less than the machine has."""

from __future__ import annotations

import math
import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from flowdet.platform import portable

CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> list[str]:
    """The words in one of Linux's files. There are none on another system."""
    try:
        return path.read_text().split() if sys.platform == "linux" else []
    except OSError:
        return []


def _own_cgroups(root: Path) -> Iterator[Path]:
    """This process's cgroups and their ancestors, whose limits bind it too."""
    for line in _read(Path("/proc/self/cgroup")) or ["0::/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        folder = root / controllers / path.lstrip("/")
        yield from (group for group in (folder, *folder.parents) if group.is_relative_to(root))


def allowed_cpus() -> set[int]:
    """The affinity mask. macOS has none."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    if sys.platform == "win32":
        import psutil

        return set(psutil.Process().cpu_affinity())
    return set(range(os.cpu_count() or 1))


def keep_to_cpus(cpus: Sequence[int]) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, cpus)
    elif sys.platform == "win32":
        import psutil

        psutil.Process().cpu_affinity(list(cpus))


@lru_cache(maxsize=None)
def cpu_features() -> frozenset[str]:
    """The CPU's features, as Linux names them. On other systems only avx2 and asimddp are detected."""
    if sys.platform == "win32":
        from flowdet.platform import windows

        return windows.cpu_features()
    if sys.platform == "darwin":
        return frozenset(["asimddp" if platform.machine() == "arm64" else "avx2"])
    try:
        with open("/proc/cpuinfo") as lines:
            return frozenset(
                next((one for one in lines if one.startswith(("flags", "Features"))), "").split()
            )
    except OSError:
        return frozenset()


def board_names() -> list[str]:
    """What the device tree of an Arm board under Linux calls it and its chip, such as "rockchip,rk3588"."""
    return [name for name in "".join(_read(Path("/proc/device-tree/compatible"))).split("\0") if name]


def cores(root: Path = CGROUPS) -> int:
    """The CPUs in the affinity mask, or the cgroup's quota if that is less."""
    allowed = len(allowed_cpus())
    for group in _own_cgroups(root):
        quota = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0].isdecimal():
            allowed = min(allowed, max(1, math.ceil(int(quota[0]) / int(quota[1]))))
    return allowed


def memory(root: Path = CGROUPS) -> int:
    """Bytes available now, or the cgroup's limit if that is less."""
    if portable():
        import psutil

        available = int(psutil.virtual_memory().available)
    else:
        words = _read(Path("/proc/meminfo"))
        available = (
            int(words[words.index("MemAvailable:") + 1]) << 10 if "MemAvailable:" in words else 2 << 30
        )
    for group in _own_cgroups(root):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            available = min(available, int(limit[0]))
    return available


def boot_id() -> str:
    """Changes each time the machine starts. On Windows and macOS, setting the clock may change it too."""
    if sys.platform == "linux":
        return "".join(_read(Path("/proc/sys/kernel/random/boot_id")))
    import psutil

    return str(int(psutil.boot_time()) // 60)  # in minutes, since Windows' answer wavers by a second


def available_cpu_s() -> float:
    """A clock of CPU seconds that were idle, or used by this process and the children that it has reaped."""
    words, allowed = _read(Path("/proc/stat")), {f"cpu{number}" for number in allowed_cpus()}
    idle = sum(int(words[at + 4]) + int(words[at + 5]) for at, word in enumerate(words) if word in allowed)
    if sys.platform != "linux" or not idle:  # some sandboxes keep no count either
        return time.monotonic() * len(allowed)
    return idle / os.sysconf("SC_CLK_TCK") + sum(os.times()[:4])
