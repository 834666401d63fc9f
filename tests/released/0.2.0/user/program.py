"""A user's program, with each documented name. It prints what it saw, as JSON."""

import json
from typing import Annotated

import numpy as np
from pydantic import Field

import flowdet
import flowdet.testing


class Scale(flowdet.Node):
    inputs = ("image", "mask")
    optional = ("mask",)
    outputs = ("value",)
    accepts = {"image": [flowdet.Tensor("int64", (None,))]}
    gives = {"value": flowdet.Tensor("int64")}
    stateless = multithreaded = True

    by: Annotated[int, Field(ge=1)] = 2
    table: flowdet.InputPath | None = None

    def preflight(self):
        if self.by == 13:
            raise flowdet.OptionError("by", "unlucky")

    def setup(self):
        assert self.threads >= 1 and self.node_name and self.out_dir is not None
        flowdet.note("scaling")

    def process_batch(self, frames, image, mask):
        flowdet.tally("scaled", len(frames))
        values = [frame.empty(one.shape, one.dtype) for frame, one in zip(frames, image)]
        for value, one in zip(values, image):
            value[:] = one * self.by
        return [{"value": value} for value in values]


@flowdet.function(outputs=["low", "high"], optional=["bias"])
def bounds(frame, value, bias, margin: int = 0):
    if value[0] == 6:
        raise flowdet.BadFrame("six")
    if value[0] == 7:
        raise flowdet.FlowdetError("seven")
    return {"low": int(value.min()) - margin, "high": [frame.index, int(value.max()) + margin, bias]}


def numbers(first: int = 0):
    yield from (np.array([number, 10]) for number in range(first, 8))


def streamed():
    graph = flowdet.Graph(window=4)
    scale = graph.add("scale", Scale, inputs={"image": "feed"}, options={"by": 3}, replicas=2, batch=2)
    graph.add("bounds", bounds, inputs={"value": scale}, options={"margin": 1})
    graph.add("negate", "negate", inputs={"value": scale})
    with flowdet.stream(graph, (np.array([n, 10]) for n in range(4))) as results:
        rows = [
            [r.source, r.index, r.name, r.time, r["low"], r["bounds.high"], r["negate"].tolist(), sorted(r.keys())]
            for r in results
        ]
    report = results.report
    failures = [[failure[key] for key in ("name", "node", "source", "index")] for failure in report["failures"]]
    return [rows, report["frames"], failures, report["nodes"]["scale"]["counts"], "scaling" in str(report["notes"])]


def detected():
    graph = flowdet.Graph(extends="single")
    graph.change("npu", options={"provider": "chip", "settings": {"clock": 2}})
    graph.remove("write")
    params = {"model": "models/yolov5.onnx", "pad": "corner", "draw": False, "backend": "acme:Vendor"}
    picture = (np.arange(48 * 96 * 3) * 7 % 251).astype(np.uint8).reshape(48, 96, 3)
    results = flowdet.stream(graph, [picture], ["nms"], params=params, settings=["conf=0.05"], executor="inline")
    (found,) = [result["detections"] for result in results]
    try:
        flowdet.run("single", params, "refused", executor="inline")
    except flowdet.GraphError as error:
        refused = "only a chip" in str(error)
    columns = {key: np.asarray(found[key]).tolist()[:3] for key in ("box", "score", "class", "label")}
    return [columns, results.report["nodes"]["npu"]["counts"]["vendor"] > 0, refused]


def stopped():
    graph = flowdet.Graph()
    graph.add("numbers", numbers, options={"first": 4})
    graph.add("bounds", bounds, inputs={"value": "numbers"})
    report = flowdet.run(graph, out="three", frames=3, executor="inline")
    try:
        flowdet.run(graph, None, "all", executor="inline")
    except flowdet.RunError as error:
        return [report["status"], report["frames"], error.report["status"], "seven" in error.report["error"]]


def refused():
    graph = flowdet.Graph()
    graph.add("numbers", numbers)
    graph.add("scale", Scale, inputs={"image": "numbers"}, options={"by": 13})
    try:
        flowdet.run(graph, executor="inline")
    except flowdet.GraphError as error:
        return ["unlucky" in problem for problem in error.problems]


def alone():
    scaled = flowdet.testing.run_node(Scale, [{"image": np.arange(2)}], options={"by": 5})
    made = flowdet.testing.run_node(numbers, frames=2)
    direct = Scale(by=4).process(flowdet.Frame(), image=np.arange(2), mask=None)
    return [one["value"].tolist() for one in (*scaled, *made, direct)]


print(json.dumps({step.__name__: step() for step in (streamed, detected, stopped, refused, alone)}))
