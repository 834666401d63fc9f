"""Times of every task and frame, in memory that does not grow with the run unless a trace is asked for."""

import itertools
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

from flowdet.engine.scheduling.state import SMOOTHING, FrameState, ItemTask, Task, Worker
from flowdet.engine.statistics import FrameName, Histogram, Inside, MemoryUse, Mishap, ReplicaTimes, Span
from flowdet.engine.wire.messages import Parts, Payload, Stacks, TaskResult

MOST_POINTS = 96
PARTS = 4
LEAK_BYTES = 16 << 20  # less growth than this is not called a leak, however steady
LEAK_FRAMES = 30  # nor is growth over fewer frames
# A short run cannot show that much. There, less will do if it would fill a machine within the hour.
QUICK_LEAK_BYTES, QUICK_LEAK_BYTES_PER_S, QUICK_LEAK_FRAMES = 2 << 20, 2 << 20, 10


class MemoryTrend:
    """Follows one worker's memory, and tells a leak from a warm-up, a single step or passing garbage."""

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
        """A worker leaks if its lowest use rises from each stretch of time to the next, and still rises."""
        if len(points) < 2 * PARTS:
            return
        parts = (points[len(points) * n // PARTS : len(points) * (n + 1) // PARTS] for n in range(PARTS))
        lows = [*(min(part, key=lambda point: point[2]) for part in parts), points[-1]]
        seconds, frames, grown = (last - first for first, last in zip(lows[0], lows[-1], strict=True))
        least_rise = min(after[2] - before[2] for before, after in itertools.pairwise(lows))
        steady = least_rise > grown / PARTS / 4
        large = grown >= LEAK_BYTES and frames >= LEAK_FRAMES
        quick = (
            grown >= max(QUICK_LEAK_BYTES, QUICK_LEAK_BYTES_PER_S * seconds) and frames >= QUICK_LEAK_FRAMES
        )
        self.use = self.use._replace(bytes_per_s=grown / seconds, leaking=steady and (large or quick))


class Pace:
    """The rate that a source's frames have by their own times."""

    def __init__(self) -> None:
        self._last, self._steps, self._seconds = math.inf, 0, 0.0

    def add(self, time: float) -> None:
        if time > self._last:  # or else the next clip has begun
            self._steps, self._seconds = self._steps + 1, self._seconds + time - self._last
        self._last = time

    @property
    def fps(self) -> float | None:
        return self._steps / self._seconds if self._steps else None


@dataclass(slots=True)
class NodeTimes:
    replicas: dict[int, ReplicaTimes] = field(default_factory=dict)
    memory: dict[int, MemoryUse] = field(default_factory=dict)
    inside: Inside = field(default_factory=Inside)
    restarts: int = 0
    mapped_frames: int = 0
    mapped_items: int = 0
    tallies: Counter[str] = field(default_factory=Counter)
    troubles: dict[tuple[int, str], str] = field(default_factory=dict)  # by replica, and `per_source` source

    @property
    def trouble(self) -> str | None:
        # A copy, since under the inline executor a node's own thread may set one meanwhile.
        return " ".join(dict.fromkeys(self.troubles.copy().values())) or None


class Meter:
    def __init__(self, nodes: list[str], trace: bool = False) -> None:
        self.nodes = {name: NodeTimes() for name in nodes}
        self.latency = Histogram()
        self.first_read: float | None = None
        self.last_done = 0.0
        self.frames_of: Counter[str] = Counter()  # `frames`, by source
        self.frames = 0  # done in this run; the account also has those from before a resume
        self.failed_in: Counter[str] = Counter()  # frames, by node
        self.crashes_in: Counter[str] = Counter()
        self.paces: defaultdict[str, Pace] = defaultdict(Pace)  # by paced source
        self.spans: list[Span] | None = [] if trace else None
        self.mishaps: list[Mishap] = []  # only in a trace, whose watcher takes them away
        self.own_cpu = 0.0  # the supervisor's, sampled as `process_cpu` is
        self.upkeep_cpu = 0.0  # the part of it that goes on records and watchers, whatever the rate
        self.sampled: dict[int, tuple[float, float]] = {}  # each process's counters, when last sampled
        self.sample_due = 0.0
        self.own_memory = 0
        self.available_memory: int | None = None
        self._trends: dict[tuple[str, int], tuple[int, MemoryTrend]] = {}  # of each replica's present worker
        self._free_since: dict[
            tuple[str, int], deque[float]
        ] = {}  # with `concurrency`, for each call's place

    @property
    def seconds(self) -> float:
        return 0.0 if self.first_read is None else max(0.0, self.last_done - self.first_read)

    def task(self, task: Task, worker: Worker, result: TaskResult) -> None:
        """Adds the times of each node that has worked on the task: one, or several in a shared process."""
        frame, station, replica, ready = task.frame, worker.station, worker.replica, task.ready_at
        if self.first_read is None or frame.read_at < self.first_read:
            self.first_read = frame.read_at
        admitted = 0.0 if frame.source.order_group.live else frame.admitted  # a camera does not wait for room
        is_a_frame = type(task) is not ItemTask or task is task.gather.items[0]
        if (members := result.members) is None:
            members = [(0, result.status, None, result.start, result.end, result.cpu)]
        for position, _, _, start, end, cpu in members:
            name = station.members[position].name
            replicas = self.nodes[name].replicas
            times = replicas.get(replica) or replicas.setdefault(replica, ReplicaTimes())
            if station.node.concurrency == 1:
                idle_since = times.last_end or start
            else:
                idle_since = self._take_turn(worker, self.first_read, end)
            if start > idle_since:
                idle = start - idle_since
                if admitted > idle_since:
                    times.for_room += admitted - idle_since
                    idle = start - admitted
                if station.slots and (slot := task.sent_at - max(ready, idle_since)) > 0:
                    times.for_device += slot
                    idle -= slot
                if idle > 0:
                    times.for_input += idle
            times.frames += is_a_frame
            times.working += end - start
            times.cpu += cpu
            times.queued += start - ready
            times.durations.add(end - start)
            if self.spans is not None:
                self.spans.append(
                    Span(name, replica, frame.source.name, frame.index, ready, start, end, cpu, frame.name)
                )
            times.last_end = ready = end

    def _take_turn(self, worker: Worker, first_read: float, end: float) -> float:
        """Since when the replica has had room for a task. Its `concurrency` places are filled in turn."""
        node = worker.station.node
        if (key := (node.name, worker.replica)) not in self._free_since:
            self._free_since[key] = deque([first_read] * node.concurrency)
        self._free_since[key].append(end)
        return self._free_since[key].popleft()

    def items(self, task: Task, count: int) -> None:
        """Counts the items of a frame that has reached a `map`."""
        station = task.station
        station.items += SMOOTHING * (count - station.items)
        node = self.nodes[station.node.name]
        node.mapped_frames, node.mapped_items = node.mapped_frames + 1, node.mapped_items + count
        node.tallies["items"] += count
        if not count:
            node.replicas.setdefault(0, ReplicaTimes()).frames += 1

    def joined(self, task: Task, outputs: dict[str, Payload]) -> None:
        """Called when all of a frame's items have succeeded. A cluster's machine records their outputs."""

    def add_usage(self, node: str, replica: int, cpu: float, for_core: float) -> None:
        """What a replica's whole process has used, and how long it has waited for a core."""
        times = self.nodes[node].replicas.setdefault(replica, ReplicaTimes())
        times.process_cpu += cpu
        times.for_core += for_core

    def add_memory(self, worker: Worker, nbytes: int, now: float) -> None:
        name, replica = key = worker.station.node.name, worker.replica
        if key not in self._trends or self._trends[key][0] != worker.id:
            self._trends[key] = (worker.id, MemoryTrend())
        trend = self._trends[key][1]
        times = (self.nodes[member.name].replicas.get(replica) for member in worker.station.members)
        trend.add(now, max((own.frames for own in times if own), default=0), nbytes)
        self.nodes[name].memory[replica] = trend.use

    def add_dry_spell(self, stream: str, seconds: float) -> None:
        self.nodes[stream].replicas.setdefault(0, ReplicaTimes()).for_frames += seconds

    def add_tally(self, node: str, name: str, amount: int) -> None:
        self.nodes[node].tallies[name] += amount

    def set_trouble(self, node: str, replica: int, source: str, reason: str | None) -> None:
        if reason:
            self.nodes[node].troubles[replica, source] = reason
        else:
            self.nodes[node].troubles.pop((replica, source), None)

    def end_troubles(self, node: str, replica: int) -> None:
        """For a worker that is replaced. The new one knows nothing of them, and so would never end them."""
        counted = self.nodes[node]
        counted.troubles = {key: reason for key, reason in counted.troubles.items() if key[0] != replica}

    def add_restarts(self, node: str, count: int = 1) -> None:
        self.nodes[node].restarts += count

    def crash(self, node: str, replica: int, cause: str, blamed: Task | None, now: float) -> None:
        self.crashes_in[node] += 1
        if self.spans is not None:
            frame = _name_of(blamed.frame) if blamed else None
            self.mishaps.append(Mishap(True, node, cause, frame, now, replica))

    def add_stacks(self, worker: Worker, sampled: Stacks) -> None:
        for position, member in enumerate(worker.station.members):
            node = self.nodes[member.name]
            node.inside = node.inside.with_stacks(one for one in sampled.stacks if one[0] == position)
            if sampled.why_no_lines:
                node.inside = replace(node.inside, why_no_lines=sampled.why_no_lines)
        # A plain run would not pay for the sampling, so no prediction should.
        self.add_usage(worker.station.node.name, worker.replica, -sampled.cpu, 0.0)

    def add_parts(self, worker: Worker, timed: Parts) -> None:
        node = self.nodes[worker.station.members[timed.member].name]
        node.inside = replace(node.inside, parts=timed.milliseconds)

    def frame(self, frame: FrameState, now: float) -> None:
        self.last_done = now
        if frame.failure:
            self.failed_in[frame.failure[0]] += 1
            if self.spans is not None:
                self.mishaps.append(Mishap(False, *frame.failure, _name_of(frame), now))
        elif not frame.dropped:
            self.frames += 1
            self.frames_of[frame.source.name] += 1
            self.latency.add(now - frame.read_at)


def _name_of(frame: FrameState) -> FrameName:
    return FrameName(frame.source.name, frame.index, frame.name)
