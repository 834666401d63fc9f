"""ImageMake: pixels as the NPU reads them, signed and four channels to a word.

A strided numpy assignment takes some twenty times as long as widening with OpenCV and one XOR over words.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

LANES = 4
# Flips the sign bit of the first n bytes of a word, whatever the machine's byte order.
_SIGN_BITS = [np.array([0x80] * n + [0] * (LANES - n), np.uint8).view(np.uint32)[0] for n in range(LANES + 1)]
_OPAQUE = np.array([0, 0, 0, 0xFF], np.uint8).view(np.uint32)[0]


def packed_shape(height: int, width: int, channels: int) -> tuple[int, int, int, int]:
    """Of one picture. More than four channels take more than one group."""
    return (-(-channels // LANES), height, width, LANES)


def pack(image: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """uint8 [H,W,C] or [H,W] to int8 [groups,H,W,4]: pixel XOR 0x80, and 0 in the unused channels."""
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
        words = group.view(np.uint32)
        np.bitwise_xor(words, flip, out=words)
    return out


def unpack(tensor: NDArray[Any]) -> NDArray[Any]:
    """Back to uint8 [H,W,C], the unused channels included."""
    return np.concatenate(list(tensor.view(np.uint8) ^ 0x80), axis=2)
