"""One run, from a checked plan to a finished run folder."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from flowdet.api.log import warn
from flowdet.api.run_folder import RunFolder, plan_to_resume
from flowdet.api.scratch import ScratchFolder
from flowdet.engine.executors.executor import Executor
from flowdet.engine.scheduling.state import FrameState
from flowdet.engine.supervisor import Supervisor
from flowdet.engine.usage import sample_usage
from flowdet.errors import FlowdetError, RunError
from flowdet.graph.plan import Plan
from flowdet.profiling.report.summary import build_report
from flowdet.redaction import hide_secrets

REPORT_EVERY_S = 5.0
MAX_NOTES = 200
FAILURES_SHOWN = 20

Watcher = Callable[["Run", float], None]  # called on the supervisor's thread some 20 times a second
OnFailure = Callable[[str, FrameState], None]  # gets the node in which the frame has failed


class Run:
    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        out: Path | None = None,
        *,
        resume: bool = False,
        trace: bool = False,
        began: float | None = None,
        tell: Callable[[str], None] = warn,
        serving: OnFailure | None = None,
    ) -> None:
        """Raises GraphError if the executor or the folder will not do.

        A run that serves requests has no folder but `out`, and tells only `serving` of its failures.
        """
        self.plan = plan = plan_to_resume(plan, out) if resume and out else plan
        self.executor = executor
        self.tell = tell
        self.began = began or time.monotonic()
        self.notes: dict[str, None] = {}
        executor.check(plan)
        self.folder = folder = (
            ScratchFolder(plan, self.note) if serving and out is None else RunFolder(plan, out, resume)
        )
        try:
            self.supervisor = Supervisor(plan, folder.path, executor, self.note, folder.start, trace)
        except BaseException:
            self.folder.close()
            raise
        self.scheduler = self.supervisor.scheduler
        self.scheduler.report_to(self.note, self._on_failure)
        if serving:
            self.scheduler.serve_requests()
        self._serving = serving
        self._failures = 0
        self._report_at = 0.0

    def execute(self, watchers: Iterable[Watcher] = ()) -> dict[str, Any]:
        """Runs to the end, whatever kind of end, and returns the report."""

        def tick(now: float) -> None:
            began = time.thread_time()
            sample_usage(self.scheduler, now)
            self._keep_records(now)
            for watcher in watchers:
                watcher(self, now)
            self.scheduler.meter.upkeep_cpu += time.thread_time() - began

        for text in (*self.plan.notes, *self.folder.notes):
            self.note(text)
        if before := self.folder.start.account.read:
            self.note(f"resuming after {before} frames.")
        with contextlib.closing(self.folder), self.supervisor.handling_signals():
            with self.folder.disk_budget or contextlib.nullcontext(), self.supervisor:
                self.supervisor.run(tick, self._commit_first_snapshots, self._record)
                sample_usage(self.scheduler, time.monotonic(), force=True)
                # For a live source, in case of a kill while the nodes close.
                self._write_or_record_error(self._record)
            self._write_or_record_error(
                lambda: self.folder.recorder.commit(self.scheduler.progress.checkpoint)
            )
            self._write_or_record_error(lambda: self.folder.write_report(self.report(), last=True))
        return self.report()

    def _write_or_record_error(self, write: Callable[[], None]) -> None:
        try:
            write()
        except FlowdetError as error:
            self.scheduler.record_error(str(error))

    def _commit_first_snapshots(self) -> None:
        """Without the first snapshots on the disk, a resume could not undo what the first frames wrote."""
        progress = self.scheduler.progress
        if progress.take_change():
            self.folder.recorder.commit(progress.checkpoint)

    def _record(self) -> None:
        progress = self.scheduler.progress
        if progress.take_change():
            self.folder.recorder.record(progress.checkpoint)

    def _keep_records(self, now: float) -> None:
        self._record()
        self.folder.recorder.tick(now)
        if now >= self._report_at:
            self._report_at = now + REPORT_EVERY_S
            self.folder.write_report(self.report() | {"status": "running"}, last=False)

    def report(self) -> dict[str, Any]:
        for text in self.folder.disk_budget.notes if self.folder.disk_budget else ():
            self.note(text)
        statistics = self.scheduler.statistics()
        report = build_report(statistics, (statistics.first_read or time.monotonic()) - self.began)
        report |= self.executor.report()
        error = self.scheduler.error
        return report | {
            "status": "interrupted" if self.supervisor.signals else "stopped" if error else "finished",
            "error": error and hide_secrets(error),
            "notes": list(self.notes),
            "folder": None if isinstance(self.folder, ScratchFolder) else str(self.folder.shown),
        }

    def note(self, text: str) -> None:
        text = hide_secrets(text)
        if text not in self.notes:
            if len(self.notes) >= MAX_NOTES:  # the first say how the run began, and the last how it is going
                del self.notes[list(self.notes)[MAX_NOTES // 2]]
            self.notes[text] = None
            self.tell(text)

    def _on_failure(self, node: str, frame: FrameState, reason: str) -> None:
        if self._serving and node not in self.plan.side_nodes:
            self._serving(node, frame)
            return
        self._failures += 1
        if self.scheduler.error:
            return  # the closing message says it
        if self._failures <= FAILURES_SHOWN:
            self.tell(hide_secrets(f'frame "{frame.name}" failed in node "{node}": {reason}'))
        elif self._failures == FAILURES_SHOWN + 1:
            self.tell("more frames are failing; report.json lists them.")

    @property
    def exit_status(self) -> int:
        if self.supervisor.signals:
            return 128 + self.supervisor.signals[0]
        scheduler = self.scheduler
        down = any(source.down for source in scheduler.sources.values())
        troubled = scheduler.statistics().troubles
        return 1 if scheduler.error or scheduler.progress.account.failures or down or troubled else 0

    def raise_if_cut_short(self, report: dict[str, Any]) -> None:
        """For callers in Python, where an exit status would go unseen."""
        if self.supervisor.signals and self.supervisor.signals[0] != signal.SIGINT:
            raise SystemExit(self.exit_status)
        if self.supervisor.signals:
            raise KeyboardInterrupt
        if report["error"]:
            raise RunError(report["error"], report)
