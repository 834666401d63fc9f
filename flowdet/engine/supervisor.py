"""The loop that joins the scheduler to an executor, the clock and the user's signals."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typing_extensions import Self

from flowdet.engine.executors.executor import Executor
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.errors import FlowdetError
from flowdet.graph.plan import Plan
from flowdet.platform import machine
from flowdet.platform.signals import HANGUP, stop_signals

TICK_S = 0.05
STALL_S = 10.0  # a task that has run this long is named, and again each time its age doubles
SAME_SIGNAL_S = 0.02  # timeout(1) signals its child and then the whole group
ERROR_DRAIN_S = 5.0  # for the frames ahead of one that raised to finish


class Supervisor:
    """`run` returns when the sources are spent, and may be called again after `scheduler.extend`.
    Leaving the `with` block closes the nodes, the account and the executor."""

    def __init__(
        self,
        plan: Plan,
        out_dir: Path,
        executor: Executor,
        note: Callable[[str], None],
        start: Checkpoint | None = None,
        trace: bool = False,
        cores: int | None = None,
    ) -> None:
        cores = cores or machine.cores()
        self.executor = executor
        self.note = note
        pool = Pool(plan.memory or machine.memory() // 2, executor.arena)
        self.scheduler = Scheduler(executor.plan_to_schedule(plan, cores), pool, cores, start, trace)
        executor.start(self.scheduler, out_dir, note)
        self.signals: list[int] = []
        self._obeyed = 0
        self._stalls: dict[int, float] = {}
        self._give_up_at = float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        scheduler = self.scheduler
        try:
            if kind is not None or not scheduler.finished:
                scheduler.abort(None, time.monotonic())
            # Whatever is read from here on will not be worked on.
            scheduler.admission.stop(for_good=True)
            self.executor.stop_workers(lambda: scheduler.aborted or len(self.signals) > max(1, self._obeyed))
        except FlowdetError as error:
            scheduler.abort(str(error), time.monotonic())
        finally:
            scheduler.abandon(time.monotonic())
            self.executor.close()

    def interrupt(self, number: int = signal.SIGINT) -> None:
        """The first call lets the frames in flight finish, and the second stops at once. Thread-safe."""
        self.signals.append(number)

    def run(
        self,
        tick: Callable[[float], None] = lambda now: None,
        on_set_up: Callable[[], None] = lambda: None,
        record: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_set_up` is called once the nodes are set up, and `record` for a checkpoint that must not wait
        for a tick. Both come before any more work is sent."""
        scheduler, executor = self.scheduler, self.executor
        tick_at, set_up = 0.0, scheduler.started
        try:
            while not scheduler.aborted:
                now = time.monotonic()
                if len(self.signals) > self._obeyed:
                    self._obey(now)
                if scheduler.started and not set_up:
                    set_up = True
                    on_set_up()
                if scheduler.progress.urgent:
                    scheduler.progress.urgent = False
                    record()
                executor.carry_out(scheduler.step(now))
                if scheduler.finished:
                    return
                if now >= tick_at:
                    tick_at = now + TICK_S
                    self._give_up_after_an_error(now)
                    self._name_stalls(now)
                    scheduler.pool.trim(now)
                    tick(now)
                executor.wait(max(0.0, min(tick_at, scheduler.wake_at) - now))
        except FlowdetError as error:
            scheduler.abort(str(error), time.monotonic())
        except _StopInline:
            scheduler.abort(None, time.monotonic())

    def _obey(self, now: float) -> None:
        self._obeyed = len(self.signals)
        if self._obeyed == 1:
            self.scheduler.drain()
            if not self.scheduler.finished:
                self.note("finishing the frames in flight; interrupt again to stop at once.")
        else:
            self.scheduler.abort(None, now)

    def _give_up_after_an_error(self, now: float) -> None:
        if self.scheduler.error:
            self._give_up_at = min(self._give_up_at, now + ERROR_DRAIN_S)
            if now >= self._give_up_at:
                self.scheduler.abort(None, now)

    def _name_stalls(self, now: float) -> None:
        stalls = {}
        for worker, task, since in self.executor.running_tasks():
            node = self.executor.node_at_work(worker)
            stalls[task.id] = self._stalls.get(task.id, STALL_S)
            if now - since >= stalls[task.id] and not node.hosted:
                stalls[task.id] *= 2
                doing = "given no frame" if node.kind == "stream" else f'held frame "{task.frame.name}"'
                advice = "" if node.timeout_s else f" Set {node.name}.timeout_s to end a worker that hangs."
                self.note(
                    f'node "{node.name}" (pid {worker.pid}) has {doing} for {now - since:.0f} s.{advice}'
                )
        for worker in self.scheduler.workers.values():
            if not worker.ready and worker.pid:
                stalls[-worker.id] = self._stalls.get(-worker.id, now + STALL_S)
                if now >= stalls[-worker.id]:
                    stalls[-worker.id] = float("inf")
                    node = self.executor.node_at_work(worker)
                    self.note(f'node "{node.name}" (pid {worker.pid}) is still in setup().')
        self._stalls = stalls

    @contextlib.contextmanager
    def handling_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        last = 0.0

        def on_signal(number: int, frame: Any) -> None:
            nonlocal last
            previous, last = last, time.monotonic()
            # When a terminal closes, the shell and the kernel each send a SIGHUP.
            if last - previous < SAME_SIGNAL_S or (number == HANGUP and self.signals):
                return
            self.interrupt(number)
            if len(self.signals) == 2 and self.executor.in_node():
                raise _StopInline

        before = {number: signal.signal(number, on_signal) for number in stop_signals()}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _StopInline(BaseException):
    """Breaks out of a node that runs on the supervisor's own thread."""
