"""What the kernel knows of each process: its whole CPU time, its wait for a core, and its memory.

A task's wall time cannot tell a slow node from one that is kept off its core. These counters can.
"""

import os
import time

from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.platform import machine
from flowdet.platform.counters import cpu_seconds, own_bytes

COST = 0.003  # the share of a core that sampling may take, however many workers there are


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
        if worker.ready and worker.pid and (counters := cpu_seconds(worker.pid)):
            cpu, waited = before.get(worker.id, counters)
            meter.sampled[worker.id] = counters
            meter.add_usage(worker.station.node.name, worker.replica, counters[0] - cpu, counters[1] - waited)
            if nbytes := own_bytes(worker.pid):
                meter.add_memory(worker, nbytes, now)
    meter.own_memory = own_bytes(os.getpid())
    meter.sample_due = now + (time.thread_time() - began) / COST
