"""Every node in this one process and thread: for a debugger, and as the reference.

It shares the scheduler, the buffers and the encoding with the process executor, so nodes see the same
values. It cannot survive a crash or enforce `timeout_s`.
"""

import contextvars
import functools
import time
from collections.abc import Callable
from dataclasses import replace

from flowdet.engine.executors.executor import Executor, request_for
from flowdet.engine.scheduling.scheduler import Commands
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.workers.runner import Runner
from flowdet.graph.plan import Plan


class InlineExecutor(Executor):
    inline = True

    def __init__(self) -> None:
        super().__init__()
        self.runners: dict[Worker, Runner] = {}
        self.contexts: dict[Worker, contextvars.Context] = {}  # each as `as_worker` made it for setup
        self.acted = False

    def plan_to_schedule(self, plan: Plan, cores: int) -> Plan:
        """One replica each, and one frame at a time unless a batch needs more."""
        nodes = {
            name: replace(
                node,
                replicas=1,
                concurrency=1,
                process=None,
                threads=node.threads or (cores if node.multithreaded else None),
            )
            for name, node in plan.nodes.items()
        }
        return replace(plan, nodes=nodes, window=plan.window or max(node.batch for node in nodes.values()))

    def carry_out(self, commands: Commands) -> None:
        self.acted |= bool(commands.starts or commands.sends)
        for worker in commands.starts:
            if not self.scheduler.aborted:
                with self.as_worker(worker, "setup"):
                    self.set_up(worker)
        for worker, calls in commands.sends.items():
            for call in calls:
                self.contexts[worker].run(self.call, worker, call)

    def set_up(self, worker: Worker) -> None:
        borrow = functools.partial(self.scheduler.borrow, worker)
        runner = self.runners[worker] = Runner(self.config_for(worker), self.arena, borrow)
        self.scheduler.worker_ready(worker, runner.start())
        self.contexts[worker] = contextvars.copy_context()

    def call(self, worker: Worker, call: list[Task]) -> None:
        runner = self.runners[worker]
        runner.cancelling |= self.scheduler.aborted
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
            with self.as_worker(worker, "close"):
                runner.close()
        self.runners.clear()
