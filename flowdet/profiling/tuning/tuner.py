"""`flowdet tune`: profile, narrow by simulation, confirm by real runs, and check the results.

Each trial is a new engine, since replicas and threads are fixed when it starts. Its folder is temporary.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.api.stream import Stream
from flowdet.errors import GraphError, RunError
from flowdet.graph.plan import Plan
from flowdet.node.listing import Listing, repeated
from flowdet.platform import machine
from flowdet.profiling.report.remedy import thread_safety
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.tuning import grouping, same_results
from flowdet.profiling.tuning.layouts import (
    Layout,
    allowed,
    describe,
    lone_frame_layouts,
    made_concurrent,
    size_of_change,
    with_layout,
)
from flowdet.profiling.tuning.profiled_run import Profiling
from flowdet.profiling.tuning.search import MIN_GAIN, Search, Trial, probes, timings_from_probes

SHORTLIST = 3
MIN_LATENCY_GAIN = 1.01  # a lone frame's median varies less than a full machine's rate
CLEAR_GAIN = 1.5  # a gain that no noise explains
UNDISTURBED = 0.85  # a trial is trusted if other programs leave it this share of the cores
CHECKED_FRAMES = 48
WINDOWS_A_TRIAL = 4  # a slow graph runs on until this many windows of frames are done


@dataclass
class Candidate:
    layout: Layout
    runs: list[Trial]
    predicted_fps: float | None = None
    rejection: str = ""

    @property
    def fps(self) -> float:
        return statistics.fmean(run.fps for run in self.runs) if self.runs else 0.0

    @property
    def p50_ms(self) -> float:
        return statistics.fmean(run.summary["latency_ms"]["p50"] for run in self.runs) if self.runs else 0.0

    @property
    def p99_ms(self) -> float:
        return max((run.p99_ms for run in self.runs), default=0.0)


def timed_run(plan: Plan, seconds: float) -> Summary:
    """The steady state of a run that reads its files over and over for about that long."""
    listings = {name: Listing(repeated(listing, sys.maxsize)) for name, listing in plan.listings.items()}
    plan = replace(plan, listings=listings, notes=())

    def stop_in_time(run: Run, now: float) -> None:
        so_far = run.scheduler.statistics()
        if so_far.seconds >= (seconds if so_far.done >= WINDOWS_A_TRIAL * so_far.window else 10 * seconds):
            run.scheduler.drain()

    profiling = Profiling()
    with tempfile.TemporaryDirectory(prefix="flowdet-tune-") as folder, open_executor() as executor:
        run = Run(plan, executor, Path(folder), trace=True, tell=lambda text: None)
        report = run.execute([stop_in_time, profiling])
    run.raise_if_cut_short(report)
    return report | profiling.summary(run)


class Tuner:
    def __init__(
        self,
        plan: Plan,
        latency_ms: float | None,
        seconds: float,
        tell: Callable[[str], None],
        lone: bool = False,
    ) -> None:
        """With `lone`, the plan has a window of 1, and the goal is the least latency."""
        if live := [name for name, node in plan.nodes.items() if node.live]:
            raise GraphError(
                f'"{live[0]}" is a live source, which gives each trial other frames at its own pace. '
                "Tune on a recording or on files, read without loss."
            )
        self.plan = plan
        self.latency_ms = latency_ms
        self.seconds = seconds
        self.tell = tell
        self.lone = lone
        self.rows: list[Candidate] = []
        self.simulated = 0
        self.least_free_share = 1.0  # the least share of the cores that other programs left free
        self.checked = ""  # a sentence on which results were compared
        self._reference: same_results.Results | None = None
        self._nondeterministic: set[str] | None = None

    def tune(self) -> Candidate | None:
        """The layout to use, which may be the given one. None if no layout meets the latency limit."""
        given = self._measure({})
        first = given.runs[0].summary
        if not first["fps"]:
            why = "".join(f": {failure['reason']}" for failure in first["failures"][:1])
            raise RunError(f"no frame came through, so there is nothing to tune{why}")
        search = self._try_for_latency(first) if self.lone else self._try_for_rate(first)
        best = self._confirmed_best()
        if any(row.rejection and made_concurrent(row.layout) for row in self.rows):
            # Code that is not safe on threads can still have replicas.
            for row in self.rows:
                if made_concurrent(row.layout):
                    row.rejection = row.rejection or "rejected with it"
            self._try_shortlist(Search(self.plan, search.timings, self.latency_ms, with_concurrency=False))
            best = self._confirmed_best()
        for row in self.rows:
            row.predicted_fps = search.predict(row.layout).fps
        self.simulated = len(search.simulated)
        if best and (names := made_concurrent(best.layout)):
            self.tell(thread_safety(names))
        return best

    def _confirmed_best(self) -> Candidate | None:
        """The best candidate that leaves the results as they are, and is still best after a second run."""
        given = self.rows[0]
        while (best := self._best()) not in (None, given):
            assert best is not None
            if len(best.runs) > 1:
                break
            if rejection := self._changed_results(best.layout):
                self.tell(f"{describe(best.layout)} is rejected: {rejection}.")
                for row in self.rows:  # also reject those that change the same settings
                    if row.layout.keys() >= best.layout.keys():
                        row.rejection = row.rejection or (rejection if row is best else "rejected with it")
            else:  # the best of several noisy runs may have been lucky, so it runs again
                self._measure(best.layout)
                if len(given.runs) == 1 and self._meets(given) and self.gain(best) < CLEAR_GAIN:
                    self._measure({})
        return best

    def gain(self, row: Candidate) -> float:
        """How many times better it is than the graph as given."""
        given = self.rows[0]
        return given.p50_ms / row.p50_ms if self.lone and row.p50_ms else row.fps / given.fps

    def _try_for_rate(self, first: Summary) -> Search:
        probed = [run for layout in probes(self.plan, first) for run in self._measure(layout).runs]
        search = Search(self.plan, timings_from_probes(first, probed), self.latency_ms)
        self._try_shortlist(search)
        return search

    def _try_shortlist(self, search: Search) -> None:
        for trial in search.shortlist(SHORTLIST):
            self._measure(trial.layout, again=False)
        self._shrink_window_until_met()

    def _try_for_latency(self, first: Summary) -> Search:
        """Uses only real runs, as the simulator leaves out the wake-ups and cold caches of a lone frame."""
        probed = [
            run for layout in lone_frame_layouts(self.plan, first) for run in self._measure(layout).runs
        ]
        best = max(self.rows, key=self.gain)
        plan = with_layout(self.plan, best.layout)
        joins = [*grouping.joins(plan, best.runs[0].summary), grouping.join_across_devices(plan)]
        for layout in allowed(plan, joins):
            self._measure({**best.layout, **layout})
        return Search(self.plan, timings_from_probes(first, probed), self.latency_ms)

    def _meets(self, row: Candidate) -> bool:
        return not row.rejection and all(run.meets(self.latency_ms) for run in row.runs)

    def _best(self) -> Candidate | None:
        """Of the candidates that are as fast as the best, within the noise, the one that changes least."""
        rows = [row for row in self.rows if self._meets(row)]
        fastest = max(map(self.gain, rows), default=0.0)
        close = (
            row for row in rows if self.gain(row) * (MIN_LATENCY_GAIN if self.lone else MIN_GAIN) >= fastest
        )
        return min(close, key=lambda row: size_of_change(row.layout), default=None)

    def _shrink_window_until_met(self) -> None:
        """If no real run has met the latency limit that the simulator promised, tries smaller windows."""
        while self.latency_ms and not any(map(self._meets, self.rows)):
            nearest = min((row for row in self.rows if row.runs), key=lambda row: row.p99_ms)
            narrower = {**nearest.layout, "window": max(1, nearest.runs[0].summary["window"] // 2)}
            if any(row.layout == narrower for row in self.rows):
                return
            self._measure(narrower)

    def _measure(self, layout: Layout, again: bool = True) -> Candidate:
        row = next((row for row in self.rows if row.layout == layout), None)
        if row is None:
            self.rows.append(row := Candidate(layout, []))
        elif not again:
            return row
        name = describe(layout)
        began, available_s = time.monotonic(), machine.available_cpu_s()
        try:
            trial = Trial(layout, timed_run(with_layout(self.plan, layout), self.seconds))
        except RunError as error:
            if not layout:
                raise
            row.rejection = "the run failed"
            self.tell(f"{name}: {str(error).splitlines()[0]}")
        else:
            row.runs.append(trial)
            self.tell(f"{name}: {trial.fps:.1f} frames/s, p99 {trial.p99_ms:.1f} ms")
            share = (machine.available_cpu_s() - available_s) / (time.monotonic() - began) / machine.cores()
            self.least_free_share = min(self.least_free_share, share)
        return row

    def _changed_results(self, layout: Layout) -> str:
        """Says how the layout changes the graph's results. Empty if it does not."""
        if self._reference is None:
            self._reference = self._results({})
        try:
            changed = same_results.differences(self._reference, self._results(layout))
        except RunError:
            return "the run failed"
        # Clocks, process ids and random numbers differ on every run.
        if changed and self._nondeterministic is None:
            self._nondeterministic = {
                port for *_, port in same_results.differences(self._reference, self._results({}))
            }
        for _, index, port in changed:
            if port not in (self._nondeterministic or ()):
                return f"{port} changed on frame {index}"
        frames = len({key[:2] for key in self._reference})
        ports = sorted({port for *_, port in self._reference} - (self._nondeterministic or set()))
        self.checked = f"Unchanged on the first {frames} frames: {', '.join(ports)}." if ports else ""
        if self._nondeterministic:
            unsteady = ", ".join(sorted(self._nondeterministic))
            self.checked += f" Not checked, as it differs between two runs of the graph as given: {unsteady}."
        self.checked = self.checked.strip() or "The graph has no results that could be compared."
        return ""

    def _results(self, layout: Layout) -> same_results.Results:
        plan = with_layout(self.plan, layout)
        ports = same_results.result_ports(plan)
        listings = {name: Listing(listing, CHECKED_FRAMES) for name, listing in plan.listings.items()}
        plan = replace(plan, listings=listings, limit=CHECKED_FRAMES, notes=())
        if not ports:
            return {}
        with (
            tempfile.TemporaryDirectory(prefix="flowdet-tune-") as folder,
            Stream(plan, ports, Path(folder), "process") as results,
        ):
            return {
                (result.source, result.index, port): same_results.kept(value)
                for result in results
                for port, value in result.values.items()
            }
