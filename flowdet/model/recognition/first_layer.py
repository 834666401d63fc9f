"""What a network's first layer shows of the pictures that it was trained on.

Batch normalisation centres each channel on the training pictures, and an export keeps that in the layer's
weights and bias. So the grey that leaves the channels nearest to 0 is about the mean of those pictures. This
is rough, and serves only to choose among families that give the same outputs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.facts import PictureInputs
from flowdet.model.families import InputFormat
from flowdet.model.families.base import FirstLayer, PixelValues, Size
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model, Op
from flowdet.model.recognition.trial import run_once

_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_LINEAR = ("BatchNormalization", "Add", "Mul", "Cast", "DequantizeLinear")
_SCALING = ("Add", "Sub", "Mul", "Div")
_RESNET_KERNEL, _SWIN_STRIDE, _SMALLEST_PATCH = 7, 4, 8
_FEEBLE = 0.05  # an input of 1 moves the channels by less than this share of their bias: it wants up to 255
_CENTRED_BELOW, _POSITIVE_ABOVE = 0.03, 0.06  # of the mean grey. Trained YOLOs show 0.1 to 0.45


def first_layer(model: Model, form: PictureInputs, size: Size) -> FirstLayer:
    if form.uint8 or form.packed:  # whatever it wants, it makes that of the pixels itself
        return FirstLayer(values="0 to 1", after_scaling=True)
    convolutions = [op for op in model.graph.node if op.op_type in _CONVOLUTIONS]
    if not convolutions:
        return FirstLayer()
    direct = _reading_unscaled(model, form)
    stride = max((_setting(conv, "strides") for conv in direct), default=0)
    # ResNets and transformers come pretrained on ImageNet's centred values.
    if stride >= _SWIN_STRIDE or any(_setting(conv, "kernel_shape") == _RESNET_KERNEL for conv in direct):
        return FirstLayer(values="centred", patches=stride >= _SMALLEST_PATCH)
    try:
        at_0, at_1 = _responses(model, form, size, (direct or convolutions)[0])
    except (FlowdetError, IndexError):  # it is no layer over the picture
        return FirstLayer(after_scaling=not direct)
    return FirstLayer(values=_values(at_0, at_1 - at_0), after_scaling=not direct)


def _reading_unscaled(model: Model, form: PictureInputs) -> list[Op]:
    """The convolutions that get the input's values as they are."""
    unscaled, found = set(form.inputs), []
    for op in model.graph.node:
        if unscaled.intersection(op.input):
            if op.op_type in _CONVOLUTIONS:
                found.append(op)
            elif op.op_type not in (*_SCALING, "Shape"):
                unscaled.update(op.output)
    return found


def _setting(conv: Op, name: str) -> int:
    """Along the first axis, or 0 if it is not stated."""
    found = proto.attribute(conv, name)
    return found.ints[0] if found and found.ints else 0


def _responses(model: Model, form: PictureInputs, size: Size, conv: Op) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each channel before its activation, where the input is 0 and where it is 1."""
    name, read_by = conv.output[0], proto.readers(model)
    while len(readers := read_by.get(name, [])) == 1 and readers[0].op_type in _LINEAR:
        name = readers[0].output[0]
    layer = proto.copied(model)
    surgery.set_outputs(layer, [name])
    proto.tidy(layer)
    pictures = [np.zeros((*size, channels), np.uint8) for channels in form.channels]
    for picture in pictures:
        picture[:, size[1] // 2 :] = 255
    maps = run_once(layer, form, InputFormat(), size, pictures)[name][0].astype(np.float64)
    row, width = maps[:, maps.shape[1] // 2], maps.shape[2]
    return row[:, width // 4], row[:, 3 * width // 4]


def _values(bias: NDArray[Any], slope: NDArray[Any]) -> PixelValues | None:
    if not (slope.any() and bias.any()):
        return None
    if np.linalg.norm(slope) < _FEEBLE * np.linalg.norm(bias):
        return "0 to 255"
    grey = -(slope @ bias) / (slope @ slope)
    return "centred" if grey < _CENTRED_BELOW else "0 to 1" if grey > _POSITIVE_ABOVE else None
