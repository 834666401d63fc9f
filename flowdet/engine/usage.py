"""What the kernel knows of each process: its whole CPU time, its wait for a core, and its memory.

A task's wall time cannot tell a slow node from one that is kept off its core. These counters can.
"""

import os
import time

from flowdet.engine.platform import machine
from flowdet.engine.scheduling.scheduler import Scheduler

COST = 0.003  # the share of a core that sampling may take, however many workers there are
_PAGE = os.sysconf("SC_PAGE_SIZE")


def sample_usage(scheduler: Scheduler, now: float, force: bool = False) -> None:
    """Adds to the meter what each process has used since the last sample. Set-up is left out."""
    meter = scheduler.meter
    meter.available_memory = meter.available_memory or machine.memory()
    if not scheduler.started or (now < meter.sample_due and not force):
        return
    began = time.thread_time()
    before, own = meter.sampled, time.process_time()
    meter.own_cpu += own - before.get(0, (own,))[0]
    meter.sampled = {0: (own, 0.0)}
    for worker in scheduler.workers.values():
        if worker.ready and worker.pid and (counters := _counters(worker.pid)):
            cpu, waited = before.get(worker.id, counters)
            meter.sampled[worker.id] = counters
            meter.add_usage(worker, counters[0] - cpu, counters[1] - waited)
            if nbytes := _own_bytes(worker.pid):
                meter.add_memory(worker, nbytes, now)
    meter.own_memory = _own_bytes(os.getpid())
    meter.sample_due = now + (time.thread_time() - began) / COST


def _counters(pid: int) -> tuple[float, float] | None:
    try:
        cpu = time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid gives: all of its threads
    except OSError:
        return None
    return cpu, _field(f"/proc/{pid}/schedstat", 1) / 1e9


def _own_bytes(pid: int) -> int:
    """Resident memory without the shared buffers and mapped files, which come and go with the frames."""
    return max(0, _field(f"/proc/{pid}/statm", 1) - _field(f"/proc/{pid}/statm", 2)) * _PAGE


def _field(path: str, position: int) -> int:
    """0 if the process is gone, or the kernel keeps no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return int(file.read(256).split()[position])
    except (OSError, IndexError, ValueError):
        return 0
