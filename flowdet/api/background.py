"""A run on a thread of its own, which keeps the graph busy while the caller does something else."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from flowdet.api.executors import open_executor
from flowdet.api.running import Run, Watcher
from flowdet.engine.executors.executor import Executor
from flowdet.engine.scheduling.state import FrameState
from flowdet.errors import RunError
from flowdet.graph.plan import Plan

DRAIN_S = 2.0  # for the frames in flight when it is stopped


class BackgroundRun(threading.Thread):
    """Once it has ended, `report` and `failure` say how. `on_end` is then called, on its thread.

    A run that serves requests tells `serving` of each failure: the node that has met it, and the frame.
    """

    def __init__(
        self,
        plan: Plan,
        out: str | os.PathLike[str] | None,
        executor: str,
        on_end: Callable[[BaseException | None], None],
        watchers: Iterable[Watcher] = (),
        serving: Callable[[str, FrameState], None] | None = None,
        on_open: Callable[[Executor], None] = lambda executor: None,
    ) -> None:
        super().__init__(name="flowdet", daemon=True)
        self.report: dict[str, Any] | None = None
        self.failure: BaseException | None = None
        self._plan = plan
        self._out = None if out is None else Path(out)
        self._executor = executor
        self._on_open, self._on_end = on_open, on_end
        self._watchers = watchers
        self._serving = serving
        self._interrupt_at = float("inf")
        self._ended = threading.Event()

    def run(self) -> None:
        try:
            with open_executor(self._executor) as executor:
                self._on_open(executor)
                run = Run(self._plan, executor, self._out, serving=self._serving)
                self.report = run.execute([self._interrupt_if_due, *self._watchers])
            if self.report["error"]:
                raise RunError(self.report["error"], self.report)
        except BaseException as error:
            self.failure = error
        try:
            self._on_end(self.failure)
        finally:
            self._ended.set()

    def wait(self) -> None:
        self._ended.wait()  # not join alone: once interrupted by Ctrl-C, it takes the thread for ended
        self.join()

    def stop(self) -> None:
        """Reads no more frames, and gives those in flight a short while. It does not wait."""
        if self._interrupt_at == float("inf"):
            self._interrupt_at = 0.0

    def _interrupt_if_due(self, run: Run, now: float) -> None:
        if now >= self._interrupt_at:
            self._interrupt_at = now + DRAIN_S
            run.supervisor.interrupt()
