"""A run's counters at one moment. One reading less another describes the stretch between them.

That is how a report covers the whole run, a profile leaves out the warm-up, and the dashboard shows the last
few seconds, all with the same arithmetic.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace

from flowdet.engine.scheduling.meter import Histogram, ReplicaTimes
from flowdet.engine.scheduling.scheduler import Scheduler

_SUMS = [field.name for field in fields(ReplicaTimes) if field.name not in ("last_end", "durations")]


@dataclass(frozen=True)
class Reading:
    seconds: float
    done: int
    dropped: int
    own_cpu: float
    upkeep_cpu: float
    latency: Histogram
    replicas: Mapping[str, Mapping[int, ReplicaTimes]]
    edges: Mapping[str, tuple[int, int]]  # frames and bytes

    def since(self, earlier: "Reading") -> "Reading":
        replicas = {
            name: {
                number: _less(times, earlier.replicas[name].get(number) or ReplicaTimes())
                for number, times in own.items()
            }
            for name, own in self.replicas.items()
        }
        return Reading(
            self.seconds - earlier.seconds,
            self.done - earlier.done,
            self.dropped - earlier.dropped,
            self.own_cpu - earlier.own_cpu,
            self.upkeep_cpu - earlier.upkeep_cpu,
            _histogram(self.latency, earlier.latency),
            replicas,
            {
                name: (frames - earlier.edges[name][0], nbytes - earlier.edges[name][1])
                for name, (frames, nbytes) in self.edges.items()
            },
        )


def take_reading(scheduler: Scheduler, now: float | None = None) -> Reading:
    """From the first frame read until `now`, or else until the last frame done."""
    meter = scheduler.meter
    edges: dict[str, tuple[int, int]] = {}
    for feed in scheduler.feeds.values():
        for step in feed.route:
            for edge in step.edges:
                frames, nbytes = edges.get(edge.name, (0, 0))
                edges[edge.name] = (frames + edge.frames, nbytes + edge.bytes)
    replicas = {
        name: {
            number: replace(times, durations=_histogram(times.durations))
            for number, times in sorted(node.replicas.items())
        }
        for name, node in meter.nodes.items()
    }
    seconds = meter.seconds if now is None or meter.first_read is None else now - meter.first_read
    dropped = scheduler.ledger.account.dropped
    return Reading(
        seconds,
        meter.frames,
        dropped,
        meter.own_cpu,
        meter.upkeep_cpu,
        _histogram(meter.latency),
        replicas,
        edges,
    )


def together(replicas: Iterable[ReplicaTimes]) -> ReplicaTimes:
    total = ReplicaTimes()
    for times in replicas:
        for name in _SUMS:
            setattr(total, name, getattr(total, name) + getattr(times, name))
        total.durations.merge(times.durations.counts)
    return total


def _less(later: ReplicaTimes, earlier: ReplicaTimes) -> ReplicaTimes:
    sums = {name: getattr(later, name) - getattr(earlier, name) for name in _SUMS}
    return ReplicaTimes(**sums, durations=_histogram(later.durations, earlier.durations))


def _histogram(whole: Histogram, less: Histogram | None = None) -> Histogram:
    result = Histogram()
    result.counts = dict(whole.counts)
    if less:
        rest = ((bucket, count - less.counts.get(bucket, 0)) for bucket, count in whole.counts.items())
        result.counts = {bucket: count for bucket, count in rest if count}
    return result
