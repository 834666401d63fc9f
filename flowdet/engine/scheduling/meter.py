"""Times of every task and frame, in memory that does not grow with the run unless a trace is asked for."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from flowdet.engine.scheduling.items import ItemTask
from flowdet.engine.scheduling.state import SMOOTHING, Flight, Task, Worker
from flowdet.engine.wire.messages import Payload, TaskResult

_BUCKETS_PER_DOUBLING = 32


class Histogram:
    """Percentiles to about 1%."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}

    def add(self, seconds: float) -> None:
        bucket = round(math.log2(seconds) * _BUCKETS_PER_DOUBLING) if seconds > 1e-9 else -1000
        self.counts[bucket] = self.counts.get(bucket, 0) + 1

    def merge(self, counts: dict[int, int]) -> None:
        for bucket, count in counts.items():
            self.counts[bucket] = self.counts.get(bucket, 0) + count

    def entries(self) -> list[tuple[float, int]]:
        """Each bucket's time in seconds, and its count."""
        return [(2 ** (bucket / _BUCKETS_PER_DOUBLING), count) for bucket, count in self.counts.items()]

    def percentile(self, share: float) -> float:
        """In seconds; `share` is between 0 and 1."""
        to_go = share * sum(self.counts.values())
        for bucket in sorted(self.counts):
            to_go -= self.counts[bucket]
            if to_go <= 0:
                return float(2 ** (bucket / _BUCKETS_PER_DOUBLING))
        return 0.0


@dataclass(slots=True)
class ReplicaTimes:
    """Seconds, summed over a replica's incarnations."""

    frames: int = 0
    working: float = 0.0  # high: this node is the bottleneck
    cpu: float = 0.0  # well under `working`: it sleeps, waits for hardware, or waits for a core
    for_input: float = 0.0  # high: something before it is slow
    for_room: float = 0.0  # high: the window is full, so something after it is slow
    for_device: float = 0.0  # high: its device has too few slots
    queued: float = 0.0  # frames' time ready but not begun; over the run's length, the mean queue
    # These two are sampled from the kernel, and stay 0 for a worker that has no process of its own.
    process_cpu: float = 0.0  # over `cpu`: what its signals cost
    for_core: float = 0.0  # high: the machine is out of cores
    last_end: float | None = None
    durations: Histogram = field(default_factory=Histogram)


@dataclass(slots=True)
class NodeTimes:
    replicas: dict[int, ReplicaTimes] = field(default_factory=dict)
    restarts: int = 0
    tallies: Counter[str] = field(default_factory=Counter)


class Span(NamedTuple):
    """One task. Times are the monotonic clock's, which all processes of a machine share."""

    node: str
    replica: int
    source: str
    frame: int
    ready: float
    start: float
    end: float
    cpu: float


class Meter:
    def __init__(self, nodes: list[str], trace: bool = False) -> None:
        self.nodes = {name: NodeTimes() for name in nodes}
        self.latency = Histogram()
        self.first_read: float | None = None
        self.last_done = 0.0
        self.frames_of: Counter[str] = Counter()  # `frames`, by source
        self.frames = 0  # done in this run; the account also has those from before a resume
        self.spans: list[Span] | None = [] if trace else None
        self.own_cpu = 0.0  # the supervisor's, sampled as `process_cpu` is
        self.upkeep_cpu = 0.0  # the part of it that goes on records and watchers, whatever the rate
        self.sampled: dict[int, tuple[float, float]] = {}  # each process's counters, when last sampled
        self.sample_due = 0.0

    @property
    def seconds(self) -> float:
        return 0.0 if self.first_read is None else max(0.0, self.last_done - self.first_read)

    def task(self, task: Task, worker: Worker, result: TaskResult) -> None:
        if result.members is None:
            return self._add(
                worker.stage.node.name, task, worker, task.ready_at, result.start, result.end, result.cpu
            )
        ready = task.ready_at
        for position, _, _, start, end, cpu in result.members:
            self._add(worker.stage.members[position].name, task, worker, ready, start, end, cpu)
            ready = end
        return None

    def items(self, task: Task, count: int) -> None:
        """A frame has reached a `map`."""
        stage = task.step.stage
        stage.items += SMOOTHING * (count - stage.items)
        self.nodes[stage.node.name].tallies["items"] += count
        if not count:
            self.nodes[stage.node.name].replicas.setdefault(0, ReplicaTimes()).frames += 1

    def joined(self, task: Task, outputs: dict[str, Payload]) -> None:
        """All of a frame's items have succeeded."""

    def _add(
        self, name: str, task: Task, worker: Worker, ready: float, start: float, end: float, cpu: float
    ) -> None:
        flight, replicas = task.flight, self.nodes[name].replicas
        times = replicas.get(worker.replica) or replicas.setdefault(worker.replica, ReplicaTimes())
        if self.first_read is None or flight.read_at < self.first_read:
            self.first_read = flight.read_at
        idle_since = times.last_end or start
        if start > idle_since:
            idle = start - idle_since
            if flight.admitted > idle_since and not flight.feed.stage.node.live:
                times.for_room += flight.admitted - idle_since
                idle = start - flight.admitted
            if worker.stage.slots and (slot := task.sent_at - max(ready, idle_since)) > 0:
                times.for_device += slot
                idle -= slot
            if idle > 0:
                times.for_input += idle
        times.frames += type(task) is not ItemTask or task is task.gather.items[0]
        times.working += end - start
        times.cpu += cpu
        times.queued += start - ready
        times.last_end = end
        times.durations.add(end - start)
        if self.spans is not None:
            self.spans.append(
                Span(name, worker.replica, flight.feed.name, flight.index, ready, start, end, cpu)
            )

    def frame(self, flight: Flight, now: float) -> None:
        self.last_done = now
        if not flight.failure and not flight.dropped:
            self.frames += 1
            self.frames_of[flight.feed.name] += 1
            self.latency.add(now - flight.read_at)
