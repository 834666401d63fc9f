"""What sampling its stack adds to a worker that is always busy, at the highest rate of samples.

The cost would drown in the noise between two runs. So one process takes short turns with and without the
sampler, and the answer is the median ratio within a turn. py-spy is kept on the same core, as if none were
spare. Its start is left out.
"""

import os
import statistics
import time

import cv2
import numpy as np

from flowdet.engine.workers.marked_runner import mark_of
from flowdet.engine.workers.stack_sampler import StackSampler, recording_rate, sample_interval
from flowdet.platform.machine import keep_to_cpus
from tools.benchmark.programs.job import answer, job

PICTURE = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)


def plain_python() -> None:
    sum(map(lambda number: abs(number) + 1, range(600_000)))  # noqa: C417  calls are what a hook would slow


def native_calls() -> None:
    for _ in range(40):
        cv2.GaussianBlur(PICTURE, (9, 9), 0)


def timed(work) -> np.ndarray:
    began = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - began


if __name__ == "__main__":
    orders, turns, seen = job(), [], []
    work, until = globals()[orders.work], time.monotonic() + orders.seconds
    cv2.setNumThreads(1)
    if hasattr(os, "sched_getaffinity"):
        keep_to_cpus((max(os.sched_getaffinity(0)),))
    while time.monotonic() < until:
        bare = timed(work)
        # It leaves out the first task that it sees, so each look here finds a new one.
        sampler = StackSampler(
            sample_interval(1, 1), recording_rate(1, 1, 1), lambda: (time.monotonic_ns(), 0), seen.append
        )
        turns.append(100 * (mark_of(0)(timed, work) / bare - 1))
        sampler.stop()
    wall, cpu = map(statistics.median, zip(*turns, strict=True))
    samples = sum(count for message in seen for _, _, count, _ in message.stacks)
    answer(sent=len(turns), arrived=len(turns), samples=samples, **{"time_%": wall, "cpu_%": cpu})
