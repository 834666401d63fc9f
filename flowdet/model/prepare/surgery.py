"""Edits that fit a detector to the board's data path: packed int8 in, raw heads out, integers if it can."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends import NCHW, NHWC, PACKED, PACKED_PIXELS
from flowdet.model.facts import Facts
from flowdet.model.packing import LANES
from flowdet.model.prepare.stem import fold_stem, skip_requantising
from flowdet.model.prepare.upsampling import double_by_copying
from flowdet.model.proto import Model, Op, add_op

_HALF, _FLOAT = proto.type_code(np.float16), proto.type_code(np.float32)


def adapt(
    model: Model, facts: Facts, *, keep_half: bool = False, fold: bool = False, layout: str = PACKED
) -> Model:
    """The model as the npu node runs it. `fold` suits it to onnxruntime's integer kernels for the CPU."""
    model = with_opset(model, 10, facts.name)
    if not keep_half:
        widen(model)
    heads = list(facts.decoder.heads)
    takes_pixels = layout in (NHWC, NCHW)
    if (
        facts.decoder.scales and not takes_pixels
    ):  # Integer heads are the board's way. Other NPUs give floats.
        set_integer_outputs(model, heads)
    elif keep_half:
        set_outputs(model, [add_op(model, "Cast", [name], f"{name}/float", to=_FLOAT) for name in heads])
    else:
        set_outputs(model, heads)
    if takes_pixels:
        take_pixels(model, facts, channels_last=layout == NHWC)
    elif not facts.packed:
        take_packed_input(model, facts, fold=fold, unsigned=layout == PACKED_PIXELS)
    if fold:
        double_by_copying(model)
    proto.tidy(model)
    return model


def with_opset(model: Model, least: int, name: str) -> Model:
    if proto.opset(model) >= least:
        return model
    from onnx import version_converter

    try:
        converted = version_converter.convert_version(model, least)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise FlowdetError(f"{name} cannot be raised to opset {least}: {error}. Export it so.") from None
    converted.ir_version = max(converted.ir_version, 10 if least >= 21 else 7)
    proto.tidy(converted)
    return converted


def widen(model: Model) -> None:
    """float16 to float32, throughout."""
    graph = model.graph
    held = [setting.t for op in graph.node for setting in op.attribute if setting.HasField("t")]
    for value in [*graph.initializer, *held]:
        if value.data_type == _HALF:
            value.CopyFrom(proto.tensor(value.name, proto.array(value).astype(np.float32)))
    for port in [*graph.input, *graph.output]:
        if port.type.tensor_type.elem_type == _HALF:
            port.type.tensor_type.elem_type = _FLOAT
    floats = {port.name for port in graph.input if proto.dtype_of(port) == np.float32}
    needless = {}
    for op in graph.node:
        if op.op_type == "Cast" and (to := proto.attribute(op, "to")) and to.i in (_HALF, _FLOAT):
            to.i = _FLOAT
            if op.input[0] in floats:
                needless[op.output[0]] = op.input[0]
    proto.rename_reads(model, needless)


def set_outputs(model: Model, names: Sequence[str]) -> None:
    declared = {port.name: port for port in model.graph.output}
    proto.replace(model.graph.output, [declared.get(name) or proto.port(name, np.float32) for name in names])


def last_convolutions(model: Model, outputs: Iterable[str]) -> list[str]:
    """Where the network ends and its decoding starts. YOLOv8's weighted sum of a softmax is decoding."""
    made_by, found, seen = proto.producers(model), [], set()
    pending = list(outputs)
    while pending:
        name = pending.pop(0)
        if name in seen or name not in made_by:
            continue
        seen.add(name)
        op = made_by[name]
        if op.op_type == "Conv" and not _follows_softmax(op, made_by):
            found.append(name)
        elif op.op_type != "Shape":
            pending.extend(op.input)
    return found


def _follows_softmax(op: Op, made_by: dict[str, Op]) -> bool:
    before = made_by.get(op.input[0])
    while before and before.op_type in ("Transpose", "Reshape"):
        before = made_by.get(before.input[0])
    return before is not None and before.op_type == "Softmax"


def _quantisation(model: Model, op: Op | None) -> tuple[float, Any] | None:
    """The scale and zero point of a Q or DQ operator that has one of each."""
    stored = proto.constants(model)
    if not op or op.op_type not in ("QuantizeLinear", "DequantizeLinear") or len(op.input) < 3:
        return None
    if op.input[1] not in stored or op.input[2] not in stored:
        return None
    scale, zero = (proto.array(stored[name]).ravel() for name in op.input[1:])
    return (float(scale[0]), zero[0]) if len(scale) == 1 else None


def head_scales(model: Model, heads: Sequence[str]) -> tuple[float, ...]:
    """Each head's scale, if all are logits quantised without an offset, as DetPost needs them."""
    made_by, scales = proto.producers(model), []
    for name in heads:
        op = made_by.get(name)
        found = _quantisation(model, op) if op and op.op_type == "DequantizeLinear" else None
        if not found or found[1].itemsize > 2:
            return ()
        scale, zero = found
        if zero != (0 if zero.dtype.kind == "i" else 1 << 8 * zero.itemsize - 1):
            return ()
        scales.append(scale)
    return tuple(scales)


def set_integer_outputs(model: Model, heads: Sequence[str]) -> None:
    made_by, ports = proto.producers(model), []
    for name in heads:
        last = made_by[name]
        zero = proto.array(proto.constants(model)[last.input[2]])
        signed = np.dtype(f"i{zero.itemsize}")
        if zero.dtype == signed:
            ports.append(proto.port(last.input[0], signed))
            continue
        # The convolution stays unsigned, which is what runs fast; the same steps are then counted from 0.
        add_op(model, "QuantizeLinear", [name, last.input[1], signed.type(0)], f"{name}/signed")
        model.graph.node[-1].domain = last.domain
        ports.append(proto.port(f"{name}/signed", signed))
    proto.replace(model.graph.output, ports)


def take_packed_input(model: Model, facts: Facts, *, fold: bool = False, unsigned: bool = False) -> None:
    """Each input becomes imgmake's tensor, which is exactly a quantised picture with zero point -128.

    The 128 is not folded into the first bias: that is wrong at the border, where convolutions pad with 0.
    With `unsigned` the tensor is uint8, and holds the pixels as they are.
    """
    feed, ports = facts.feed, []
    scale, zero = np.float32(feed.white / 255), np.uint8(0) if unsigned else np.int8(-128)
    for port, channels in zip(list(model.graph.input), facts.channels, strict=True):
        name, groups = port.name, -(-channels // LANES)
        picture = f"{name}/unpacked"
        proto.rename_reads(model, {name: picture})
        if groups == 1:
            lanes = _squeeze(model, name, f"{name}/nhwc")
        else:
            parts = [
                add_op(model, "Gather", [name, np.int64(g)], f"{name}/{g}", axis=1) for g in range(groups)
            ]
            lanes = add_op(model, "Concat", parts, f"{name}/nhwc", axis=3)
        batch, *sides = proto.shape_of(port)
        height, width = sides[:2] if facts.channels_last else sides[1:]
        is_plain = not (facts.channels_last or feed.mean or feed.std)
        together = fold_stem(model, picture, width) if fold and is_plain and groups == 1 else 0
        if together:
            grouped = np.array([0, 0, -1, together * LANES], np.int64)
            lanes = add_op(model, "Reshape", [lanes, grouped], f"{name}/grouped")
        pixels = lanes
        if not facts.channels_last:
            pixels = add_op(model, "Transpose", [lanes], f"{name}/nchw", perm=[0, 3, 1, 2])
        if not together:
            start_end_axis = np.array([[0], [channels], [3 if facts.channels_last else 1]], np.int64)
            pixels = add_op(model, "Slice", [pixels, *start_end_axis], f"{name}/planes")
        if together and unsigned:
            skip_requantising(model, picture, pixels, scale)
        real = add_op(model, "DequantizeLinear", [pixels, scale, zero], f"{name}/real")
        _normalise(model, facts, port, real, picture)
        shape = [batch or "batch", groups, height or "height", width or "width", LANES]
        ports.append(proto.port(name, zero.dtype, shape))
    proto.replace(model.graph.input, ports)


def take_pixels(model: Model, facts: Facts, *, channels_last: bool) -> None:
    """Each input becomes uint8 [N,H,W,C] or [N,C,H,W], with as many channels as the deepest has."""
    scale, depth, ports = np.float32(facts.feed.white / 255), max(facts.channels), []
    for port, channels in zip(list(model.graph.input), facts.channels, strict=True):
        name, picture = port.name, f"{port.name}/picture"
        proto.rename_reads(model, {name: picture})
        real = add_op(model, "DequantizeLinear", [name, scale, np.uint8(0)], f"{name}/real")
        if channels_last != facts.channels_last:
            order = [0, 3, 1, 2] if channels_last else [0, 2, 3, 1]
            real = add_op(model, "Transpose", [real], f"{name}/turned", perm=order)
        if channels < depth:
            start_end_axis = np.array([[0], [channels], [3 if facts.channels_last else 1]], np.int64)
            real = add_op(model, "Slice", [real, *start_end_axis], f"{name}/planes")
        _normalise(model, facts, port, real, picture)
        batch, *sides = proto.shape_of(port)
        height, width = sides[:2] if facts.channels_last else sides[1:]
        size: list[int | str] = [height or "height", width or "width"]
        shape = [*size, depth] if channels_last else [depth, *size]
        ports.append(proto.port(name, np.uint8, [batch or "batch", *shape]))
    proto.replace(model.graph.input, ports)


def _normalise(model: Model, facts: Facts, port: proto.Port, real: str, picture: str) -> None:
    """Adds the steps from `real`, which the last operator gives, to the `picture` that the port took."""
    for kind, values in (("Sub", facts.feed.mean), ("Div", facts.feed.std)):
        if values:
            each = np.array(values, np.float32).reshape(-1 if facts.channels_last else (-1, 1, 1))
            real = add_op(model, kind, [real, each], f"{port.name}/{kind}")
    if proto.dtype_of(port) != np.float32:
        add_op(model, "Cast", [real], f"{port.name}/cast", to=port.type.tensor_type.elem_type)
    model.graph.node[-1].output[0] = picture


def with_fixed_inputs(model: bytes, shapes: Sequence[Sequence[int]]) -> bytes:
    fixed = Model.FromString(model)
    ports = zip(fixed.graph.input, shapes, strict=True)
    proto.replace(
        fixed.graph.input, [proto.port(one.name, proto.dtype_of(one), shape) for one, shape in ports]
    )
    return fixed.SerializeToString()


def _squeeze(model: Model, name: str, output: str) -> str:
    if proto.opset(model) < 13:
        return add_op(model, "Squeeze", [name], output, axes=[1])
    return add_op(model, "Squeeze", [name, np.array([1], np.int64)], output)


def blank_other_input(model: Model, kept: int) -> None:
    """Makes a two-camera model take one picture. DOD is trained to bear a black one for the other."""
    seen, blank = model.graph.input[kept].name, model.graph.input[1 - kept].name
    add_op(model, "Mul", [seen, np.float32(0)], blank)
    del model.graph.input[1 - kept]
