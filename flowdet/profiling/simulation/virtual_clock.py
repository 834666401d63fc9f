"""A virtual clock, and cores that are shared evenly among whatever is ready to compute.

An activity is a generator. It yields seconds to wait, Work to compute, or a Lock to take.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Work(NamedTuple):
    cpu_s: float
    width: float = 1.0  # how many cores it can use at once
    cpus: tuple[int, ...] | None = None


@dataclass(slots=True)
class Lock:
    """Activities get it in the order in which they ask. The holder ends with `VirtualClock.release`."""

    held: bool = False
    waiting: deque["Activity"] = field(default_factory=deque)


Activity = Iterator[float | Work | Lock]


@dataclass(slots=True)
class _Group:
    """Work that is pinned to the same CPUs. All of it moves at one speed, so they share `progress`."""

    cores: float
    demand: float = 0.0
    speed: float = 1.0
    progress: float = 0.0
    running: list[tuple[float, int, float, Activity]] = field(default_factory=list)


class VirtualClock:
    def __init__(self, cores: float, now: float = 1.0) -> None:
        self.cores = cores
        self.now = now
        self._sleeping: list[tuple[float, int, Activity]] = []
        self._groups: dict[tuple[int, ...] | None, _Group] = {}
        self._order = itertools.count()

    def start(self, activity: Activity, after: float = 0.0) -> None:
        heapq.heappush(self._sleeping, (self.now + after, next(self._order), activity))

    def release(self, lock: Lock) -> None:
        if lock.waiting:
            self.start(lock.waiting.popleft())
        else:
            lock.held = False

    def advance(self) -> bool:
        """Moves the clock to the next event and handles it. Returns False if no event is left."""
        groups = self._divide_cores()
        soonest, first = (self._sleeping[0][0] - self.now if self._sleeping else math.inf), None
        for group in groups:
            if (left := (group.running[0][0] - group.progress) / group.speed) < soonest:
                soonest, first = left, group
        if soonest == math.inf:
            return False
        if soonest > 0:
            self.now += soonest
            for group in groups:
                group.progress += soonest * group.speed
        if first is None:
            self._resume(heapq.heappop(self._sleeping)[2])
        else:
            _, _, width, activity = heapq.heappop(first.running)
            first.demand = first.demand - width if first.running else 0.0
            self._resume(activity)
        return True

    def _divide_cores(self) -> list[_Group]:
        """Sets the speed of each busy group. Cores that a pinned group cannot use go to the other groups."""
        groups = [group for group in self._groups.values() if group.running]
        if len(groups) > 1:
            groups.sort(key=lambda group: group.cores / group.demand)
        free, demand = self.cores, sum(group.demand for group in groups)
        for group in groups:
            group.speed = min(1.0, group.cores / group.demand, free / demand)
            free -= group.speed * group.demand
            demand -= group.demand
        return groups

    def _resume(self, activity: Activity) -> None:
        for need in activity:
            if isinstance(need, Lock):
                if need.held:
                    return need.waiting.append(activity)
                need.held = True
            elif not isinstance(need, Work):
                if need > 0:
                    return self.start(activity, need)
            elif need.cpu_s > 0:
                if (group := self._groups.get(need.cpus)) is None:
                    group = self._groups[need.cpus] = _Group(len(need.cpus) if need.cpus else self.cores)
                group.demand += need.width
                end = group.progress + need.cpu_s / need.width
                return heapq.heappush(group.running, (end, next(self._order), need.width, activity))
        return None
