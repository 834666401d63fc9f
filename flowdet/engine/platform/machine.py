"""What this process may really use, which in a container is less than the machine has."""

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _own_cgroups(root: Path) -> Iterator[Path]:
    """This process's cgroups and their ancestors, whose limits bind it too."""
    for line in _read(Path("/proc/self/cgroup")) or ["0::/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        folder = root / controllers / path.lstrip("/")
        yield from (group for group in (folder, *folder.parents) if group.is_relative_to(root))


def cores(root: Path = CGROUPS) -> int:
    """The CPUs in the affinity mask, or the cgroup's quota if that is less."""
    allowed = len(os.sched_getaffinity(0))
    for group in _own_cgroups(root):
        quota = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0].isdecimal():
            allowed = min(allowed, max(1, math.ceil(int(quota[0]) / int(quota[1]))))
    return allowed


def memory(root: Path = CGROUPS) -> int:
    """Bytes available now, or the cgroup's limit if that is less."""
    words = _read(Path("/proc/meminfo"))
    available = int(words[words.index("MemAvailable:") + 1]) << 10 if "MemAvailable:" in words else 2 << 30
    for group in _own_cgroups(root):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit and limit[0].isdecimal():
            available = min(available, int(limit[0]))
    return available


def boot_id() -> str:
    """Changes each time the machine starts."""
    return "".join(_read(Path("/proc/sys/kernel/random/boot_id")))


def cpu_open_to_us_s() -> float:
    """A clock of CPU seconds that were idle, or used by this process and the children that it has reaped."""
    words, allowed = _read(Path("/proc/stat")), {f"cpu{number}" for number in os.sched_getaffinity(0)}
    idle = sum(int(words[at + 4]) + int(words[at + 5]) for at, word in enumerate(words) if word in allowed)
    if not idle:  # some sandboxes keep no count
        return time.monotonic() * len(allowed)
    return idle / os.sysconf("SC_CLK_TCK") + sum(os.times()[:4])
