"""Pictures in the layouts that backends take. The default is ImageMake's: signed, four channels to a word.

A strided numpy assignment takes some twenty times as long as widening with OpenCV and one XOR over words.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.model.backends import NCHW, NHWC, PACKED, PACKED_PIXELS

Allocate = Callable[[Any, Any], NDArray[Any]]

LANES = 4
# Flips the sign bit of the first n bytes of a word, whatever the machine's byte order.
_SIGN_BITS = [np.array([0x80] * n + [0] * (LANES - n), np.uint8).view(np.uint32)[0] for n in range(LANES + 1)]
_OPAQUE = np.array([0, 0, 0, 0xFF], np.uint8).view(np.uint32)[0]


def packed_shape(height: int, width: int, channels: int) -> tuple[int, int, int, int]:
    """Of one picture. More than four channels take more than one group."""
    return (-(-channels // LANES), height, width, LANES)


def pack(image: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """uint8 [H,W,C] or [H,W] to int8 [groups,H,W,4]: pixel XOR 0x80, and 0 in the unused channels.

    An `out` of uint8 gets the pixels as they are, and anything in the unused channels.
    """
    image = np.atleast_3d(image)
    if out is None:
        out = np.empty(packed_shape(*image.shape), np.int8)
    for index, group in enumerate(out.view(np.uint8)):
        planes = image[..., index * LANES : (index + 1) * LANES]
        used = planes.shape[2]
        if used == 3:
            cv2.cvtColor(planes, cv2.COLOR_RGB2RGBA, dst=group)
            flip = _SIGN_BITS[3] | _OPAQUE  # the same XOR clears the alpha that OpenCV added
        else:
            group[..., used:] = 0
            group[..., :used] = planes
            flip = _SIGN_BITS[used]
        if out.dtype == np.int8:
            words = group.view(np.uint32)
            np.bitwise_xor(words, flip, out=words)
    return out


def laid_out(stack: NDArray[Any], layout: str, allocate: Allocate = np.empty) -> NDArray[Any]:
    """uint8 [N,H,W,C] in a layout. For NHWC that is the stack itself."""
    if layout == NHWC:
        return stack
    count, height, width, channels = stack.shape
    if layout == NCHW:
        planes = allocate((count, channels, height, width), np.uint8)
        for picture, place in zip(stack, planes, strict=True):
            cv2.split(picture, list(place))
        return planes
    tensor = allocate((count, *packed_shape(height, width, channels)), dtype_of(layout))
    for picture, place in zip(stack, tensor, strict=True):
        pack(picture, place)
    return tensor


def dtype_of(layout: str) -> type[np.generic]:
    return np.int8 if layout == PACKED else np.uint8


def rank_of(layout: str) -> int:
    return 4 if layout in (NHWC, NCHW) else 5


def size_in(tensor: NDArray[Any]) -> tuple[int, int]:
    """The height and width of the pictures in a stack of any layout."""
    height, width = tensor.shape[1:3] if layout_of(tensor) == NHWC else tensor.shape[2:4]
    return height, width


def layout_of(tensor: NDArray[Any]) -> str:
    """Of a stack. No picture has as many channels as it is pixels wide."""
    if tensor.ndim == 5:
        return PACKED if tensor.dtype == np.int8 else PACKED_PIXELS
    return NHWC if tensor.shape[3] < tensor.shape[1] else NCHW


def converted(
    tensor: NDArray[Any], layout: str, channels: int, allocate: Allocate = np.empty
) -> NDArray[Any]:
    """A stack of any layout in that one."""
    given = layout_of(tensor)
    if given == layout:
        return tensor
    if (given, layout) == (PACKED, PACKED_PIXELS):
        return np.bitwise_xor(tensor.view(np.uint8), 0x80, out=allocate(tensor.shape, np.uint8))
    return laid_out(np.ascontiguousarray(pixels_in(tensor)[..., :channels]), layout, allocate)


def pixels_in(tensor: NDArray[Any]) -> NDArray[Any]:
    """A stack of any layout back as uint8 [N,H,W,C], with any unused channels."""
    if (layout := layout_of(tensor)) in (NHWC, NCHW):
        return tensor if layout == NHWC else tensor.transpose(0, 2, 3, 1)
    lanes = tensor.view(np.uint8) ^ 0x80 if layout == PACKED else tensor
    return np.concatenate(list(lanes.swapaxes(0, 1)), axis=3)
