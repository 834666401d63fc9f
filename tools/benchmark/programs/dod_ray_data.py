"""DOD on Ray Data in its fastest form: an actor a core that does all of a frame, so no tensor is passed on.

Starting Ray and the actors is not timed.
"""

import json
import time

import cv2
import ray

from tools.benchmark.programs import plain
from tools.benchmark.programs.job import job

PAIRS_A_BLOCK = 2


class Detect:
    def __init__(self) -> None:
        cv2.setNumThreads(1)
        self.network = plain.Network(1)

    def __call__(self, row: dict) -> dict:
        read_at = time.monotonic()
        tensors, geometry = plain.prepare((row["rgb"], row["ir"]))
        boxes = self.network.boxes(self.network.heads(tensors), geometry)
        return {"read_at": read_at, "boxes": json.dumps(boxes)}


if __name__ == "__main__":
    cores = job().cores
    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        num_cpus=cores,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
    )
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars, context.wait_for_min_actors_s = False, 60
    rows = [{"rgb": rgb, "ir": ir} for rgb, ir in plain.pairs()]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows) // PAIRS_A_BLOCK)
    results = plain.Results(len(rows))
    detected = dataset.map(Detect, compute=ray.data.ActorPoolStrategy(size=cores), num_cpus=1)
    for row in detected.iter_rows():
        results.add(float(row["read_at"]), json.loads(row["boxes"]))
    results.answer()
    ray.shutdown()
