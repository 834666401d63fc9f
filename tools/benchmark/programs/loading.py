"""What both loaders of a training loop share: the decoding and resizing, and the timing of epochs."""

import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
import psutil

from tools.benchmark.programs.job import answer, job


def paths() -> list[str]:
    """One epoch's files."""
    files = sorted(map(str, Path(job().folder).iterdir()))
    return [files[number % len(files)] for number in range(job().count)]


def load(path: str, side: int) -> np.ndarray:
    return cv2.resize(cv2.imread(path), (side, side))


def in_batches(items, size):
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


def cpu_seconds() -> float:
    me = psutil.Process()
    return sum(sum(one.cpu_times()[:2]) for one in (me, *me.children(recursive=True)))


def time_epochs(epoch: Callable[[], Iterable[np.ndarray]]) -> None:
    """The first epoch starts the workers. It is not timed, and its pictures are checked instead."""
    given = job()
    firsts = paths()[:: given.batch]
    for path, batch in zip(firsts, epoch(), strict=True):
        assert batch.shape == (given.batch, given.side, given.side, 3)
        assert np.array_equal(batch[0], load(path, given.side))
    epochs = arrived = 0
    cpu, began = cpu_seconds(), time.monotonic()
    while (seconds := time.monotonic() - began) < given.seconds:
        arrived += sum(len(batch) for batch in epoch() if batch.max())  # a training step reads all of it
        epochs += 1
    cpu_ms = 1000 * (cpu_seconds() - cpu) / arrived  # of all processes, for each picture
    answer(sent=epochs * given.count, arrived=arrived, rate=arrived / seconds, cpu_ms=cpu_ms)
