"""Lets an int8 model's first convolution read packed pixels as they lie, several at a time.

onnxruntime has no quick integer kernel for three channels: as exported, dod-n's two first layers take a third
of its time. Two neighbouring pixels of four lanes are one pixel of eight channels, with no copy, and a
stride-2 convolution over pixels is a stride-1 convolution over such pairs; likewise for a stride of 4. The
sums are the same integers.
"""

import numpy as np

from flowdet.model import proto
from flowdet.model.packing import LANES
from flowdet.model.proto import Model, Op


def fold_stem(model: Model, picture: str, picture_width: int | None) -> int:
    """Rewrites the layer that reads `picture` for [N,4k,H,W/k], and gives k, or 0 for an unusual layer."""
    conv = _first_convolution(model, picture)
    if conv is None:
        return 0
    stored, settings = proto.constants(model), {one.name: one for one in conv.attribute}
    source = proto.producers(model).get(conv.input[1])
    if not source or source.op_type != "DequantizeLinear" or not set(source.input) <= stored.keys():
        return 0
    weights, _, *zero = (proto.array(stored[name]) for name in source.input)
    strides, pads = (list(settings[name].ints) if name in settings else [] for name in ("strides", "pads"))
    dilated = "dilations" in settings and max(settings["dilations"].ints) > 1
    grouped = "group" in settings and settings["group"].i > 1
    if weights.dtype != np.int8 or np.any(zero) or dilated or grouped or len(strides) != 2 or len(pads) != 4:
        return 0
    step, (count, channels, height, width) = int(strides[1]), weights.shape
    divides_the_width = 0 < width - pads[1] - pads[3] <= step and not (picture_width or 0) % step
    if step not in (2, 4) or not divides_the_width:
        return 0

    left = -pads[1] % step  # so that the kernel starts and ends on a group of pixels
    padded = np.pad(weights, [(0, 0), (0, LANES - channels), (0, 0), (left, -(left + width) % step)])
    groups = padded.shape[3] // step
    folded = padded.reshape(count, LANES, height, groups, step).transpose(0, 4, 1, 2, 3)
    pads[1] = (pads[1] + left) // step
    pads[3] = groups - 1 - pads[1]
    if pads[3] < 0:
        return 0
    conv.input[1] = proto.add_op(
        model,
        "DequantizeLinear",
        [folded.reshape(count, step * LANES, height, groups), *source.input[1:]],
        f"{picture}/folded weights",
    )
    model.graph.node[-1].attribute.extend(source.attribute)
    for name, value in (("strides", [strides[0], 1]), ("pads", pads), ("kernel_shape", [height, groups])):
        if name in settings:
            proto.replace(settings[name].ints, value)
    return step


def skip_requantising(model: Model, picture: str, pixels: str, scale: np.float32) -> None:
    """Gives the first layer the uint8 `pixels`, if rounding `picture` would only arrive at them again."""
    (rounding,), stored = proto.readers(model)[picture], proto.constants(model)
    steps = [proto.array(stored[name]) for name in rounding.input[1:] if name in stored]
    if [(one.dtype.name, one.item()) for one in steps] == [("float32", scale), ("uint8", 0)]:
        proto.rename_reads(model, {rounding.output[0]: pixels})


def _first_convolution(model: Model, picture: str) -> Op | None:
    read_by, stored, name = proto.readers(model), proto.constants(model), picture
    for kind in ("QuantizeLinear", "DequantizeLinear", "Conv"):
        if [op.op_type for op in read_by.get(name, [])] != [kind]:
            return None
        op = read_by[name][0]
        if kind != "Conv" and (op.input[1] not in stored or proto.array(stored[op.input[1]]).size > 1):
            return None
        name = op.output[0]
    return op
