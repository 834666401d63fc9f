"""What `npu.python` adds to a frame.

It would drown in the noise of a model's time, and the two interpreters' runtimes differ in speed. So the
backend here only touches each page of dod's tensors, and the time is that of the npu node's tasks.
"""

import statistics
from pathlib import Path

import numpy as np

HEADS = [(1, 24, 640 // stride, 640 // stride) for stride in (8, 16, 32)]
PAGE = 4096


class Idle:
    def __init__(self, model, *, threads, provider, settings):
        pass

    def run(self, inputs, outputs=None):
        outputs = outputs or [np.empty(shape, np.float32) for shape in HEADS]
        for tensor in inputs:
            tensor.ravel()[::PAGE].sum()
        for head in outputs:
            head.fill(-20)  # no cell passes detpost
        return outputs


if __name__ == "__main__":
    from flowdet.api.executors import open_executor
    from flowdet.api.running import Run
    from flowdet.graph.load import load_plan
    from tools.benchmark.programs.job import answer, job

    orders = job()
    settings = [
        "model=dod-n",
        "draw=false",
        "window=1",
        "npu.replicas=1",
        f"npu.backend={__spec__.name}:Idle",
    ]
    with open_executor("process") as executor:
        plan = load_plan("dod", [*settings, *orders.settings], frames=orders.frames)
        run = Run(plan, executor, Path("run"), trace=True)
        report = run.execute()
    run.raise_if_cut_short(report)
    times = [1e3 * (span.end - span.start) for span in run.scheduler.spans if span.node == "npu"]
    answer(sent=orders.frames, arrived=report["frames"]["done"], ms=statistics.median(times))
