"""What timing and tracing add to a task.

A few microseconds would drown in the noise between two runs. So three warm inline engines take short turns
in one process, and the answer is the median difference within a turn. The engine called "neither" has its
clocks and its meter taken out.
"""

import contextlib
import statistics
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import flowdet
from flowdet.api.executors import open_executor
from flowdet.engine.supervisor import Supervisor
from flowdet.engine.workers import runner
from flowdet.graph.load import load_plan
from flowdet.node.listing import Entry
from tools.benchmark.programs.job import answer, job

NODES, FRAMES_A_TURN = 5, 40
NO_CLOCKS = SimpleNamespace(monotonic=float, process_time=float, thread_time=float)


class Numbers(flowdet.Source):
    outputs = ("value",)

    def items(self):
        return []

    def load(self, frame, item):
        return {"value": item}


def engine(trace: bool) -> Supervisor:
    graph = flowdet.Graph()
    before = graph.add("numbers", Numbers)
    for number in range(NODES - 1):
        before = graph.add(f"pass{number}", "delay", inputs={"value": before})
    return Supervisor(load_plan(graph), Path(), open_executor("inline"), print, trace=trace)


def microseconds_a_task(supervisor: Supervisor) -> float:
    first = supervisor.scheduler.statistics().frames.read
    entries = [(index, Entry("", None, index)) for index in range(first, first + FRAMES_A_TURN)]
    supervisor.scheduler.extend("numbers", entries)
    began = time.thread_time()
    supervisor.run()
    return 1e6 * (time.thread_time() - began) / (FRAMES_A_TURN * NODES)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        neither, timing, tracing = (stack.enter_context(engine(trace)) for trace in (False, False, True))
        meter = neither.scheduler.meter
        meter.task = meter.frame = lambda *_: None
        turns, until = [], time.monotonic() + job().seconds
        while time.monotonic() < until:
            with mock.patch.object(runner, "time", NO_CLOCKS):
                bare = microseconds_a_task(neither)
            turns.append((bare, microseconds_a_task(timing) - bare, microseconds_a_task(tracing) - bare))
        done = [one.scheduler.statistics().frames.done for one in (neither, timing, tracing)]
    task_us, timing_us, tracing_us = map(statistics.median, zip(*turns, strict=True))
    sent = 3 * FRAMES_A_TURN * len(turns)
    answer(sent=sent, arrived=sum(done), task_us=task_us, timing_us=timing_us, tracing_us=tracing_us)
