"""How a model file takes its pictures, and pictures in that form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.facts import PictureInputs
from flowdet.model.families import InputFormat
from flowdet.model.metadata import positive_numbers
from flowdet.model.packing import pack
from flowdet.model.proto import Model, add_op

_CHANNELS = {1: {1, 3, 4, 6}, 2: {1, 3}}  # by the number of pictures
_TEXT_INPUTS = ("text", "txt", "embed")


def fill_side_inputs(model: Model) -> None:
    """Gives ones to the size and mask inputs that DETRs have, inside the model.

    A mask of ones says that every pixel counts. A size of ones leaves boxes as shares of the picture.
    """
    pictures = [port for port in model.graph.input if len(proto.shape_of(port)) >= 4]
    others = [port for port in model.graph.input if port not in pictures]
    if not others or len(pictures) != 1 or not all(map(_is_side_input, others)):
        return
    measured = add_op(model, "Shape", [pictures[0].name], f"{pictures[0].name}/shape")
    _, height, width = _axes(proto.shape_of(pictures[0]))
    for port in others:
        shape = proto.shape_of(port)
        like = (0, height, width) if len(shape) == 3 else (0,) * (len(shape) - 1)
        sides: list[Any] = [
            np.array([side], np.int64)
            if side
            else add_op(model, "Gather", [measured, np.array([axis], np.int64)], f"{port.name}/side{axis}")
            for side, axis in zip(shape, like, strict=False)
        ]
        sides += [np.array([2], np.int64)] * (len(shape) < 3)
        whole = add_op(model, "Concat", sides, f"{port.name}/sides", axis=0)
        add_op(model, "Expand", [np.ones(1, proto.dtype_of(port)), whole], port.name)
    proto.replace(model.graph.input, pictures)
    proto.tidy(model)


def _is_side_input(port: proto.Port) -> bool:
    shape, kind = proto.shape_of(port), proto.dtype_of(port).kind
    if len(shape) == 3:
        return kind in "ib" or "mask" in port.name
    return kind in "if" and shape[-1:] in ((2,), (None,))


def _axes(shape: Sequence[int | None]) -> tuple[int, int, int]:
    """Where the channels, the height and the width are."""
    channels_last = len(shape) == 4 and shape[3] in _CHANNELS[1] and shape[1] not in _CHANNELS[1]
    return (3, 1, 2) if channels_last else (1, 2, 3)


def picture_inputs(model: Model, name: str, stated: Mapping[str, Any]) -> PictureInputs:
    ports = list(model.graph.input)
    shapes, dtypes = [proto.shape_of(port) for port in ports], {proto.dtype_of(port) for port in ports}
    ranks, uint8 = {len(shape) for shape in shapes}, dtypes == {np.dtype(np.uint8)}
    packed = ranks == {5} and dtypes == {np.dtype(np.int8)}
    plain = ranks == {4} and (uint8 or all(dtype.kind == "f" for dtype in dtypes))
    if packed or plain:
        depth, height, width = _axes(shapes[0])
        said = [int(count) for count in positive_numbers(stated.get("channels"))] or [3]
        said = said if len(said) == len(ports) else said[:1] * len(ports)
        channels = [(plain and shape[depth]) or count for shape, count in zip(shapes, said, strict=True)]
        sizes = {(shape[height], shape[width]) for shape in shapes}
        if set(channels) <= _CHANNELS.get(len(ports), set()) and len(sizes) == 1:
            fixed = [side for side in sizes.pop() if side]
            sides = fixed or [int(side) for side in positive_numbers(stated.get("imgsz"))]
            return PictureInputs(
                name=name,
                inputs=tuple(port.name for port in ports),
                channels=tuple(channels),
                packed=packed,
                channels_last=depth == 3,
                uint8=uint8 or (packed and stated.get("flowdet_uint8") is True),
                batch=shapes[0][0],
                fixed=bool(fixed),
                size=(sides[0], sides[-1]) if sides else None,
            )
    takes = ", ".join(
        f"{proto.dtype_of(port)} {list(shape)}" for port, shape in zip(ports, shapes, strict=True)
    )
    if ranks == {3, 4} and any(word in port.name for port in ports for word in _TEXT_INPUTS):
        raise FlowdetError(
            f"{name} takes its classes as text embeddings. Export it with your classes fixed: by "
            "`set_classes` in Ultralytics, or by `--custom-text` in YOLO-World's export_onnx.py."
        )
    raise FlowdetError(
        f"{name} takes {takes.replace('None', '?') or 'no input'}, but a detector here takes float or uint8 "
        "pictures, NCHW or NHWC: one of 1, 3, 4 or 6 channels, or two of one size. "
        "Others need the `onnx` node."
    )


def trial_pictures(form: PictureInputs, size: tuple[int, int]) -> list[NDArray[Any]]:
    """Coarse seeded noise for each input, as preprocess would give it."""
    random = np.random.default_rng(0)
    blocks = [
        random.integers(0, 256, (size[0] // 8 + 1, size[1] // 8 + 1, c), np.uint8) for c in form.channels
    ]
    return [block.repeat(8, 0).repeat(8, 1)[: size[0], : size[1]].copy() for block in blocks]


def as_inputs(form: PictureInputs, feed: InputFormat, pictures: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Preprocessed pictures as the file itself takes them, once any float16 in it is widened."""
    tensors = []
    for picture, channels in zip(pictures, form.channels, strict=True):
        tensor = picture[..., :channels]
        if form.packed:
            tensor = pack(tensor)
        elif not form.uint8:
            tensor = tensor.astype(np.float32) / np.float32(255 / feed.white)
            tensor = (tensor - np.array(feed.mean or 0, np.float32)) / np.array(feed.std or 1, np.float32)
        if not (form.packed or form.channels_last):
            tensor = tensor.transpose(2, 0, 1)
        tensors.append(np.ascontiguousarray(tensor[None].repeat(form.batch or 1, 0)))
    return tensors
