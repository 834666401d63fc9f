"""Matches frames of several cameras by time, each frame at most once.

Frames pair when each is the other's nearest and they lie within the tolerance. That needs no knowledge of
the rates, and the slower camera sets the pace. It reads no clock: the caller gives the times.
"""

import math
import statistics
from collections import Counter, deque
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

# A later frame must be this much nearer to displace an earlier one. Without the margin, two cameras of one
# rate that are half a period apart would lose frames to jitter.
_CLEARLY_NEARER = 0.9
_PHASE_PERIODS = 0.6  # two cameras are at most half of the faster one's period out of phase, but for jitter
_LONGEST_PERIOD_S = 2  # a longer one may be an outage, during which the other camera's frames would pile up


def widened(tolerance: float, periods: Iterable[float]) -> float:
    """The tolerance with which cameras of these periods pair, however far out of phase they are."""
    return max(tolerance, _PHASE_PERIODS * min(periods))


class _QueuedFrame(NamedTuple):
    time: float
    item: Any


class Synchroniser:
    def __init__(self, ports: Iterable[str], tolerance: float, max_wait: float = math.inf) -> None:
        """A frame is dropped once its own camera has given one that is `max_wait` newer."""
        self._queues: dict[str, deque[_QueuedFrame]] = {port: deque() for port in ports}
        self._intervals = {port: deque[float](maxlen=8) for port in self._queues}
        self._tolerance, self._max_wait = tolerance, max_wait
        self.latest = dict.fromkeys(self._queues, -math.inf)
        self.unmatched: Counter[str] = Counter()

    def add(self, port: str, time: float, item: Any) -> None:
        if math.isfinite(self.latest[port]):
            self._intervals[port].append(time - self.latest[port])
        self.latest[port] = time
        queue = self._queues[port]
        queue.append(_QueuedFrame(time, item))
        while time - queue[0].time > self._max_wait:
            self._drop(port)

    def follow_rates(self, least_tolerance: float | None, wait: float) -> None:
        """For cameras, whose rates show only as their frames come. With None, the tolerance stays as it is.

        A frame waits for a period more than `wait`, as a slow camera's may be handed over that much later.
        """
        periods = [statistics.median_low(own) if own else 0 for own in self._intervals.values()]
        self._max_wait = wait + min(max(periods), _LONGEST_PERIOD_S)
        if least_tolerance is not None:
            self._tolerance = widened(least_tolerance, periods)

    def end(self, port: str) -> None:
        self.latest[port] = math.inf

    def exhausted(self) -> set[str]:
        """The ports that have ended and have nothing left."""
        return {port for port, queue in self._queues.items() if not queue and self.latest[port] == math.inf}

    @property
    def is_empty(self) -> bool:
        return not any(self._queues.values())

    def take(self, now: float | None = None, without: Collection[str] = ()) -> dict[str, Any] | None:
        """The next match, once no better one can come. For cameras, `now` bounds what may still come."""
        queues = {port: queue for port, queue in self._queues.items() if port not in without}
        while queues and all(queues.values()):
            pivot = max(queue[0].time for queue in queues.values())
            if unpaired := next(
                (port for port, queue in queues.items() if self._has_no_partner(queue, pivot)), None
            ):
                self._drop(unpaired)
            elif any(self._nearer_may_come(port, pivot, now) for port in queues):
                return None
            else:
                return {port: queue.popleft().item for port, queue in queues.items()}
        passed = max((self.latest[port] for port, queue in queues.items() if not queue), default=-math.inf)
        for port, queue in queues.items():
            while queue and queue[0].time + self._tolerance < passed:
                self._drop(port)
        return None

    def _has_no_partner(self, queue: deque[_QueuedFrame], pivot: float) -> bool:
        distance = pivot - queue[0].time
        beaten = len(queue) > 1 and abs(queue[1].time - pivot) < distance * _CLEARLY_NEARER
        return beaten or distance > self._tolerance

    def _nearer_may_come(self, port: str, pivot: float, now: float | None) -> bool:
        queue, soonest = self._queues[port], self.latest[port]
        if now is not None:
            # The next frame is due a period after the last, and may take a period more to arrive.
            period = min(self._intervals[port], default=0)
            soonest = max(now - period, soonest + period)
        return len(queue) == 1 and soonest < pivot + (pivot - queue[0].time) * _CLEARLY_NEARER

    def _drop(self, port: str) -> None:
        self._queues[port].popleft()
        self.unmatched[port] += 1
