"""Rewrites a model for TensorRT, whose only quantisation is int8 with a zero point of 0.

Any other integer tensor becomes a float one that holds the same whole numbers. The results stay those of the
quantised model, but those layers gain nothing in speed from it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.proto import Model, Op, add_op

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
INTEGER_OPS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantize")


def make_symmetric(model: Model, name: str) -> None:
    """`model` takes packed tensors, gives floats, and is of opset 11 or later."""
    if unfit := {op.op_type for op in model.graph.node if op.op_type.startswith(INTEGER_OPS)}:
        raise FlowdetError(
            f"{name} has integer operators ({', '.join(sorted(unfit))}), which TensorRT does not take. "
            "Give the float model."
        )
    stored = {key: proto.array(value) for key, value in proto.constants(model).items()}
    ops = list(model.graph.node)
    is_symmetric = all(_is_symmetric(op, stored) for op in ops if op.op_type == _Q)

    # An int8 input must go straight into a DequantizeLinear.
    steps = {port.name: f"{port.name}/steps" for port in model.graph.input}
    proto.rename_reads(model, steps)
    for port, output in steps.items():
        add_op(model, _DQ, [port, np.float32(1), np.int8(0)], output)

    in_float = set(steps.values())  # were integers, and now hold their values as floats
    for op in ops:
        source = "".join(op.input[:1])
        if op.op_type not in (_Q, _DQ):
            if in_float.intersection(op.input) and op.op_type not in ("Shape", "Cast"):
                in_float.update(op.output)
        elif source in in_float or not (is_symmetric and _is_symmetric(op, stored)):
            output = op.output[0]
            op.output[0] = f"{output}/replaced"
            scale, zero = _scale_and_zero(op, stored, name)
            if source in stored:
                stored[output] = _on_constant(op.op_type, stored[source], scale, zero)
                model.graph.initializer.append(proto.tensor(output, stored[output]))
                continue
            if op.op_type == _Q:
                _add_rounding(model, source, scale, zero, output)
                in_float.add(output)
            else:
                centred = add_op(model, "Sub", [source, zero.astype(scale.dtype)], f"{output}/centred")
                add_op(model, "Mul", [centred, scale], f"{output}/real")
            model.graph.node[-1].output[0] = output
    proto.tidy(model)


def _is_symmetric(op: Op, stored: dict[str, NDArray[Any]]) -> bool:
    zero = stored.get("".join(op.input[2:]))
    return zero is not None and zero.dtype == np.int8 and not zero.any()


def _scale_and_zero(op: Op, stored: dict[str, NDArray[Any]], name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Shaped to broadcast over the operator's input."""
    source, *given = filter(None, op.input)
    if not stored.keys() >= set(given) or (stored[given[0]].size > 1 and source not in stored):
        raise FlowdetError(f'{name} has no one fixed scale for "{source}". Give TensorRT the float model.')
    scale = stored[given[0]]
    zero = stored[given[1]] if given[1:] else np.zeros(scale.shape, np.uint8)
    shape: list[int] = []
    if scale.size > 1:
        shape, axis = [1] * stored[source].ndim, proto.attribute(op, "axis")
        shape[axis.i if axis else 1] = -1
    return scale.reshape(shape), zero.reshape(shape)


def _on_constant(kind: str, values: NDArray[Any], scale: NDArray[Any], zero: NDArray[Any]) -> NDArray[Any]:
    if kind == _DQ:
        return np.asarray((values.astype(np.int64) - zero).astype(scale.dtype) * scale)
    limits = np.iinfo(zero.dtype)
    return np.asarray((np.rint(values / scale) + zero).clip(limits.min, limits.max), zero.dtype)


def _add_rounding(model: Model, source: str, scale: NDArray[Any], zero: NDArray[Any], output: str) -> None:
    limits, number = np.iinfo(zero.dtype), scale.dtype.type
    scaled = add_op(model, "Div", [source, scale], f"{output}/scaled")
    rounded = add_op(model, "Round", [scaled], f"{output}/rounded")
    shifted = add_op(model, "Add", [rounded, number(zero)], f"{output}/shifted")
    add_op(model, "Clip", [shifted, number(limits.min), number(limits.max)], f"{output}/clipped")
