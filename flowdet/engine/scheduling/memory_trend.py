"""Follows one worker's memory, and tells a leak from a warm-up, a single step or passing garbage."""

import itertools

from flowdet.engine.statistics import MemoryUse

MOST_POINTS = 96
PARTS = 4
LEAK_BYTES = 16 << 20  # less growth than this is not called a leak, however steady
LEAK_FRAMES = 30  # nor is growth over fewer frames


class MemoryTrend:
    def __init__(self) -> None:
        self.use = MemoryUse()
        self._points: list[tuple[float, int, int]] = []  # the time, the frames so far and the bytes
        self._gap = 0.0  # between points. It widens, so that few of them span the worker's whole life

    def add(self, now: float, frames: int, nbytes: int) -> None:
        points = self._points
        self.use = self.use._replace(bytes=nbytes, peak_bytes=max(nbytes, self.use.peak_bytes))
        if points and (frames == points[-1][1] or now - points[-1][0] < self._gap):
            return
        points.append((now, frames, nbytes))
        if len(points) > MOST_POINTS:
            del points[1::2]
            self._gap = (now - points[0][0]) / len(points)
        self._judge(points[len(points) // 4 :])  # the first quarter is the warm-up

    def _judge(self, points: list[tuple[float, int, int]]) -> None:
        """It leaks if its lowest point rises from each part of the time to the next, and is rising still."""
        if len(points) < 2 * PARTS:
            return
        parts = (points[len(points) * n // PARTS : len(points) * (n + 1) // PARTS] for n in range(PARTS))
        lows = [*(min(part, key=lambda point: point[2]) for part in parts), points[-1]]
        seconds, frames, grown = (last - first for first, last in zip(lows[0], lows[-1], strict=True))
        least_rise = min(after[2] - before[2] for before, after in itertools.pairwise(lows))
        steady = least_rise > grown / PARTS / 4
        self.use = self.use._replace(
            bytes_per_s=grown / seconds, leaking=steady and grown >= LEAK_BYTES and frames >= LEAK_FRAMES
        )
