"""Frames through a node that only waits: their rate, and the memory of all the run's processes."""

import asyncio
import time

import psutil

import flowdet
from tools.benchmark.programs.job import answer, job


class Plain(flowdet.Node):
    inputs, outputs, stateless = ("seconds",), ("waited",), True

    def process(self, frame, seconds):
        time.sleep(seconds)
        return {"waited": seconds}


class Coroutine(Plain):
    async def process(self, frame, seconds):
        await asyncio.sleep(seconds)
        return {"waited": seconds}


if __name__ == "__main__":
    orders, graph = job(), flowdet.Graph()
    graph.add(
        "wait",
        {"plain": Plain, "coroutine": Coroutine}[orders.form],
        inputs={"seconds": "feed"},
        **orders.keys,
    )
    with flowdet.Pipeline(graph) as pipeline:
        began = time.monotonic()
        arrived = sum(
            result["waited"] == orders.wait_s for result in pipeline.map([orders.wait_s] * orders.count)
        )
        rate = arrived / (time.monotonic() - began)
        # Proportional sizes, as forked workers have most of their pages in common.
        me = psutil.Process()
        nbytes = sum(one.memory_full_info().pss for one in (me, *me.children(recursive=True)))
    answer(sent=orders.count, arrived=arrived, rate=rate, mib=nbytes / (1 << 20))
