"""Profiles a run: its steady state, the setting to try, and the files that hold them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowdet.api.running import Run
from flowdet.engine.usage import sample_usage
from flowdet.errors import FlowdetError, GraphError, RunError
from flowdet.files import write_whole, writing
from flowdet.profiling.profile.mishaps import MishapLog
from flowdet.profiling.profile.page import profile_html
from flowdet.profiling.profile.profiler import MAX_SPANS, Profiler
from flowdet.profiling.profile.trace import trace_json
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.simulation import timing_files
from flowdet.profiling.simulation.timings import measured_timings
from flowdet.profiling.tuning.profile_advice import Invocation, advice_for

NAME = "profile.json"


class Profiling:
    """A watcher for a run that was made with `trace=True`."""

    def __init__(self) -> None:
        self._profiler: Profiler | None = None
        self._mishaps = MishapLog()
        self._spans_seen = 0

    def __call__(self, run: Run, now: float) -> None:
        profiler = self._profiler_of(run)
        self._trim_trace(run)
        if now >= profiler.due:
            sample_usage(run.scheduler, now, force=True)
            profiler.add(run.scheduler.statistics(), now)

    def _trim_trace(self, run: Run, ended: bool = False) -> None:
        """Keeps the first tasks, and of the later ones those of frames that fail or crash a worker."""
        spans, (mishaps, in_flight) = run.scheduler.spans, run.scheduler.take_mishaps()
        self._mishaps.add(spans[self._spans_seen :], mishaps, set() if ended else in_flight)
        del spans[MAX_SPANS:]
        self._spans_seen = len(spans)

    def _profiler_of(self, run: Run) -> Profiler:
        self._profiler = self._profiler or Profiler(run.scheduler.spans)
        return self._profiler

    def summary(self, run: Run) -> Summary:
        return self._profiler_of(run).summary(run.scheduler.statistics())

    def write(
        self,
        run: Run,
        report: Mapping[str, Any],
        before: Summary | None = None,
        invocation: Invocation | None = None,
    ) -> Summary:
        """Call it after the run. `before` is an earlier run for the page to compare this one with."""
        self._trim_trace(run, ended=True)
        whole, spans = run.scheduler.statistics(), run.scheduler.spans
        plan = whole.plan
        profile = {**report, **self.summary(run)}
        profile["crashes"] = self._mishaps.crashes()
        timings = measured_timings(profile)
        profile["advice"] = advice_for(plan, profile, timings, invocation, run.folder.shown)
        files = {
            NAME: json.dumps(profile, indent=2) + "\n",
            "profile.html": profile_html(whole, profile, spans, self._mishaps, before),
            "trace.json": trace_json(plan, spans, whole.first_read or 0.0),
            **({timing_files.NAME: timing_files.timings_text(timings)} if profile["fps"] else {}),
        }
        for name, text in files.items():
            try:
                with writing(run.folder.path / name):
                    write_whole(run.folder.path / name, text.encode(errors="backslashreplace"))
            except FlowdetError as error:  # the run has happened, so its exit status is 1 and not 2
                raise RunError(str(error)) from None
        return profile


def is_run_folder(path: Path) -> bool:
    try:
        return (path / "report.json").is_file()
    except OSError:
        return False


def read_run(path: Path) -> Summary:
    """The profile in a run folder, or else its report. Any file in the folder stands for the folder.

    Its `folder` is where it was found, which is not where it was written if it has been moved.
    """
    folder = path.parent if path.is_file() else path
    if path.is_file() and path.suffix == ".json" and path.name not in ("trace.json", "report.json"):
        return timing_files.read_summary(path) | {"folder": str(path)}
    if not is_run_folder(folder):
        raise GraphError(f"{path} is not the folder of a run: it has no report.json. Name one under runs/.")
    file = folder / (NAME if (folder / NAME).exists() else "report.json")
    return timing_files.read_summary(file) | {"folder": str(folder)}
