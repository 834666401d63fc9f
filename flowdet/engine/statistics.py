"""What `Scheduler.statistics()` gives: a run at one moment, and all that an observer may know of it.

One value less an earlier one describes the stretch between them. That is how a report covers the whole run, a
profile leaves out the warm-up, and the dashboard shows the last few seconds, all with the same arithmetic.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, TypedDict

from flowdet.engine.wire.messages import Call
from flowdet.graph.plan import Plan

_BUCKETS_PER_DOUBLING = 32


class Failure(TypedDict):
    name: str
    node: str
    reason: str
    source: str
    index: int


@dataclass(slots=True)
class FrameCounts:
    done: int = 0
    dropped: int = 0
    failed: int = 0

    @property
    def read(self) -> int:
        return self.done + self.dropped + self.failed


@dataclass(slots=True)
class Histogram:
    """Percentiles to about 1%."""

    counts: dict[int, int] = field(default_factory=dict)

    def add(self, seconds: float) -> None:
        bucket = round(math.log2(seconds) * _BUCKETS_PER_DOUBLING) if seconds > 1e-9 else -1000
        try:
            self.counts[bucket] += 1
        except KeyError:
            self.counts[bucket] = 1

    def plus(self, other: "Histogram", sign: int = 1) -> "Histogram":
        counts = dict(self.counts)
        for bucket, count in other.counts.items():
            counts[bucket] = counts.get(bucket, 0) + sign * count
        return Histogram({bucket: count for bucket, count in counts.items() if count})

    def copy(self) -> "Histogram":
        return Histogram(dict(self.counts))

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
    """Seconds, summed over a replica's incarnations, and over the calls that it can have in hand at once."""

    frames: int = 0
    working: float = 0.0  # high: this node is the bottleneck
    cpu: float = 0.0  # well under `working`: it sleeps, waits for hardware, or waits for a core
    for_input: float = 0.0  # high: something before it is slow
    for_room: float = 0.0  # high: the window is full, so something after it is slow
    for_device: float = 0.0  # high: its device has too few slots
    for_frames: float = 0.0  # high: a stream that was asked had no frame to give
    queued: float = 0.0  # frames' time ready but not begun; over the run's length, the mean queue
    # These two are sampled from the kernel, and stay 0 for a worker that has no process of its own.
    process_cpu: float = 0.0  # over `cpu`: what its signals cost
    for_core: float = 0.0  # high: the machine is out of cores
    last_end: float | None = None
    durations: Histogram = field(default_factory=Histogram)

    @property
    def tasks(self) -> int:
        """Frames, or with `map` items."""
        return sum(self.durations.counts.values())

    def plus(self, other: "ReplicaTimes", sign: int = 1) -> "ReplicaTimes":
        sums = {name: getattr(self, name) + sign * getattr(other, name) for name in _SUMS}
        return ReplicaTimes(**sums, durations=self.durations.plus(other.durations, sign))

    def copy(self) -> "ReplicaTimes":
        return replace(self, durations=self.durations.copy())


_SUMS = [field.name for field in fields(ReplicaTimes) if field.name not in ("last_end", "durations")]


class MemoryUse(NamedTuple):
    """A process's resident memory, without the shared buffers and the files that it maps."""

    bytes: int = 0
    peak_bytes: int = 0
    bytes_per_s: float = 0.0  # its growth since the warm-up
    leaking: bool = False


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
    name: str  # the frame's


class FrameName(NamedTuple):
    source: str
    number: int
    name: str


class Mishap(NamedTuple):
    """In a trace, a worker's crash or a frame's failure."""

    is_crash: bool
    node: str
    reason: str
    frame: FrameName | None  # None for a crash that no one frame is blamed for
    at: float
    replica: int = 0  # known only for a crash


Stack = tuple[Call, ...]  # outermost first


@dataclass(frozen=True)
class Inside:
    """What `flowdet profile` has seen inside a node, over all its replicas."""

    samples: int = 0
    stacks: Mapping[Stack, float] = field(default_factory=dict)  # seconds
    parts: Mapping[str, float] = field(default_factory=dict)  # milliseconds, as the node timed them itself
    why_no_lines: str = ""  # a clause, if the lines in any replica's stacks cannot be trusted

    def with_stacks(self, seen: Iterable[tuple[int, Iterable[Call], int, float]]) -> "Inside":
        samples, stacks = self.samples, dict(self.stacks)
        for _, calls, count, seconds in seen:
            stack = tuple(map(Call._make, calls))
            samples, stacks[stack] = samples + count, stacks.get(stack, 0.0) + seconds
        return replace(self, samples=samples, stacks=stacks)


@dataclass(frozen=True)
class NodeStatistics:
    replicas: int
    threads: int
    restarts: int
    tallies: Mapping[str, int]
    times: Mapping[int, ReplicaTimes]  # by replica
    memory: Mapping[int, MemoryUse]  # by replica. A shared process's is at its first node
    inside: Inside
    mapped: tuple[int, int] = (0, 0)  # with `map`, the frames that have reached it and their items
    trouble: str | None = None  # why it cannot do its job at present, in its own words

    @property
    def total(self) -> ReplicaTimes:
        return functools.reduce(ReplicaTimes.plus, self.times.values(), ReplicaTimes())

    @property
    def items_a_frame(self) -> float | None:
        frames, items = self.mapped
        return items / frames if frames else None

    def since(self, earlier: "NodeStatistics") -> "NodeStatistics":
        before = earlier.times
        times = {
            number: own.plus(before.get(number, ReplicaTimes()), -1) for number, own in self.times.items()
        }
        (frames, items), (frames_before, items_before) = self.mapped, earlier.mapped
        return replace(self, times=times, mapped=(frames - frames_before, items - items_before))


@dataclass(frozen=True)
class SourceStatistics:
    frames: FrameCounts  # with those from before a resume
    done: int  # without them
    window: int  # 0 for a source that was taken out of the graph before a resume
    down: str | None  # why it gives no frames, if it should
    ended: bool  # it has nothing more to give, and nothing in flight
    outages: int  # how often a live source has raised an error and been started again
    pace_fps: float | None = None  # of a paced source, by its frames' own times, even if it is held back


class WorkerStatistics(NamedTuple):
    node: str
    replica: int
    pid: int | None
    ready: bool
    busy_since: float | None  # when the oldest call that it has not answered was sent


@dataclass(frozen=True, kw_only=True)
class RunStatistics:
    plan: Plan
    cores: int
    started: bool  # the first workers are set up
    stopping: bool  # it was told to read no more
    exhausted: bool  # the sources have nothing more to give
    error: str | None  # why the run has stopped
    first_read: float | None
    last_done: float
    frames: FrameCounts  # with those from before a resume
    failures: tuple[Failure, ...]
    workers: tuple[WorkerStatistics, ...]
    memory_bytes: int  # shared memory
    peak_memory_bytes: int
    own_memory_bytes: int  # the supervisor's, with the nodes that run inside it
    available_memory_bytes: int | None  # when the run began

    # These add up over the run, and `since` subtracts them.
    seconds: float
    done: int
    dropped: int
    failed: Mapping[str, int]  # frames, by the node in which they failed
    crashes: Mapping[str, int]  # deaths of workers, by the node that was at work
    latency: Histogram
    own_cpu: float  # the supervisor's. Near `seconds`: signalling limits the rate
    upkeep_cpu: float  # the part of it that goes on records and watchers, whatever the rate
    sources: Mapping[str, SourceStatistics]
    nodes: Mapping[str, NodeStatistics]
    edges: Mapping[str, tuple[int, int]]  # frames and bytes

    @property
    def window(self) -> int:
        return sum(source.window for source in self.sources.values())

    @property
    def troubles(self) -> dict[str, str]:
        return {name: node.trouble for name, node in self.nodes.items() if node.trouble}

    def since(self, earlier: "RunStatistics") -> "RunStatistics":
        return replace(
            self,
            seconds=self.seconds - earlier.seconds,
            done=self.done - earlier.done,
            dropped=self.dropped - earlier.dropped,
            failed=Counter(self.failed) - Counter(earlier.failed),
            crashes=Counter(self.crashes) - Counter(earlier.crashes),
            latency=self.latency.plus(earlier.latency, -1),
            own_cpu=self.own_cpu - earlier.own_cpu,
            upkeep_cpu=self.upkeep_cpu - earlier.upkeep_cpu,
            sources={
                name: replace(source, done=source.done - earlier.sources[name].done)
                for name, source in self.sources.items()
            },
            nodes={name: node.since(earlier.nodes[name]) for name, node in self.nodes.items()},
            edges={
                name: (frames - earlier.edges[name][0], nbytes - earlier.edges[name][1])
                for name, (frames, nbytes) in self.edges.items()
            },
        )
