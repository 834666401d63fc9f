"""An executor needs only the three abstract methods and a line in the table of names."""

import functools
import time

import pytest

import flowdet
from flowdet.api.executors import EXECUTORS
from flowdet.engine.executors.executor import Executor, request_for
from flowdet.engine.workers.runner import Runner
from tests.runs import chain, node, values


class LastFirst(Executor):
    """Runs the workers on this thread, in the reverse of the order in which they were given work."""

    inline = True

    def __init__(self):
        super().__init__()
        self.runners, self.sends = {}, {}

    def check(self, plan):
        if "unwelcome" in plan.nodes:
            raise flowdet.GraphError("not here")

    def carry_out(self, commands):
        for worker in commands.starts:
            borrow = functools.partial(self.scheduler.borrow, worker)
            self.runners[worker] = Runner(self.config_for(worker), self.arena, borrow)
            with self.as_worker(worker, "setup"):
                self.scheduler.worker_ready(worker, self.runners[worker].start())
        self.sends = commands.sends

    def wait(self, seconds):
        for worker, calls in reversed(self.sends.items()):
            for call in calls:
                with self.as_worker(worker):
                    results = self.runners[worker].call([request_for(task) for task in call])
                self.scheduler.results(worker, results, time.monotonic())

    def stop_workers(self, hurry):
        for worker, runner in self.runners.items():
            with self.as_worker(worker, "close"):
                runner.close()

    def report(self):
        return {"runners": len(self.runners)}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(EXECUTORS, "last-first", LastFirst)


def test_a_new_executor_runs_a_graph_and_adds_to_the_report(tmp_path):
    graph = chain(node("Listed"), node("Add", replicas=2), node("Log"))
    report = flowdet.run(graph, out=tmp_path, executor="last-first")
    assert (values(tmp_path), report["runners"]) == (list(range(20)), 4)


def test_it_passes_on_a_nodes_tallies(tmp_path):
    graph = chain(node("Listed", count=4), node("Batched", batch={"size": 4, "wait_ms": 1e6}), node("Log"))
    report = flowdet.run(graph, out=tmp_path, executor="last-first")
    assert report["nodes"]["n1"]["counts"] == {"batches of 4": 1}


def test_it_may_refuse_a_graph_before_anything_is_written(tmp_path):
    graph = {"nodes": {"unwelcome": node("Listed"), "log": node("Log", "unwelcome")}}
    with pytest.raises(flowdet.GraphError, match="not here"):
        flowdet.run(graph, out=tmp_path / "out", executor="last-first")
    assert not (tmp_path / "out").exists()
