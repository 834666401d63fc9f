"""Matches frames of several cameras by time, each frame at most once.

Frames pair when each is the other's nearest and they lie within the tolerance. That needs no knowledge of
the rates, and the slower camera sets the pace. There is no clock here: the caller says how late it is.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

_CLEARLY_NEARER = 0.9  # two equal rates half a period apart would otherwise lose frames to jitter


class _Waiting(NamedTuple):
    time: float
    item: Any


class Synchroniser:
    def __init__(self, ports: Iterable[str], tolerance: float, patience: float = math.inf) -> None:
        """A frame is given up once its own camera is `patience` further on."""
        self._queues: dict[str, deque[_Waiting]] = {port: deque() for port in ports}
        self._gaps = {port: deque[float](maxlen=8) for port in self._queues}
        self._tolerance, self._patience = tolerance, patience
        self.latest = dict.fromkeys(self._queues, -math.inf)
        self.unmatched: Counter[str] = Counter()

    def add(self, port: str, time: float, item: Any) -> None:
        if math.isfinite(self.latest[port]):
            self._gaps[port].append(time - self.latest[port])
        self.latest[port] = time
        queue = self._queues[port]
        queue.append(_Waiting(time, item))
        while time - queue[0].time > self._patience:
            self._drop(port)

    def end(self, port: str) -> None:
        self.latest[port] = math.inf

    def spent(self) -> set[str]:
        """The ports that have ended and have nothing left."""
        return {port for port, queue in self._queues.items() if not queue and self.latest[port] == math.inf}

    def take(self, now: float | None = None, without: Collection[str] = ()) -> dict[str, Any] | None:
        """The next match, once no better one can come. For cameras, `now` bounds what may still come."""
        queues = {port: queue for port, queue in self._queues.items() if port not in without}
        while queues and all(queues.values()):
            pivot = max(queue[0].time for queue in queues.values())
            if loser := next((port for port, queue in queues.items() if self._loses(queue, pivot)), None):
                self._drop(loser)
            elif any(self._may_improve(port, pivot, now) for port in queues):
                return None
            else:
                return {port: queue.popleft().item for port, queue in queues.items()}
        passed = max((self.latest[port] for port, queue in queues.items() if not queue), default=-math.inf)
        for port, queue in queues.items():
            while queue and queue[0].time + self._tolerance < passed:
                self._drop(port)
        return None

    def _loses(self, queue: deque[_Waiting], pivot: float) -> bool:
        distance = pivot - queue[0].time
        beaten = len(queue) > 1 and abs(queue[1].time - pivot) < distance * _CLEARLY_NEARER
        return beaten or distance > self._tolerance

    def _may_improve(self, port: str, pivot: float, now: float | None) -> bool:
        queue, soonest = self._queues[port], self.latest[port]
        if now is not None:
            # A camera keeps its pace, so its next frame is foreseen. That frame may arrive a period late.
            period = min(self._gaps[port], default=0)
            soonest = max(now - period, soonest + period)
        return len(queue) == 1 and soonest < pivot + (pivot - queue[0].time) * _CLEARLY_NEARER

    def _drop(self, port: str) -> None:
        self._queues[port].popleft()
        self.unmatched[port] += 1
