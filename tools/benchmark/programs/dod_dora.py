"""DOD on dora-rs, which has no replicas: `lanes` hand-made pairs of a reader and a detector, and one writer.

A reader has two frames of credit, since dora-rs drops rather than waits. One that is lost is sent again.
"""

import time

import cv2
import numpy as np
import pyarrow as pa

from tools.benchmark.programs import dora_flow, plain
from tools.benchmark.programs.job import job, role

CREDIT, PATIENCE_S = 2, 2.0
SHAPE = (2, 3, plain.SIZE, plain.SIZE)


def read(lane: int, orders) -> None:
    node, waiting, out = dora_flow.join(), list(enumerate(plain.pairs()))[lane :: orders.lanes], {}
    while waiting or out:
        if waiting and len(out) < CREDIT:
            read_at, (index, pair) = time.monotonic(), waiting.pop(0)
            tensors, geometry = plain.prepare(pair)
            facts = {"index": index, "read_at": read_at, "geometry": [float(n) for n in geometry]}
            node.send_output("tensors", pa.array(tensors.ravel()), facts)
            out[index] = pair
        elif (event := node.next(PATIENCE_S)) and event["type"] == "INPUT":
            out.pop(event["metadata"]["index"], None)
        else:
            waiting, out = [*out.items(), *waiting], {}


def detect(lane: int, orders) -> None:
    network = plain.Network(max(1, orders.cores // orders.lanes))
    node = dora_flow.join()
    for event in dora_flow.inputs(node):
        facts = event["metadata"]
        boxes = network.boxes(network.heads(event["value"].to_numpy().reshape(SHAPE)), facts["geometry"])
        node.send_output(
            "boxes", pa.array(np.ravel(boxes)), {key: facts[key] for key in ("index", "read_at")}
        )


def write(lane: int, orders) -> None:
    results, seen = plain.Results(len(list(plain.pairs()))), set()
    for event in dora_flow.join():
        if event["type"] == "INPUT" and event["metadata"]["index"] not in seen:
            seen.add(event["metadata"]["index"])
            results.add(event["metadata"]["read_at"], event["value"].to_numpy().reshape(-1, 6).tolist())
    results.answer()


def start(orders) -> None:
    def queued(source: str) -> dict:
        return {"source": source, "queue_size": 100}

    lanes = range(orders.lanes)
    nodes = {"write-0": {"inputs": {f"boxes{n}": queued(f"detect-{n}/boxes") for n in lanes}}}
    for n in lanes:
        nodes[f"read-{n}"] = {"inputs": {"credit": queued(f"detect-{n}/boxes")}, "outputs": ["tensors"]}
        nodes[f"detect-{n}"] = {"inputs": {"tensors": queued(f"read-{n}/tensors")}, "outputs": ["boxes"]}
    dora_flow.run(__spec__.name, nodes, 4 * int(np.prod(SHAPE)))


if __name__ == "__main__":
    if role():
        cv2.setNumThreads(1)
        kind, number = role().split("-")
        {"read": read, "detect": detect, "write": write}[kind](int(number), job())
    else:
        start(job())
