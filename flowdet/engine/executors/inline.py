"""Every node in this one process and thread: for a debugger, and as the reference.

It shares the scheduler, the buffers and the encoding with the process executor, so nodes see the same
values. It cannot survive a crash or enforce `timeout_s`.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from flowdet.engine.executors.executor import Executor, request_for
from flowdet.engine.scheduling.scheduler import Commands
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.runner import Runner
from flowdet.graph.plan import Plan
from flowdet.node import listener


class InlineExecutor(Executor):
    inline = True

    def __init__(self) -> None:
        super().__init__()
        self.runners: dict[Worker, Runner] = {}
        self.listeners: dict[Worker, Any] = {}
        self.acted = False

    def plan_to_schedule(self, plan: Plan, cores: int) -> Plan:
        """One replica each, and one frame at a time unless a batch needs more."""
        nodes = {
            name: replace(
                node, replicas=1, process=None, threads=node.threads or (cores if node.multithreaded else 1)
            )
            for name, node in plan.nodes.items()
        }
        return replace(plan, nodes=nodes, window=plan.window or max(node.batch for node in nodes.values()))

    def as_worker(self, worker: Worker, action: Callable[[], None], method: str | None = None) -> None:
        token = listener.set(self.listeners[worker])
        self.acted = True
        try:
            action()
        except (Exception, SystemExit) as error:
            if method is None:
                raise
            self.on_node_error(worker, method, explain(error), time.monotonic())
        finally:
            listener.reset(token)

    def carry_out(self, commands: Commands) -> None:
        for worker in commands.starts:
            tally = functools.partial(self.tally, worker)
            self.listeners[worker] = SimpleNamespace(note=lambda text: self.note(str(text)), tally=tally)
            if not self.scheduler.aborted:
                self.as_worker(worker, functools.partial(self.set_up, worker), "setup")
        for worker, calls in commands.sends.items():
            for call in calls:
                self.as_worker(worker, functools.partial(self.call, worker, call))

    def set_up(self, worker: Worker) -> None:
        borrow = functools.partial(self.scheduler.borrow, worker)
        runner = self.runners[worker] = Runner(self.config_for(worker), self.arena, borrow)
        self.scheduler.worker_ready(worker, runner.start())

    def call(self, worker: Worker, call: list[Task]) -> None:
        runner = self.runners[worker]
        runner.broken |= self.scheduler.aborted
        results = runner.call([*map(request_for, call)])
        self.scheduler.results(worker, results, results[-1].end)

    def in_node(self) -> bool:
        return any(runner.task for runner in self.runners.values()) or not self.scheduler.started

    def wait(self, seconds: float) -> None:
        if not self.acted:
            time.sleep(seconds)
        self.acted = False

    def stop_workers(self, hurry: Callable[[], bool]) -> None:
        for worker, runner in self.runners.items():
            self.as_worker(worker, runner.close, "close")
        self.runners.clear()
