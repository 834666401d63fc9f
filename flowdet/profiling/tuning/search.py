"""Narrows the layouts to a few by simulation, which tries in a second what real runs would in minutes.

What batches and threads do for a node cannot be told from one profile, so those are first probed for real.
"""

from collections.abc import Iterator
from typing import NamedTuple

from flowdet.graph.plan import Plan
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import Timings, measured_timings
from flowdet.profiling.tuning import grouping
from flowdet.profiling.tuning.advice import AS_GOOD
from flowdet.profiling.tuning.layouts import (
    Layout,
    allowed,
    next_layouts,
    size_of_change,
    thread_splits,
    with_layout,
    within_memory,
    without_excess,
)

ROUNDS = 8
MIN_GAIN = 1.03
PROBED_BATCH = 4
MAX_BATCH = 32
WINDOWS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


class Trial(NamedTuple):
    layout: Layout
    summary: Summary

    @property
    def fps(self) -> float:
        return float(self.summary["fps"])

    @property
    def p99_ms(self) -> float:
        return float(self.summary["latency_ms"]["p99"])

    def meets(self, latency_ms: float | None) -> bool:
        return self.fps > 0 and (latency_ms is None or self.p99_ms <= latency_ms)


def probes(plan: Plan, first: Summary) -> Iterator[Layout]:
    """Layouts to run for real, which measure what batches and threads do for the heaviest nodes."""
    return within_memory(first, allowed(plan, _probes(plan, first)))


def _probes(plan: Plan, first: Summary) -> Iterator[Layout]:
    yield without_excess(plan, first)
    most = max(node["frames"] * node["mean_ms"] for node in first["nodes"].values())
    for name, node in plan.nodes.items():
        ran = first["nodes"][name]
        if ran["frames"] * ran["mean_ms"] < 0.25 * most or name in plan.side_nodes:
            continue
        if node.can_batch:
            yield {f"{name}.batch": PROBED_BATCH if node.batch == 1 else 1}
        if node.multithreaded:
            others = [
                one for one in thread_splits(plan, first, name) if one[f"{name}.threads"] != ran["threads"]
            ]
            yield from others[:1]


def timings_from_probes(first: Summary, probed: list[Trial]) -> Timings:
    timings = measured_timings(first)
    nodes = dict(timings.nodes)
    for trial in probed:
        for name, other in measured_timings(trial.summary).nodes.items():
            own, before, after = nodes[name], first["nodes"][name], trial.summary["nodes"][name]
            if before["threads"] == 1 < after["threads"]:
                nodes[name] = own.model_copy(update={"parallel": other.parallel})
            elif before["batch"] != after["batch"] and own.ms:
                # ms = per_frame + per_call / batch, solved from the two batch sizes.
                call_ms = max(0.0, (own.ms - other.ms) / (1 / before["batch"] - 1 / after["batch"]))
                ms = max(0.0, own.ms - call_ms / before["batch"]) + call_ms
                update = {"ms": ms, "call_ms": call_ms, "cpu_ms": own.computing_ms * ms / own.ms}
                nodes[name] = own.model_copy(update=update)
    return timings.model_copy(update={"nodes": nodes})


class Search:
    def __init__(
        self, plan: Plan, timings: Timings, latency_ms: float | None, with_concurrency: bool = True
    ) -> None:
        self.plan = plan
        self.timings = timings
        self.latency_ms = latency_ms
        self.with_concurrency = with_concurrency
        self.simulated: dict[frozenset[tuple[str, object]], Trial] = {}

    def shortlist(self, count: int) -> list[Trial]:
        """The most promising first. If none would meet the latency limit, those that come nearest."""
        path = self._climb()
        if self.latency_ms is None:
            trials = [trial for trial in self.simulated.values() if trial.fps > MIN_GAIN * path[0].fps]
        else:
            # Threads and joins lower the latency and batches raise it, so all are tried whatever their rate.
            unbatched = {f"{name}.batch": 1 for name, node in self.plan.nodes.items() if node.batch > 1}
            starts = [trial.layout for trial in (path[-1], path[0], *path[1:-1])]
            starts += [{**start, **unbatched} for start in starts[:2] if unbatched]
            last = with_layout(self.plan, path[-1].layout)
            for name, node in self.plan.nodes.items():
                if node.multithreaded:
                    splits = allowed(last, thread_splits(last, path[-1].summary, name))
                    starts += [{**path[-1].layout, **one} for one in within_memory(path[-1].summary, splits)]
            joins = allowed(last, grouping.joins(last, path[-1].summary))
            starts += [{**path[-1].layout, **one} for one in joins]
            trials = [trial for start in starts for trial in self._windows(start)]
        trials = list({frozenset(trial.layout.items()): trial for trial in trials}.values())
        meeting = [trial for trial in trials if trial.meets(self.latency_ms)]
        if not meeting:
            return sorted(trials, key=lambda trial: (trial.p99_ms, len(trial.layout)))[:count]
        # Of those that are about as fast as the best, the one that changes least comes first.
        good = AS_GOOD * max(trial.fps for trial in meeting)
        return sorted(meeting, key=lambda t: (-min(t.fps, good), size_of_change(t.layout)))[:count]

    def predict(self, layout: Layout) -> Trial:
        if (key := frozenset(layout.items())) not in self.simulated:
            self.simulated[key] = Trial(layout, simulate(with_layout(self.plan, layout), self.timings))
        return self.simulated[key]

    def _climb(self) -> list[Trial]:
        """Hill climbing: the layouts on the way from the given one to the fastest that was found."""
        path = [self.predict({})]
        for _ in range(ROUNDS):
            here = path[-1]
            plan = with_layout(self.plan, here.layout)
            steps = [
                *next_layouts(plan, here.summary, self.with_concurrency),
                *allowed(plan, self._batches(plan)),
            ]
            nearby = [self.predict({**here.layout, **step}) for step in steps]
            best = max((trial.fps for trial in nearby), default=0.0)
            if best <= MIN_GAIN * here.fps:
                break
            path.append(
                next(trial for trial in nearby if trial.fps >= max(AS_GOOD * best, MIN_GAIN * here.fps))
            )
        return path

    def _batches(self, plan: Plan) -> Iterator[Layout]:
        for name, node in plan.nodes.items():
            timing = self.timings.nodes[name]
            if timing.call_ms > 0.05 * timing.ms and 2 * node.batch <= MAX_BATCH:
                yield {f"{name}.batch": 2 * node.batch} | ({"window": 2 * plan.window} if plan.window else {})

    def _windows(self, layout: Layout) -> Iterator[Trial]:
        """Tries ever wider windows, until the latency limit is passed or the rate stops rising."""
        fps = 0.0
        for window in WINDOWS:
            trial = self.predict({**layout, "window": window})
            if window == 1 or (trial.meets(self.latency_ms) and trial.fps > MIN_GAIN * fps):
                yield trial
            batched = any(node.batch >= window for node in with_layout(self.plan, layout).nodes.values())
            if not batched and (not trial.meets(self.latency_ms) or trial.fps <= 1.01 * fps):
                return
            fps = max(fps, trial.fps) if trial.meets(self.latency_ms) else fps
