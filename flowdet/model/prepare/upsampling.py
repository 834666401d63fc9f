"""Upsamples an int8 model's maps by repeating whole pixels and rows, which leaves every value as it was.

onnxruntime's Resize works out the source of each byte, and so takes as long as two large convolutions.
"""

import numpy as np

from flowdet.model import proto
from flowdet.model.proto import Model, Op, add_op


def double_by_copying(model: Model) -> None:
    made_by, read_by, stored = proto.producers(model), proto.readers(model), proto.constants(model)

    def rounding(op: Op | None, kind: str) -> list[tuple[int, bytes]] | None:
        if not op or op.op_type != kind or len(op.input) < 3 or not set(op.input[1:]) <= stored.keys():
            return None
        values = [proto.array(stored[name]) for name in op.input[1:]]
        return [(one.dtype.num, one.tobytes()) for one in values] if values[0].size == 1 else None

    for op in [op for op in model.graph.node if _is_nearest_doubling(op, model)]:
        before, (after, *others) = made_by.get(op.input[0]), read_by.get(op.output[0]) or [op]
        steps = rounding(before, "DequantizeLinear")
        if not before or others or not steps or steps != rounding(after, "QuantizeLinear"):
            continue
        name = op.output[0]
        pixels = add_op(model, "Transpose", [before.input[0]], f"{name}/nhwc", perm=[0, 2, 3, 1])
        wide = add_op(model, "Concat", [pixels, pixels], f"{name}/wide", axis=3)
        both = add_op(model, "Concat", [wide, wide], f"{name}/rows", axis=2)
        shape = add_op(model, "Shape", [pixels], f"{name}/shape")
        shape = add_op(model, "Mul", [shape, np.array([1, 2, 2, 1], np.int64)], f"{name}/doubled shape")
        doubled = add_op(model, "Reshape", [both, shape], f"{name}/doubled")
        planes = add_op(model, "Transpose", [doubled], f"{name}/nchw", perm=[0, 3, 1, 2])
        proto.rename_reads(model, {after.output[0]: planes})


def _is_nearest_doubling(op: Op, model: Model) -> bool:
    if op.op_type != "Resize" or len(op.input) != 3:
        return False
    factors, settings = proto.constants(model).get(op.input[2]), {one.name: one.s for one in op.attribute}
    how = (settings.get(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode"))
    is_pytorchs = tuple(how) == (b"nearest", b"asymmetric", b"floor") and "axes" not in settings
    return is_pytorchs and factors is not None and proto.array(factors).tolist() == [1, 1, 2, 2]
