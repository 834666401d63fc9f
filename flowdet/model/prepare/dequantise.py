"""Turns a quantised model back into a float one, for a compiler that quantises for itself.

The weights keep the rounding that they have had. The rounding of everything else is taken out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.prepare.symmetric import INTEGER_OPS
from flowdet.model.proto import Model, Op

_ROUNDING_OPS = (*INTEGER_OPS, "QuantizeLinear")


def dequantise(model: Model, name: str) -> None:
    stored = {key: proto.array(value) for key, value in proto.constants(model).items()}
    made_by, read_by = proto.producers(model), proto.readers(model)
    for op in list(model.graph.node):
        if op.op_type == "DequantizeLinear":
            _undo_rounding(model, op, stored, made_by)
        elif op.op_type == "ConvInteger":
            _to_float_convolution(model, op, stored, made_by, read_by)
    _drop_identities(model)
    proto.tidy(model)
    if left := sorted({op.op_type for op in model.graph.node if op.op_type.startswith(_ROUNDING_OPS)}):
        raise FlowdetError(f"{name} has integer operators ({', '.join(left)}). Give the float model.")


def _undo_rounding(model: Model, op: Op, stored: dict[str, NDArray[Any]], made_by: dict[str, Op]) -> None:
    source, scale = op.input[:2]
    if source in stored and scale in stored:
        axis = proto.attribute(op, "axis")
        values = _real(
            stored[source], stored[scale], stored.get("".join(op.input[2:])), axis.i if axis else 1
        )
        source = _add_constant(model, f"{op.output[0]}/float", values)
    elif source in made_by and made_by[source].op_type == "QuantizeLinear":
        rounding = made_by[source]
        source = rounding.input[0]
        zero = stored.get("".join(rounding.input[2:]), np.uint8(0))
        # A quantiser leaves a ReLU out where the rounding does its work, by having no steps below 0.
        is_convolved = source in made_by and made_by[source].op_type in ("Conv", "Add")
        if is_convolved and np.all(zero == np.iinfo(zero.dtype).min):
            source = proto.add_op(model, "Relu", [source], f"{op.output[0]}/relu")
    else:
        return
    _make(op, "Identity", [source])


def _to_float_convolution(
    model: Model,
    conv: Op,
    stored: dict[str, NDArray[Any]],
    made_by: dict[str, Op],
    read_by: dict[str, list[Op]],
) -> None:
    """Dynamic quantisation rounds the input, convolves, casts, applies both scales, and adds the bias."""
    try:
        rounding, weights = made_by[conv.input[0]], stored[conv.input[1]]
        (cast,) = read_by[conv.output[0]]
        (last,) = read_by[cast.output[0]]
        (scales,) = (made_by[name] for name in last.input if name != cast.output[0])
        (scale,) = (stored[name] for name in scales.input if name != rounding.output[1])
    except (KeyError, IndexError, ValueError):
        return
    zero = stored.get("".join(conv.input[3:]))
    inputs = [rounding.input[0], _add_constant(model, f"{conv.output[0]}/w", _real(weights, scale, zero, 0))]
    following = read_by.get(last.output[0], [])
    if [op.op_type for op in following] == ["Add"]:
        reshaping = made_by.get(following[0].input[1])
        if reshaping and reshaping.op_type == "Reshape" and reshaping.input[0] in stored:
            inputs, last = [*inputs, reshaping.input[0]], following[0]
    conv.op_type = "Conv"
    proto.replace(conv.input, inputs)
    _make(last, "Identity", [conv.output[0]])


def _real(steps: NDArray[Any], scale: NDArray[Any], zero: Any, axis: int) -> NDArray[np.float32]:
    shape = [1] * steps.ndim
    if scale.size > 1:
        shape[axis] = -1
    centred = steps.astype(np.float64) - (0 if zero is None else zero.reshape(shape))
    return np.asarray(centred * scale.reshape(shape), np.float32)


def _add_constant(model: Model, name: str, values: NDArray[Any]) -> str:
    model.graph.initializer.append(proto.tensor(name, values))
    return name


def _make(op: Op, kind: str, inputs: list[str]) -> None:
    op.op_type, op.domain = kind, ""
    proto.replace(op.input, inputs)
    op.ClearField("attribute")


def _drop_identities(model: Model) -> None:
    """But for those that give an output its name."""
    outputs = {port.name for port in model.graph.output}
    same = {op.output[0]: op.input[0] for op in model.graph.node if op.op_type == "Identity"}
    for name in same:
        while same[name] in same:
            same[name] = same[same[name]]
    proto.rename_reads(model, {name: source for name, source in same.items() if name not in outputs})
