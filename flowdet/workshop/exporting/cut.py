"""The model for an NPU's compiler: float, one picture of a fixed size, raw heads. Icraft's is at opset 11."""

import dataclasses

import onnx

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.families.yolov5_raw import YoloV5Raw
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model
from flowdet.model.recognition.trial import run_once
from flowdet.workshop.comparing.agreement import Similarity
from flowdet.workshop.exporting import preparation
from flowdet.workshop.exporting.opset import lower

OPSET = 11


def detpost_decoder(facts: Facts) -> YoloV5Raw:
    """Refuses a model that ImageMake cannot feed or whose heads DetPost cannot read."""
    decoder = facts.with_anchors()
    if type(decoder) is not YoloV5Raw or decoder.axes != "nchw":
        raise FlowdetError(
            f"{facts.name} is read as {facts.family}, but the board's DetPost is set up only for NCHW heads "
            "of logits with anchors. Give a DOD, or a YOLOv5 or v7."
        )
    if facts.precision not in ("float32", "float16"):
        raise FlowdetError(
            f"{facts.name} is {facts.precision}, but Icraft quantises for itself. Give the float model, and "
            "for mixed precision also --layers."
        )
    if facts.packed or facts.channels_last or facts.uint8 or set(facts.channels) != {3}:
        raise FlowdetError(
            f"{facts.name} does not take float NCHW pictures of three channels, which this export needs. If "
            "`flowdet model prepare` wrote it, give the original."
        )
    return decoder


def cut(detector: Detector) -> tuple[Model, Similarity]:
    """With its outputs' similarity to the original's."""
    before, original = detector.facts, detector.load()
    decoder = detpost_decoder(before)
    surgery.widen(original)
    model = proto.copied(original)
    surgery.set_outputs(model, decoder.heads)
    model, facts = with_fixed_size(model, dataclasses.replace(before, decoder=decoder))
    lower(model, OPSET, facts.name)
    return finished(model, facts), preparation.verified(original, before, model, facts, facts.input_size())


def with_fixed_size(model: Model, facts: Facts) -> tuple[Model, Facts]:
    """A float model whose outputs are the heads of `facts`, for one picture of its own size."""
    height, width = facts.input_size()
    size = height + -height % facts.stride, width + -width % facts.stride
    facts = dataclasses.replace(
        facts, exported=facts.decoder, exported_as=facts.family, size=size, fixed=True, batch=1
    )
    model = surgery.with_opset(model, OPSET, facts.name)
    ports = [proto.port(port.name, "float32", (1, 3, *size)) for port in model.graph.input]
    proto.replace(model.graph.input, ports)
    proto.tidy(model)
    _fold_constants(model, facts, size)
    return model, facts


def finished(model: Model, facts: Facts) -> Model:
    """With its facts stored, and a shape on each output."""
    preparation.store_facts(model, facts)
    preparation.declare_outputs(model, facts, facts.input_size())
    onnx.checker.check_model(model)
    return model


def _fold_constants(model: Model, facts: Facts, size: tuple[int, int]) -> None:
    """Exporters leave arithmetic on shapes and weights, which an NPU's compiler need not know."""
    varying = {port.name for port in model.graph.input}
    for op in model.graph.node:
        if op.op_type != "Shape" and varying.intersection(op.input):
            varying.update(op.output)
    computed = proto.producers(model).keys() - varying
    wanted = {name for op in model.graph.node if op.output[0] in varying for name in op.input} & computed
    if not wanted:
        return
    opened = proto.copied(model)
    proto.replace(opened.graph.output, [proto.Port(name=name) for name in sorted(wanted)])
    values = run_once(opened, facts, facts.feed, size)
    model.graph.initializer.extend(proto.tensor(name, value) for name, value in values.items())
    proto.replace(model.graph.node, [op for op in model.graph.node if op.output[0] in varying])
