"""`flowdet model prepare`: a model adapted for the board, with its facts stored and its outputs verified."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.families.yolov5_raw import YoloV5Raw
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model
from flowdet.model.recognition.recognise import recognise
from flowdet.model.recognition.trial import run_once
from flowdet.workshop.comparing.agreement import Similarity

_SCORES_COMPARED = 100


@dataclass(frozen=True)
class Prepared:
    model: Model
    steps: list[str]  # what was done and what could not be, as sentences
    similarity: Similarity  # of its outputs to the original's


def prepare(detector: Detector, *, dynamic: bool = True, packed: bool = True) -> Prepared:
    facts, original, steps = detector.facts, detector.load(), []
    size = facts.input_size()
    model = surgery.with_opset(proto.copied(original), 10, facts.name)
    surgery.widen(model)
    surgery.widen(original)
    surgery.set_outputs(model, facts.decoder.heads)
    proto.tidy(model)
    store_facts(model, facts)
    if facts.precision == "float16":
        steps.append("Widened float16 to float32.")
    if facts.has_tail:
        steps.append(f"Cut the Detect tail, leaving {len(facts.decoder.heads)} raw heads.")
    elif len(facts.decoder.heads) == 1:
        steps.append("Kept the decoding tail: only YOLOv5's kind is cut off.")

    if dynamic and facts.fixed:
        freed = _of_any_size(model, facts, size)
        model = freed or model
        steps.append(
            "Made height and width dynamic."
            if freed
            else "Kept the fixed size, as the model holds constants for it. Export it as dynamic to free it."
        )
    if packed and not facts.packed:
        surgery.take_packed_input(model, facts)
        proto.tidy(model)
        steps.append("Made the input imgmake's packed int8.")
    after = recognise(model, facts.name, facts.family)
    declare_outputs(model, after, size)
    steps.append("Stored the family, size, stride, channels, and the names and anchors that are known.")
    return Prepared(model, steps, verified(original, facts, model, after, size))


def store_facts(model: Model, facts: Facts) -> None:
    known = {
        "flowdet_format": 1,
        "flowdet_family": facts.family,
        "stride": facts.stride,
        "channels": list(facts.channels) if len(facts.channels) > 1 else facts.channels[0],
        "imgsz": facts.size and list(facts.size),
        "names": facts.names and list(facts.names),
        "flowdet_uint8": facts.uint8,
        **facts.decoder.metadata(),
    }
    proto.set_metadata(model, **{key: value for key, value in known.items() if value})


def _of_any_size(model: Model, facts: Facts, size: tuple[int, int]) -> Model | None:
    """The model with free height and width, if it then gives the right number of cells at another size."""
    if facts.one_by_one or facts.feed.pad == "stretch":  # their outputs would not show a size left behind
        return None
    model = proto.copied(model)
    _resize_by_ratio(model, facts, size)
    for port in model.graph.input:
        sides = port.type.tensor_type.shape.dim[1 if facts.channels_last else 2 :]
        for dimension, name in zip(sides, ("height", "width"), strict=False):
            dimension.dim_param = name
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    try:
        own, doubled = (run_once(model, facts, facts.feed, (n * size[0], n * size[1])) for n in (1, 2))
    except FlowdetError:
        return None
    growth = 4 if facts.decoder.needs_nms else 1
    grown = all(doubled[name].size == growth * own[name].size for name in own)
    return model if grown and not all(np.array_equal(doubled[name], own[name]) for name in own) else None


def _resize_by_ratio(model: Model, facts: Facts, size: tuple[int, int]) -> None:
    """Some exporters write an upsampling's target size, where others write its factor."""
    stored = proto.constants(model)
    resizes = [
        op for op in model.graph.node if op.op_type == "Resize" and op.input[3:] and op.input[3] in stored
    ]
    if not resizes:
        return
    opened = proto.copied(model)
    surgery.set_outputs(opened, list({op.input[0]: None for op in resizes}))
    before = run_once(opened, facts, facts.feed, size)
    for op in resizes:
        target = proto.array(stored[op.input[3]])
        factors = target / before[op.input[0]].shape[-len(target) :]
        model.graph.initializer.append(proto.tensor(f"{op.output[0]}/factors", factors.astype(np.float32)))
        proto.replace(op.input, [*op.input[:2], f"{op.output[0]}/factors"])
    proto.tidy(model)


def declare_outputs(model: Model, facts: Facts, size: tuple[int, int]) -> None:
    """Strict readers want a shape on every output; a dimension that differs between two runs is free."""
    sizes = [size] if facts.fixed else [size, (size[0] + facts.stride, size[1] + facts.stride)]
    runs = [run_once(model, facts, facts.feed, one) for one in sizes]
    ports = []
    for name, output in runs[0].items():
        sides = enumerate(zip(output.shape, runs[-1][name].shape, strict=True))
        shape = [one if one == other else f"{name}_{axis}" for axis, (one, other) in sides]
        if not facts.unbatched:
            shape[0] = facts.batch or "batch"
        if facts.one_by_one:
            shape[0 if facts.unbatched else 1] = f"{name}_rows"
        ports.append(proto.port(name, output.dtype, shape))
    proto.replace(model.graph.output, ports)


def as_exported(heads: Sequence[NDArray[Any]], facts: Facts) -> list[NDArray[Any]]:
    """One picture's heads, decoded if the file's own output is."""
    if facts.has_tail and isinstance(facts.decoder, YoloV5Raw):
        return [facts.decoder.as_table(heads)]
    return list(heads)


def comparable(heads: Sequence[NDArray[Any]], facts: Facts) -> Sequence[NDArray[Any]]:
    """Of a list of the best boxes only the scores: rounding reorders rows of nearly equal score."""
    if facts.decoder.needs_nms:
        return heads
    scores = facts.decoder.decode(facts.decoder.select(heads, 0), (1, 1)).score.ravel()
    return [np.sort(np.pad(scores, (_SCORES_COMPARED, 0)))[-_SCORES_COMPARED:]]


def exported_heads(outputs: Mapping[str, NDArray[Any]], facts: Facts) -> list[NDArray[Any]]:
    """Of all that the file gives, the first picture's table or maps."""
    return facts.first_picture([outputs[name] for name in facts.exported.heads])


def verified(original: Model, before: Facts, model: Model, after: Facts, size: tuple[int, int]) -> Similarity:
    expected = exported_heads(run_once(original, before, before.feed, size), before)
    heads = as_exported(exported_heads(run_once(model, after, after.feed, size), after), before)
    similarity, step = Similarity(), max(before.decoder.scales, default=0)
    for ours, theirs in zip(comparable(heads, before), comparable(expected, before), strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=0.01 + 2 * step):
            raise FlowdetError(
                f"the prepared {before.name} does not give the original's outputs, so nothing was written. "
                "The original can still be run as it is."
            )
        similarity.add(ours, theirs)
    return similarity
