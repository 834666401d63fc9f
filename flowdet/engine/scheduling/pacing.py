"""How many frames to have in flight, and how many calls to queue at a worker.

Both follow from the layout and from the stations' measured times.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from flowdet.engine.scheduling.state import MOST_RETIRED_EARLY, PREFETCH, SourceState, Station
from flowdet.graph.plan import Plan

MOST_PREFETCH = 128
ROUND_TRIP_S = 0.004  # how much work to queue at a quick node; its signals then travel several to a message
QUICK_DEFER_S = 0.001  # how often such a node's results go back
BURST_S = 0.2  # the most work that the slowest node does before it answers
MOST_BURST = 8
BURST_BYTES = 160 << 20  # the most that bursts could add in flight, if each frame held all its arrays at once
# A run ends with one replica still at work on a burst, so a short run has small ones.
FRAMES_TO_EARN_BURST = 12
SIGNAL_S = 0.0002  # about what it costs to send a lone task and to take its result
WORTH_SAVING = 0.05  # the least share of the CPU time that signals must take, as bursts may leave a core idle
CORES_ARE_FULL = 0.6  # as a share of the pace, which seems slower than it is while nodes wait for a core
CACHED_BYTES = 40 << 20  # queue deeply only while the frames in flight still fit a cache
LIVE_JITTER_S = 0.01  # a live source may run this far ahead, so that a hiccup alone drops nothing
READ_AHEAD_S = 5.0  # the most work that a video's readers put in flight, all of which Ctrl-C waits for
READER_HEADROOM = 1.2  # a reader that only just keeps up falls behind at each key frame


class _Queue(NamedTuple):
    prefetch: int
    defer_s: float


def _longest_path(source: SourceState, weight: Callable[[Station], float]) -> float:
    before = [0.0] * len(source.route)
    longest = 0.0
    for position, visit in enumerate(source.route):
        if not visit.station.side:
            through = before[position] + weight(visit.station)
            longest = max(longest, through)
            for edge in visit.edges:
                before[edge.reader] = max(before[edge.reader], through)
    return longest


def _frames_a_call(station: Station) -> int:
    """A `map` fills its batches with items, and needs no more frames for them unless it waits."""
    if not station.node.map:
        return station.node.batch
    return math.ceil(station.node.batch / max(1, station.items)) if station.node.batch_wait_ms else 1


def _frames_held(station: Station) -> int:
    return station.capacity * _frames_a_call(station)


def _working(source: SourceState) -> list[Station]:
    """The stations that set the pace. A live source is left out, as it only waits for its camera."""
    return [visit.station for visit in source.route if not visit.station.side and not visit.station.node.live]


def pace_s(stations: Iterable[Station], cores: int, fully_grown: bool = False) -> float:
    """The seconds between frames that the slowest node, the fullest device or the cores allow."""
    by_device: defaultdict[str, float] = defaultdict(float)
    slowest = cpu = 0.0
    for station in stations:
        replicas = station.most_replicas if fully_grown else station.replicas
        slowest = max(slowest, station.mean_s / (replicas * station.node.concurrency))
        cpu += station.cpu_s
        if station.slots:
            by_device[station.slots.name] += station.mean_s / station.slots.count
    return max(slowest, cpu / cores, *by_device.values())


class Pacing:
    def __init__(self, plan: Plan, sources: list[SourceState], cores: int, memory: int) -> None:
        self.sources = sources
        self.fixed_window = plan.window
        self.cores = cores
        self.memory = memory
        # Bursts add latency, which matters once a camera, a clock or a caller is waiting for any result.
        readers = [source.station.node for source in sources]
        self.all_can_wait = not any(node.live or node.hosted or node.traits.paced for node in readers)
        self.all_are_live = all(node.live for node in readers)
        self._is_long_run = False
        self.update()

    def expect_long_run(self) -> None:
        """Bursts then have their full size from the start."""
        self._is_long_run = True

    def update(self) -> None:
        queues: dict[Station, _Queue] = {}
        for source in self.sources:
            stations = _working(source)
            # Every worker on the longest path has a frame, and the widest station has its next ones.
            window = (
                int(_longest_path(source, _frames_held)) + max(map(_frames_held, stations), default=1) + 1
            )
            frame_bytes = 1 + sum(sum(visit.station.sizes) for visit in source.route)
            wanted = dict.fromkeys((visit.station for visit in source.route), _Queue(PREFETCH, 0.0))
            if source.station.node.live:
                pace = pace_s(stations, self.cores) if source.measured else 0
                window = min(window, self.live_window(source, pace))
            elif source.measured and any(station.mean_s for station in stations):
                window = self.deepen(source, window, frame_bytes, wanted)
            source.window = self.fixed_window or max(1, min(window, self.memory // (2 * frame_bytes)))
            if source.station.node.seekable and source.measured:
                self.spread_readers(source, stations)
            # A camera rules out bursts, so a deep queue that it shares holds only some milliseconds.
            for station, queue in () if source.order_group.live else wanted.items():
                queues[station] = min(queue, queues.get(station, queue))
        for station, queue in queues.items():
            station.prefetch, station.defer_s = queue

    def deepen(
        self, source: SourceState, window: int, frame_bytes: int, queues: dict[Station, _Queue]
    ) -> int:
        """Deepens a file's queues where that saves signals, and gives the window that they need."""
        stations = _working(source)
        slowest = max(stations, key=lambda station: station.mean_s / station.capacity)
        fits = PREFETCH * CACHED_BYTES // (window * frame_bytes)
        quick = int(ROUND_TRIP_S * slowest.capacity / slowest.mean_s)
        depth = max(PREFETCH, min(quick, MOST_PREFETCH, fits))
        if (burst := self.burst(source, stations, frame_bytes)) <= depth:
            queues |= dict.fromkeys(queues, _Queue(depth, QUICK_DEFER_S if depth > PREFETCH else 0.0))
            return window * depth // PREFETCH
        queues |= dict.fromkeys(queues, _Queue(burst, BURST_S))
        window += (burst - 1) * self.bursts_at_once(stations)
        if slowest.capacity >= self.cores:  # While one replica waits for its next burst, its core has work.
            return window
        # It answers after one burst, so that it has the other to work on until more comes.
        queues[slowest] = _Queue(PREFETCH * burst, (burst - 0.5) * slowest.mean_s)
        return window + burst * slowest.capacity

    def burst(self, source: SourceState, stations: list[Station], frame_bytes: int) -> int:
        """How many frames of a file should pass through each node together.

        Where the cores are the limit, a process that wakes for one frame finds that the others have emptied
        the caches, and its small work takes several times as long. The next frames find them full again.
        """
        if self.fixed_window or not self.all_can_wait:
            return 1
        signals_s = SIGNAL_S * len(stations)
        cpu_s = signals_s + sum(station.cpu_s for station in stations)
        cores_are_full = cpu_s / self.cores >= CORES_ARE_FULL * pace_s(stations, self.cores)
        if not cores_are_full or signals_s < WORTH_SAVING * cpu_s:
            return 1
        in_time = BURST_S / max(station.mean_s for station in stations)
        in_memory = 1 + BURST_BYTES / (len(self.sources) * self.bursts_at_once(stations) * frame_bytes)
        earned = MOST_BURST if self._is_long_run else source.next_index / FRAMES_TO_EARN_BURST
        return int(min(MOST_BURST, in_time, in_memory, earned))

    def bursts_at_once(self, stations: list[Station]) -> int:
        """One for each core, or for each worker of the widest node, and one that is on its way."""
        return max(min(self.cores, sum(map(_frames_held, stations))), *map(_frames_held, stations)) + 1

    def spread_readers(self, source: SourceState, stations: list[Station]) -> None:
        """Reading ahead takes memory, so `auto` has only as many read as the graph can keep up with."""
        reader = source.station
        cpu_s = sum(station.cpu_s for station in stations)
        others_s = max(pace_s((one for one in stations if one is not reader), self.cores), cpu_s / self.cores)
        enough = math.ceil(READER_HEADROOM * reader.mean_s / max(others_s, 1e-6))
        is_auto = reader.node.replicas == "auto"
        source.readers = max(1, min(enough, reader.replicas)) if is_auto else reader.replicas
        pace = max(others_s, reader.mean_s / source.readers, 1e-6)
        reads_ahead = source.readers > 1 and not self.fixed_window
        source.read_ahead = min(int(READ_AHEAD_S / pace), MOST_RETIRED_EARLY) if reads_ahead else 0

    def live_window(self, source: SourceState, pace: float) -> int:
        """Just enough frames to keep the bottleneck fed: any more would only wait, and waiting is latency."""
        if not pace:
            return PREFETCH
        alone = _longest_path(
            source, lambda station: 0 if station.node.live else station.mean_s * _frames_a_call(station)
        )
        bottleneck = max(_working(source), key=lambda station: station.mean_s / station.capacity)
        sharing = sum(map(len, bottleneck.partitions))
        enough = max(math.floor(alone / pace) + 1, math.ceil(LIVE_JITTER_S / pace))
        return math.ceil(enough / sharing)
