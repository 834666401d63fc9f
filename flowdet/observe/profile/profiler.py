"""Watches a traced run, and afterwards describes its steady state with the warm-up set apart.

Where the warm-up ended is known only later, as automatic replicas may be added at any time. So readings are
taken throughout, ever further apart, and the steady stretch is chosen from them.
"""

import itertools
import os
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from flowdet.engine.scheduling.meter import Span
from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.engine.usage import resident_bytes, sample_usage
from flowdet.graph.parse.names import split_reference
from flowdet.observe.report.reading import Reading, take_reading
from flowdet.observe.report.summary import Summary, per, summarise

MOST_SPANS = 100_000  # the trace stops there; the figures go on
ENOUGH_FRAMES = 30


class _Mark(NamedTuple):
    reading: Reading
    ready: int  # workers
    full: bool  # the first frames are through, and the sources still have more


class Profiler:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.spans: list[Span] = [] if scheduler.meter.spans is None else scheduler.meter.spans
        self.marks: list[_Mark] = []
        self.memory: defaultdict[tuple[str, int], int] = defaultdict(int)
        self.own_memory = 0
        self._due = 0.0

    def look(self, now: float) -> None:
        scheduler, meter = self.scheduler, self.scheduler.meter
        if len(self.spans) >= MOST_SPANS:
            meter.spans = None
        if now < self._due or not scheduler.started:
            return
        self._due = now + meter.seconds / 20
        sample_usage(scheduler, now, force=True)
        for worker in scheduler.workers.values():
            key = (worker.stage.node.name, worker.replica)
            self.memory[key] = max(self.memory[key], resident_bytes(worker.pid) if worker.pid else 0)
        self.own_memory = max(self.own_memory, resident_bytes(os.getpid()))
        through = meter.frames >= max(2, min(feed.window for feed in scheduler.feeds.values()))
        ready = sum(worker.ready for worker in scheduler.workers.values())
        self.marks.append(
            _Mark(take_reading(scheduler), ready, through and not scheduler.feeding.exhausted())
        )

    def summary(self) -> Summary:
        first, last = self._steady_stretch()
        steady = last.since(first) if first else last
        summary = summarise(self.scheduler, steady, by_replica=True)
        origin = self.scheduler.meter.first_read or 0.0
        begin, end = origin + (first.seconds if first else 0), origin + last.seconds
        by_node: defaultdict[str, list[Span]] = defaultdict(list)
        for span in self.spans:
            by_node[span.node].append(span)
        within = {name: [s for s in by_node[name] if begin <= s.end <= end] for name in summary["nodes"]}
        for name, node in summary["nodes"].items():
            for number, replica in enumerate(node["by_replica"]):
                replica["memory_bytes"] = self.memory[name, number]
            node["memory_bytes"] = sum(replica["memory_bytes"] for replica in node["by_replica"])
            node["first_ms"] = (
                round(1000 * (by_node[name][0].end - by_node[name][0].start), 3) if by_node[name] else 0
            )
            node["spread"] = _spread(
                within[name], computes=node["cpu_ms"] > (node["mean_ms"] - node["core_wait_ms"]) / 2
            )
            node |= _without_first_tasks(node, by_node[name], within[name])
        for edge in summary["edges"]:
            sender, reader = (split_reference(edge[end], within)[0] for end in ("from", "to"))
            edge |= _queue(by_node[sender], within[reader])
        summary["supervisor"]["memory_bytes"] = self.own_memory
        return summary | {
            "steady_frames": steady.done,
            "warm_up": {"frames": first.done if first else 0, "seconds": round(begin - origin, 6)},
        }

    def _steady_stretch(self) -> tuple[Reading | None, Reading]:
        """At best, from the last new replica until the sources ran out. A short run settles for less."""
        whole = take_reading(self.scheduler)
        full = [mark for mark in self.marks if mark.full]
        if full:
            last = full[-1]
            for marks in ([mark for mark in full if mark.ready >= last.ready], full):
                if last.reading.done - marks[0].reading.done >= max(ENOUGH_FRAMES, whole.done // 4):
                    return marks[0].reading, last.reading
        begun = (mark.reading for mark in self.marks if 0 < mark.reading.done <= whole.done // 2)
        return next(begun, None), whole


def _without_first_tasks(node: Summary, spans: list[Span], steady: list[Span]) -> dict[str, float]:
    """A replica's first task pays for imports and fresh memory. In a short run it would swamp the means."""
    firsts = {span.replica: span for span in reversed(spans)}
    rest = [span for span in steady if span is not firsts[span.replica]]
    if len(rest) in (0, len(steady)):
        return {}
    mean_ms = 1000 * statistics.fmean(span.end - span.start for span in rest)
    cpu_ms = 1000 * statistics.fmean(span.cpu for span in rest)
    off_cpu = node["mean_ms"] - node["cpu_ms"]
    share = (mean_ms - cpu_ms) / off_cpu if off_cpu > 0 else 1.0
    figures = {"mean_ms": mean_ms, "cpu_ms": cpu_ms, "core_wait_ms": node["core_wait_ms"] * max(0.0, share)}
    return {key: round(value, 4) for key, value in figures.items()}


def _spread(spans: list[Span], computes: bool) -> float:
    times = [span.cpu if computes else span.end - span.start for span in spans[:2000]]
    return round(statistics.pstdev(times) / (statistics.fmean(times) or 1), 2) if times else 0.0


def _queue(sent: list[Span], taken: list[Span]) -> dict[str, Any]:
    """A value queues from the end of the task that made it to the start of the one that reads it."""
    made_at = {(span.source, span.frame): span.end for span in sent}
    waits = [(made_at[key], span.start) for span in taken if (key := (span.source, span.frame)) in made_at]
    if not waits:
        return {"queue": 0.0, "queue_peak": 0}
    changes = sorted([(made, 1) for made, _ in waits] + [(read, -1) for _, read in waits])
    return {
        "queue": per(sum(read - made for made, read in waits), changes[-1][0] - changes[0][0]),
        "queue_peak": max(itertools.accumulate(change for _, change in changes)),
    }
