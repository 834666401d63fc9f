"""A warm Pipeline's requests: what one costs, how full the batches are, and whether memory stays flat."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import flowdet
from tools.benchmark.programs.job import answer, job


def corner(image):
    return int(image[0, 0, 0])


class Batched(flowdet.Node):
    """Takes as long for a batch as for one frame, as an accelerator might."""

    inputs, outputs, stateless = ("image",), ("size",), True

    def process_batch(self, frames, image):
        time.sleep(0.005)
        return [{"size": len(frames)}] * len(frames)


def pipeline_of(node, **keys) -> flowdet.Pipeline:
    graph = flowdet.Graph()
    graph.add("work", node, inputs={"image": "feed"}, **keys)
    return flowdet.Pipeline(graph, executor=job().executor)


def cost(picture: np.ndarray) -> None:
    """The node's own time, under a microsecond, is left in."""
    times, arrived = [], 0
    with pipeline_of(corner) as pipeline:
        until = time.monotonic() + job().seconds
        while (began := time.monotonic()) < until:
            picture[0, 0, 0] = mark = len(times) % 256
            arrived += pipeline.submit(image=picture).result()["work"] == mark
            times.append(1000 * (time.monotonic() - began))
    answer(sent=len(times), arrived=arrived, p50_ms=statistics.median(times), p99_ms=np.percentile(times, 99))


def batches(picture: np.ndarray) -> None:
    count = job().count
    with pipeline_of(Batched, batch=job().batch) as pipeline, ThreadPoolExecutor(job().clients) as clients:
        sizes = [*clients.map(lambda _: pipeline.submit(image=picture).result()["size"], range(count))]
    answer(sent=count, arrived=len(sizes), batch=statistics.harmonic_mean(sizes))  # the mean over batches


def memory(picture: np.ndarray) -> None:
    """One request in a hundred is bad. Resident sizes, as PSS moves with whatever else is running."""
    import psutil

    me, count, arrived, mib = psutil.Process(), job().count, 0, []
    with pipeline_of(corner) as pipeline:
        for _ in range(count // 100):
            arrived += sum(result["work"] == 0 for result in pipeline.map([picture] * 99))
            arrived += isinstance(pipeline.submit(image="no picture").exception(), flowdet.BadFrame)
            if arrived in (count // 10, count):
                processes = (me, *me.children(recursive=True))
                mib.append(sum(one.memory_info().rss for one in processes) / (1 << 20))
    answer(sent=count, arrived=arrived, early_mib=mib[0], mib=mib[-1])


if __name__ == "__main__":
    {"cost": cost, "batches": batches, "memory": memory}[job().measure](np.zeros(job().shape, np.uint8))
