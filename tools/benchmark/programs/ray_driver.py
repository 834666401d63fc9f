"""What a frame of `dod` costs the driver of a cluster, at a rate that only many machines could reach.

The listing, the graph's shape, Ray, the journal and the writer are real. The machine's nodes are stubs that
answer at once with a typical frame's results, in shards as small as those of a real two-core machine.
"""

import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import flowdet
from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.cluster.records import ShardReply
from flowdet.cluster.split import Split
from flowdet.detection.letterbox import fit
from flowdet.graph.load import load_plan
from tools.benchmark.programs.job import answer, job

BOXES, SHARD_FRAMES = 10, 8
TYPICAL = {
    "geometry": fit(768, 1024),
    "detections": {
        "box": np.linspace(1, 700, 4 * BOXES, dtype=np.float32).reshape(BOXES, 4),
        "score": np.linspace(0.9, 0.3, BOXES, dtype=np.float32),
        "class": np.zeros(BOXES, np.int64),
        "label": ["person"] * BOXES,
    },
}


class Stub(flowdet.Source):
    ports: tuple[str, ...]

    def process(self, frame, *item, **inputs):
        return {port: TYPICAL.get(port, 0) for port in self.ports}

    load = process


if __name__ == "__main__":
    plan, read, received, samples = load_plan(job().graph, job().settings), ShardReply.read, [], []
    stubs = {
        name: replace(
            node,
            type="stub",
            target=Stub,
            options={"ports": node.outputs},
            replicas=1,
            traits=flowdet.Traits(),
        )
        for name, node in Split(plan).remote.items()
    }

    def in_small_shards(data: bytes) -> ShardReply:
        received.append(len(data))
        return read(data)._replace(shard_frames=SHARD_FRAMES)

    def sample(run: Run, now: float) -> None:
        if done := run.scheduler.statistics().frames.done:
            samples.append((done, time.process_time()))

    with open_executor("ray") as executor, mock.patch.object(ShardReply, "read", in_small_shards):
        report = Run(replace(plan, nodes={**plan.nodes, **stubs}), executor, Path("run")).execute([sample])
    frames, cpu = np.subtract(samples[-1], samples[0])
    writer = report["nodes"]["write"]
    answer(
        sent=plan.total,
        arrived=report["frames"]["done"],
        driver_ms=1000 * cpu / frames,
        writer_ms=writer["cpu_ms"] + writer["overhead_ms"],
        reply_bytes=sum(received) / plan.total,
    )
