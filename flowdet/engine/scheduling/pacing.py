"""How many frames to have in flight, calls to queue at a worker, and replicas to give an automatic node.

All follow from the layout and from the stages' measured times.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from flowdet.engine.scheduling.state import PREFETCH, Feed, Stage
from flowdet.graph.plan import Plan

MOST_PREFETCH = 128
ROUND_TRIP_S = 0.004  # how much work to queue at a quick node; its signals then travel several to a message
CACHED_BYTES = 40 << 20  # queue deeply only while the frames in flight still fit a cache
LIVE_JITTER_S = 0.01  # a live source may run this far ahead, so that a hiccup alone drops nothing


def _longest_path(feed: Feed, weight: Callable[[Stage], float]) -> float:
    before = [0.0] * len(feed.route)
    longest = 0.0
    for position, step in enumerate(feed.route):
        if not step.stage.side:
            through = before[position] + weight(step.stage)
            longest = max(longest, through)
            for edge in step.edges:
                before[edge.reader] = max(before[edge.reader], through)
    return longest


def _frames_a_call(stage: Stage) -> int:
    """A `map` fills its batches with items, and needs no more frames for them unless it waits."""
    if not stage.node.map:
        return stage.node.batch
    return math.ceil(stage.node.batch / max(1, stage.items)) if stage.node.batch_wait_ms else 1


def _places(stage: Stage) -> int:
    return stage.replicas * _frames_a_call(stage)


def _working(feed: Feed) -> list[Stage]:
    """A live source's own time is waiting for its camera."""
    return [step.stage for step in feed.route if not step.stage.side and not step.stage.node.live]


def pace_s(stages: Iterable[Stage], cores: int) -> float:
    """Seconds a frame at the tightest of the nodes, the devices and the cores."""
    by_device: defaultdict[str, float] = defaultdict(float)
    slowest = cpu = 0.0
    for stage in stages:
        slowest = max(slowest, stage.mean_s / stage.replicas)
        cpu += stage.cpu_s
        if stage.slots:
            by_device[stage.slots.name] += stage.mean_s / stage.slots.count
    return max(slowest, cpu / cores, *by_device.values())


class Pacing:
    def __init__(self, plan: Plan, feeds: list[Feed], cores: int, memory: int) -> None:
        self.feeds = feeds
        self.fixed_window = plan.window
        self.cores = cores
        self.memory = memory
        self.update()

    def update(self) -> None:
        depths: dict[Stage, int] = {}
        for feed in self.feeds:
            stages = _working(feed)
            # Every worker on the longest path has a frame, and the widest stage has its next ones.
            window = int(_longest_path(feed, _places)) + max(map(_places, stages), default=1) + 1
            frame_bytes = 1 + sum(sum(step.stage.sizes) for step in feed.route)
            depth = PREFETCH
            if feed.stage.node.live:
                pace = pace_s(stages, self.cores) if feed.measured else 0
                window = min(window, self.live_window(feed, pace))
            elif feed.measured and (slowest := max(stage.mean_s / stage.replicas for stage in stages)):
                fits = PREFETCH * CACHED_BYTES // (window * frame_bytes)
                depth = max(depth, min(int(ROUND_TRIP_S / slowest), MOST_PREFETCH, fits))
                window = window * depth // PREFETCH
            feed.window = self.fixed_window or max(1, min(window, self.memory // (2 * frame_bytes)))
            # A deep queue holds only a few milliseconds of work, so a camera that shares it loses little.
            for step in () if feed.lane.live else feed.route:
                depths[step.stage] = min(depth, depths.get(step.stage, depth))
        for stage, depth in depths.items():
            stage.prefetch = depth

    def live_window(self, feed: Feed, pace: float) -> int:
        """Just enough frames to keep the bottleneck fed: any more would only wait, and waiting is latency."""
        if not pace:
            return PREFETCH
        alone = _longest_path(
            feed, lambda stage: 0 if stage.node.live else stage.mean_s * _frames_a_call(stage)
        )
        bottleneck = max(_working(feed), key=lambda stage: stage.mean_s / stage.replicas)
        sharing = sum(map(len, bottleneck.sources))
        enough = max(math.floor(alone / pace) + 1, math.ceil(LIVE_JITTER_S / pace))
        return math.ceil(enough / sharing)


class Growth:
    """Doubles an automatic node's replicas once frames have queued for it without a break for a while."""

    PATIENCE_S = 0.1
    TOO_QUICK_S = 0.0002  # such a node queues because its signals are batched, not because it is slow

    def __init__(self, stages: Collection[Stage], cores: int) -> None:
        self.working = [stage for stage in stages if not stage.side and not stage.node.live]
        self.cores = cores
        self.backed_up_since: dict[Stage, float | None] = dict.fromkeys(
            stage for stage in stages if stage.replicas < stage.most_replicas
        )

    def wanted(self, now: float) -> list[tuple[Stage, int]]:
        grown = []
        pace = pace_s(self.working, self.cores) if self.backed_up_since else 0
        for stage, since in self.backed_up_since.items():
            backlog = stage.queued + sum(len(worker.calls) - 1 for worker in stage.workers)
            settled = all(worker.ready for worker in stage.workers)
            # A wider window admits a burst, which queues even at a node that is far from being the limit.
            keeps_up = 0 < stage.mean_s < max(self.TOO_QUICK_S, stage.replicas * pace / 2)
            if backlog <= 0 or not settled or keeps_up:
                self.backed_up_since[stage] = None
            elif since is None:
                self.backed_up_since[stage] = now
            elif now - since >= self.PATIENCE_S and stage.replicas < stage.most_replicas:
                grown.append((stage, min(2 * stage.replicas, stage.most_replicas)))
        return grown
