"""A user's program with a warm pipeline, traits, checks before the start and a subclass of a built-in."""

import asyncio
import dataclasses
import json

import numpy as np

import flowdet
from flowdet.nodes import Nms

PARAMS = {"model": "models/yolov5.onnx", "pad": "corner", "draw": False}
PICTURE = (np.arange(48 * 96 * 3) * 7 % 251).astype(np.uint8).reshape(48, 96, 3)


class LoudNms(Nms):
    @property
    def traits(self):
        return dataclasses.replace(super().traits, classes=[name.upper() for name in super().traits.classes])

    def process(self, frame, **inputs):
        found = super().process(frame, **inputs)["detections"]
        flowdet.tally("boxes", len(found["box"]))
        return {"detections": {**found, "label": [label.upper() for label in found["label"]]}}


class Wanted(flowdet.Node):
    inputs = ("detections",)
    outputs = ("count",)
    accepts = {"detections": "detections"}
    stateless = True

    label: str = "CAT"

    def preflight_sources(self, labels):
        for source, known in labels.items():
            if self.label not in known:
                raise flowdet.OptionError("label", f"{source} has only {sorted(known)}")

    def process(self, frame, detections):
        return {"count": list(detections["label"]).count(self.label)}


class Bytes(flowdet.Source):
    outputs = ("value",)
    gives = {"value": flowdet.Tensor("uint8", (2,))}
    traits = flowdet.Traits(position_moves="after_yield")

    def frames(self):
        yield {"value": np.zeros(2, np.uint8)}


class Same(flowdet.Node):
    inputs = ("value", "mask")
    optional = ("mask",)
    outputs = ("value",)
    stateless = True

    def preflight_inputs(self, connected):
        return {"value": connected["value"]}

    def process(self, frame, value, mask):
        return {"value": value}


class Picky(Same):
    def preflight_inputs(self, connected):
        is_known = list(connected["value"]) == [flowdet.Tensor("uint8", (2,))]
        raise flowdet.FlowdetError(f"given {sorted(connected)}, known {is_known}")


class Saves(flowdet.Node):
    inputs = ("value",)
    traits = flowdet.Traits(writes_files=True)

    def process(self, frame, value):
        raise flowdet.FlowdetError("a pipeline with no run folder leaves this node out")


def invert(number):
    return 1 / number


def problems_of(graph, **more):
    try:
        flowdet.run(graph, executor="inline", frames=0, **more)
    except flowdet.GraphError as error:
        return " ".join(error.problems)
    return ""


def served():
    graph = flowdet.Graph()
    graph.add("invert", invert, inputs={"number": "feed"}, replicas=2)
    graph.add("saves", Saves, inputs={"value": "invert"})
    with flowdet.Pipeline(graph, inputs=["number"], results=["invert"]) as pipeline:
        seen = [
            pipeline.submit(number=2).result()["invert"],
            isinstance(pipeline.submit(number=0).exception(), flowdet.BadFrame),
            asyncio.run(pipeline.call(number=4))["invert"],
            [result["invert"] for result in pipeline.map([5, {"number": 10}])],
        ]
    try:
        pipeline.submit(number=1)
    except flowdet.RunError:
        return [*seen, pipeline.report["frames"]]


def in_step():
    graph = flowdet.Graph()
    graph.add("invert", invert, inputs={"number": "feed"}, on_error="skip")
    return [result.error is None for result in flowdet.stream(graph, [1, 0, 2], failed=True, executor="inline")]


def loud_graph(label):
    graph = flowdet.Graph(extends="single")
    inputs = {"records": "detpost.records", "geometry": "pre.geometry"}
    graph.add("loud", LoudNms, inputs=inputs, options={"model": PARAMS["model"], "max_boxes": 3})
    graph.add("wanted", Wanted, inputs={"detections": "loud"}, options={"label": label})
    return graph


def subclassed():
    graph = loud_graph("CAT")
    with flowdet.Pipeline(graph, ["image"], ["loud", "wanted"], params=PARAMS, executor="inline") as pipeline:
        result = pipeline.submit(image=PICTURE).result()
    found = result["loud"]
    return [found["box"].tolist(), list(found["label"]), result["wanted"], pipeline.report["nodes"]["loud"]["counts"]]


def refused():
    graph = flowdet.Graph()
    graph.add("bytes", Bytes)
    graph.add("same", Same, inputs={"value": "bytes"})
    graph.add("picky", Picky, inputs={"value": "same"})
    return [
        "given ['value'], known True" in problems_of(graph),
        "read has only ['CAT', 'DOG']" in problems_of(loud_graph("cat"), params=PARAMS),
    ]


print(json.dumps({step.__name__: step() for step in (served, in_step, subclassed, refused)}))
