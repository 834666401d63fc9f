"""Fitting a picture into a network's input, and the way back.

The plan is made apart from the pixels, so that the caller can allocate the result in shared memory.
"""

from typing import Any, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

PAD_VALUE = 114

# (channels in, channels out, swap red and blue) -> OpenCV's conversion
_CONVERSIONS = {
    (1, 3, True): cv2.COLOR_GRAY2RGB,
    (1, 3, False): cv2.COLOR_GRAY2BGR,
    (3, 1, True): cv2.COLOR_BGR2GRAY,
    (3, 1, False): cv2.COLOR_BGR2GRAY,
    (3, 3, True): cv2.COLOR_BGR2RGB,
    (4, 4, True): cv2.COLOR_BGRA2RGBA,
}


class Geometry(TypedDict):
    """Where a picture lies in the network's input. A plain dict, as it travels with the frame."""

    width: int
    height: int
    resized_width: int
    resized_height: int
    left: int
    top: int
    padded_width: int
    padded_height: int


def fit(
    height: int, width: int, size: int | tuple[int, int] = 640, *, stride: int = 0, centre: bool = True
) -> Geometry:
    """Plans the resize into `size` (height, width). With a `stride`, pads only to its next multiple."""
    full_height, full_width = (size, size) if isinstance(size, int) else size
    ratio = min(full_height / height, full_width / width)
    new_height, new_width = max(1, round(height * ratio)), max(1, round(width * ratio))
    if stride:
        full_height, full_width = new_height + -new_height % stride, new_width + -new_width % stride
    return {
        "width": width,
        "height": height,
        "resized_width": new_width,
        "resized_height": new_height,
        "left": (full_width - new_width) // 2 if centre else 0,
        "top": (full_height - new_height) // 2 if centre else 0,
        "padded_width": full_width,
        "padded_height": full_height,
    }


def stretch(height: int, width: int, size: tuple[int, int]) -> Geometry:
    """Plans a resize that fills `size`, whatever that does to the picture's shape."""
    return fit(*size, size) | {"height": height, "width": width}


def padded_size(geometry: Geometry) -> tuple[int, int]:
    return geometry["padded_height"], geometry["padded_width"]


def channels_of(image: NDArray[Any]) -> int:
    return 1 if image.ndim == 2 else int(image.shape[2])


def letterbox(
    image: NDArray[Any], geometry: Geometry, out: NDArray[Any] | None = None, *, swap: bool = True
) -> NDArray[Any]:
    """Resizes and pads a grey or BGR picture into `out` [H,W,C], as RGB unless `swap` is false."""
    if out is None:
        out = np.empty((*padded_size(geometry), 3), np.uint8)
    top, left = geometry["top"], geometry["left"]
    bottom, right = top + geometry["resized_height"], left + geometry["resized_width"]
    out[:top] = out[bottom:] = PAD_VALUE
    out[top:bottom, :left] = out[top:bottom, right:] = PAD_VALUE
    inside = out[top:bottom, left:right]

    if image.shape[:2] != inside.shape[:2]:
        image = cv2.resize(image, (right - left, bottom - top), interpolation=cv2.INTER_LINEAR)
    convert_colour(image, inside, swap=swap)
    return out


def convert_colour(image: NDArray[Any], out: NDArray[Any], *, swap: bool) -> None:
    """Grey and colour convert into each other. Four channels are BGR and one more; six, BGR twice."""
    conversion = _CONVERSIONS.get((channels_of(image), out.shape[2], swap))
    if conversion is not None:
        cv2.cvtColor(image, conversion, dst=out)
    elif swap and channels_of(image) == 6:
        out[:] = image[..., [2, 1, 0, 5, 4, 3]]
    else:
        out[:] = image.reshape(out.shape)


def to_original(boxes: NDArray[Any], geometry: Geometry) -> NDArray[np.float32]:
    """Maps xyxy boxes from the network's input to the picture, and clips them to it."""
    return points_to_original(boxes.reshape(-1, 2), geometry).reshape(-1, 4)


def points_to_original(points: NDArray[Any], geometry: Geometry) -> NDArray[np.float32]:
    """The same for points. Numbers after x and y are left as they are."""
    width, height = geometry["width"], geometry["height"]
    scale = (width / geometry["resized_width"], height / geometry["resized_height"])
    moved = (points[..., :2] - (geometry["left"], geometry["top"])) * scale
    result = points.astype(np.float32)
    result[..., :2] = np.minimum(np.maximum(moved, 0), (width, height))
    return result
