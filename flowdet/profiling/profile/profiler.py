"""Watches a traced run, and afterwards describes its steady state with the warm-up set apart.

Where the warm-up ended is known only later, as automatic replicas may be added at any time. So samples are
taken throughout, ever further apart, and the steady stretch is chosen from them.
"""

import itertools
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import Any

from flowdet.engine.statistics import RunStatistics, Span
from flowdet.graph.parse.names import split_reference
from flowdet.profiling.profile.hot_spots import hot_spots
from flowdet.profiling.report.summary import Summary, per, summarise
from flowdet.profiling.report.units import MB

MAX_SPANS = 100_000  # later tasks are left out of the trace, but still count in the figures
ENOUGH_FRAMES = 30
PACED_FRAMES = 4  # Any graph's own window lets in this many before it can hold a source back.


class Profiler:
    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans
        self.samples: list[RunStatistics] = []
        self.due = 0.0

    def add(self, sample: RunStatistics, now: float) -> None:
        if not sample.started:
            return
        self.due = now + sample.seconds / 20
        self.samples.append(sample)

    def summary(self, whole: RunStatistics) -> Summary:
        first, last = self._steady_stretch(whole)
        # Times come from the steady stretch. Restarts, tallies, memory and the layout come from the end.
        steady = last.since(first) if first else last
        nodes = {
            name: replace(node, times=steady.nodes[name].times, mapped=steady.nodes[name].mapped)
            for name, node in whole.nodes.items()
        }
        steady = replace(steady, plan=whole.plan, cores=whole.cores, sources=whole.sources, nodes=nodes)
        steady = replace(steady, error=whole.error)
        summary = summarise(steady, by_replica=True)
        origin = whole.first_read or 0.0
        begin, end = origin + (first.seconds if first else 0), origin + last.seconds
        by_node: defaultdict[str, list[Span]] = defaultdict(list)
        for span in self.spans:
            by_node[span.node].append(span)
        within = {name: [s for s in by_node[name] if begin <= s.end <= end] for name in summary["nodes"]}
        for name, node in summary["nodes"].items():
            for one in (node, *node["by_replica"]):
                one["memory_bytes"] = round(one["peak_memory_mb"] * MB)
            node["first_ms"] = (
                round(1000 * (by_node[name][0].end - by_node[name][0].start), 3) if by_node[name] else 0
            )
            node["spread"] = _spread(
                within[name], computes=node["cpu_ms"] > (node["mean_ms"] - node["core_wait_ms"]) / 2
            )
            node |= _without_first_tasks(node, by_node[name], within[name])
            if whole.plan.nodes[name].kind == "stream" and "pace_fps" not in node and not node["live"]:
                node |= _pace_at_first(node, by_node[name])
            node |= hot_spots(whole.nodes[name].inside, node["mean_ms"])
        for edge in summary["edges"]:
            sender, reader = (split_reference(edge[end], within)[0] for end in ("from", "to"))
            edge |= _queue(by_node[sender], within[reader])
        summary["supervisor"]["memory_bytes"] = whole.own_memory_bytes
        return summary | {
            "steady_frames": steady.done,
            "warm_up": {"frames": first.done if first else 0, "seconds": round(begin - origin, 6)},
        }

    def _steady_stretch(self, whole: RunStatistics) -> tuple[RunStatistics | None, RunStatistics]:
        """The samples between which the run was steady. None stands for the start of the run.

        That is from the start of the last replica until the sources ran out. If too few frames lie in
        between, the stretch begins earlier.
        """
        if full := list(filter(_is_under_way, self.samples)):
            last = full[-1]
            with_all_replicas = next(
                sample for sample in full if _ready_workers(sample) >= _ready_workers(last)
            )
            for first in (with_all_replicas, full[0]):
                if last.done - first.done >= max(ENOUGH_FRAMES, whole.done // 4):
                    return first, last
        return next((sample for sample in self.samples if 0 < sample.done <= whole.done // 2), None), whole


def _is_under_way(sample: RunStatistics) -> bool:
    """The first frames are through, and the sources still have more."""
    window = min(source.window for source in sample.sources.values() if source.window)
    return sample.done >= max(2, window) and not sample.exhausted


def _ready_workers(sample: RunStatistics) -> int:
    return sum(worker.ready for worker in sample.workers)


def _without_first_tasks(node: Summary, spans: list[Span], steady: list[Span]) -> dict[str, float]:
    """A replica's first task pays for imports and fresh memory. In a short run it would swamp the means."""
    firsts = {span.replica: span for span in reversed(spans)}
    rest = [span for span in steady if span is not firsts[span.replica]]
    if len(rest) in (0, len(steady)):
        return {}
    scale = 1000 * node.get("items", 1)  # a `map` has a span for each item
    mean_ms = scale * statistics.fmean(span.end - span.start for span in rest)
    cpu_ms = scale * statistics.fmean(span.cpu for span in rest)
    off_cpu = node["mean_ms"] - node["cpu_ms"]
    share = (mean_ms - cpu_ms) / off_cpu if off_cpu > 0 else 1.0
    figures = {"mean_ms": mean_ms, "cpu_ms": cpu_ms, "core_wait_ms": node["core_wait_ms"] * max(0.0, share)}
    return {key: round(value, 4) for key, value in figures.items()}


def _pace_at_first(node: Summary, spans: list[Span]) -> dict[str, float]:
    """A source that keeps to a timetable stops waiting once it is behind. Its first frames show its pace."""
    first = spans[1:PACED_FRAMES]
    gaps = [span.end - before.end for before, span in zip(spans, first, strict=False)]
    if len(gaps) < PACED_FRAMES - 1 or max(gaps) > 1.2 * min(gaps):
        return {}
    gap = statistics.fmean(gaps)
    waited = all(span.end - span.start - span.cpu > gap / 2 for span in first)
    return {"pace_fps": per(1, gap)} if waited and node["mean_ms"] / 1000 < gap / 2 else {}


def _spread(spans: list[Span], computes: bool) -> float:
    """The standard deviation of the tasks' times, divided by their mean."""
    times = [span.cpu if computes else span.end - span.start for span in spans[:2000]]
    return round(statistics.pstdev(times) / (statistics.fmean(times) or 1), 2) if times else 0.0


def _queue(sent: list[Span], taken: list[Span]) -> dict[str, Any]:
    """A value queues from the end of the task that made it to the start of the one that reads it."""
    made_at = {(span.source, span.frame): span.end for span in sent}
    taken_at = {(span.source, span.frame): span.start for span in reversed(taken)}  # a `map`'s first item
    waits = [(made_at[key], start) for key, start in taken_at.items() if key in made_at]
    if not waits:
        return {"queue": 0.0, "queue_peak": 0}
    changes = sorted([(made, 1) for made, _ in waits] + [(read, -1) for _, read in waits])
    return {
        "queue": per(sum(read - made for made, read in waits), changes[-1][0] - changes[0][0]),
        "queue_peak": max(itertools.accumulate(change for _, change in changes)),
    }
