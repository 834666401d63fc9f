"""Working out a detector's facts from its ports, its metadata and one run on a test picture."""

import ast
import contextlib
import dataclasses
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends import OnnxRuntime, explained
from flowdet.model.facts import DEFAULT_SIZE, Facts
from flowdet.model.families.layouts import Evidence, layout_of
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model
from flowdet.vision.decode import map_rows, sigmoid
from flowdet.vision.heads import Family
from flowdet.vision.packing import pack
from flowdet.vision.records import select

# Quick to run, not square so that the axes can be told apart, and whole cells at a stride of 64.
_SMALL = (128, 192)


def recognise(model: Model, name: str, family: Family | None = None) -> Facts:
    stated = {key: _literal(value) for key, value in proto.metadata(model).items()}
    if stated.get("task", "detect") != "detect":
        raise FlowdetError(f'{name} is a "{stated["task"]}" model. Give a detector, or use the `onnx` node.')
    if not family and stated.get("flowdet_family") in typing.get_args(Family):
        family = stated["flowdet_family"]
    facts = _from_inputs(model, name, stated)
    arguments = stated.get("args")  # Ultralytics' own, of which nms=True puts NMS in the model
    end_to_end = stated.get("end2end") is True or (
        isinstance(arguments, dict) and arguments.get("nms") is True
    )
    model = proto.copied(model)
    surgery.widen(model)

    def observe(size: tuple[int, int]) -> Facts:
        outputs, classes = run_once(model, facts, size), len(facts.names) if facts.names else None
        layout = layout_of(Evidence(name, size, outputs, family, end_to_end, classes))
        stride = max(facts.stride, *layout.strides)
        seen = dataclasses.replace(facts, exported_as=layout.family, stride=stride, **vars(layout))
        if seen.is_maps:
            return _with_stated_anchors(seen, stated, surgery.head_scales(model, seen))
        return _without_tail(model, seen, size) if seen.family == "yolov5" else seen

    if not facts.fixed:
        with contextlib.suppress(FlowdetError):
            return observe(_SMALL)
    # Some exports declare a free size, yet hold constants for the one that they were traced at.
    size = facts.size or (DEFAULT_SIZE, DEFAULT_SIZE)
    return dataclasses.replace(observe(size), fixed=True, size=size)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _numbers(value: Any) -> list[float]:
    """Of a number or of nested lists. Metadata is free text, so anything else counts as not stated."""
    try:
        numbers = np.asarray(value, float).ravel()
    except (TypeError, ValueError):
        return []
    return [float(number) for number in numbers] if np.all(np.isfinite(numbers) & (numbers > 0)) else []


def _from_inputs(model: Model, name: str, stated: dict[str, Any]) -> Facts:
    ports = list(model.graph.input)
    shapes = [proto.shape_of(port) for port in ports]
    packed = all(proto.dtype_of(p) == np.int8 and len(s) == 5 for p, s in zip(ports, shapes, strict=True))
    plain = all(proto.dtype_of(p).kind == "f" and len(s) == 4 for p, s in zip(ports, shapes, strict=True))
    said = [int(count) for count in _numbers(stated.get("channels"))] or [3]
    said = said if len(said) == len(ports) else said[:1] * len(ports)
    channels = [(plain and shape[1]) or count for shape, count in zip(shapes, said, strict=True)]
    allowed = {1: {1, 3, 4, 6}, 2: {1, 3}}.get(len(ports), set())
    if not (ports and (packed or plain) and set(channels) <= allowed) or len({s[2:4] for s in shapes}) > 1:
        takes = ", ".join(f"{proto.dtype_of(p)} {list(s)}" for p, s in zip(ports, shapes, strict=True))
        raise FlowdetError(
            f"{name} takes {takes.replace('None', '?') or 'no input'}, but a detector here takes float NCHW "
            "pictures: one of 1, 3, 4 or 6 channels, or two of one size. Others need the `onnx` node."
        )
    height, width = shapes[0][2:4]
    sides = [side for side in (height, width) if side] or [int(n) for n in _numbers(stated.get("imgsz"))]
    names = stated.get("names")
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=lambda key: (len(str(key)), str(key)))]
    return Facts(
        name=name,
        precision=_precision(model),
        inputs=tuple(port.name for port in ports),
        channels=tuple(channels),
        packed=packed,
        batch=shapes[0][0],
        fixed=bool(height or width),
        size=(sides[0], sides[-1]) if sides else None,
        stride=int(max(_numbers(stated.get("stride")), default=1)),
        names=tuple(map(str, names)) if isinstance(names, list | tuple) and names else None,
        exported_as="yolov5",  # these four are settled by the outputs
        family="yolov5",
        heads=(),
        depth=0,
    )


def _precision(model: Model) -> str:
    stored, made_by = proto.constants(model), proto.producers(model)
    kinds = set()
    for op in model.graph.node:
        if op.op_type in ("QLinearConv", "ConvInteger"):
            kinds.add("int8")
        elif op.op_type == "Conv" and len(op.input) > 1:
            source = made_by[op.input[1]].input[:1] if op.input[1] in made_by else op.input[1:2]
            if source and source[0] in stored:
                kinds.add(proto.array(stored[source[0]]).dtype.name.removeprefix("u"))
    if {"int8", "int16"} <= kinds:
        return "mixed"
    return next((kind for kind in ("int8", "int16", "float16") if kind in kinds), "float32")


def trial_pictures(facts: Facts, size: tuple[int, int]) -> list[NDArray[Any]]:
    """Coarse seeded noise for each input, as preprocess would give it."""
    random = np.random.default_rng(0)
    blocks = [
        random.integers(0, 256, (size[0] // 8 + 1, size[1] // 8 + 1, c), np.uint8) for c in facts.channels
    ]
    return [block.repeat(8, 0).repeat(8, 1)[: size[0], : size[1]].copy() for block in blocks]


def feed(facts: Facts, pictures: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Preprocessed pictures as the file itself takes them, once any float16 in it is widened."""
    if facts.packed:
        tensors = [pack(picture[..., :c]) for picture, c in zip(pictures, facts.channels, strict=True)]
    else:
        planes = [picture.transpose(2, 0, 1)[:c] for picture, c in zip(pictures, facts.channels, strict=True)]
        tensors = [plane.astype(np.float32) / np.float32(1 if facts.is_yolox else 255) for plane in planes]
    return [np.ascontiguousarray(tensor[None].repeat(facts.batch or 1, 0)) for tensor in tensors]


def run_once(model: Model, facts: Facts, size: tuple[int, int]) -> dict[str, NDArray[Any]]:
    """Every output for the trial pictures."""
    with explained(facts.name):
        runtime = OnnxRuntime(model.SerializeToString(), optimise=False)
        outputs = runtime.run(feed(facts, trial_pictures(facts, size)))
    return {port.name: np.asarray(output) for port, output in zip(model.graph.output, outputs, strict=True)}


def _with_stated_anchors(facts: Facts, stated: dict[str, Any], scales: tuple[float, ...]) -> Facts:
    numbers, heads = _numbers(stated.get("anchors")), len(facts.heads)
    count, anchors = facts.anchors_per_cell, None
    if numbers and len(numbers) % (2 * heads) == 0 and facts.depth % (len(numbers) // (2 * heads)) == 0:
        anchors = tuple(map(tuple, np.reshape(numbers, (heads, -1)).tolist()))
        count = len(anchors[0]) // 2
    elif not count and facts.names and facts.depth % (5 + len(facts.names)) == 0:
        count = facts.depth // (5 + len(facts.names))
    return dataclasses.replace(facts, anchors=anchors, anchors_per_cell=count, scales=scales)


def _without_tail(model: Model, facts: Facts, size: tuple[int, int]) -> Facts:
    """A decoded YOLOv5 read at its last convolutions, if our decoding of those gives the model's own table.

    The anchors are solved from the two, as exporters store them in too many ways to look for.
    """
    convolutions = surgery.last_convolutions(model, facts.heads)
    if not convolutions or facts.precision not in ("float32", "float16"):
        return facts
    opened = proto.copied(model)
    surgery.set_outputs(opened, [*facts.heads, *convolutions])
    try:
        outputs = run_once(opened, facts, size)
        table = outputs.pop(facts.heads[0])[0]
        layout = layout_of(Evidence(facts.name, size, outputs, "yolov5-raw"))
    except FlowdetError:
        return facts
    maps = [outputs[name][0] for name in layout.heads]
    if layout.axes != "nchw" or layout.depth % facts.depth or sum(m.size for m in maps) != table.size:
        return facts

    count, anchors, start = layout.depth // facts.depth, [], 0
    for head in maps:
        logits = head.reshape(count, facts.depth, -1)[:, 2:4].transpose(0, 2, 1).astype(np.float64)
        sizes = table[start : start + logits.size // 2, 2:4].reshape(logits.shape)
        solved = sizes.sum(axis=1) / np.maximum(((2 * sigmoid(logits)) ** 2).sum(axis=1), 1e-30)
        anchors.append(tuple(float(f"{side:.5g}") for side in solved.ravel()))
        start += logits.size // 2
    raw = dataclasses.replace(facts, **vars(layout))
    raw = dataclasses.replace(raw, anchors_per_cell=count, anchors=tuple(anchors))
    form = raw.head_format()
    ours = map_rows(select(maps, form, 0), form)
    return raw if ours.shape == table.shape and np.allclose(ours, table, rtol=1e-4, atol=1e-3) else facts
