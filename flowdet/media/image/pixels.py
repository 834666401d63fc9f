"""From whatever a camera or file gives to what a reader's port promises: depth, channels and alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.node import note

Allocate = Callable[[Any, Any], NDArray[Any]]

MAX_PIXELS = 200_000_000
PERCENTILES = (0.5, 99.5)
_ENOUGH_SAMPLES = 100_000


@dataclass(frozen=True)
class PortFormat:
    """How one port's pictures are wanted."""

    channels: int = 3
    percentiles: tuple[float, float] = PERCENTILES
    levels: tuple[float, float] | None = None
    keep_depth: bool = False
    max_pixels: int = MAX_PIXELS
    reduce_to: int | None = None

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        return (height, width) if self.channels == 1 else (height, width, 3)

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            raise ValueError(
                f"it has {width}x{height} pixels, over the limit of {self.max_pixels:,}"
                " (the reader's option max_pixels)"
            )
        if width <= 0 or height <= 0:
            raise ValueError("it has no pixels")


def conform(image: NDArray[Any], wanted: PortFormat) -> NDArray[Any]:
    """A grey, BGR or BGRA picture of any depth, in the wanted form. Alpha is ignored."""
    if image.ndim == 3:
        image = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    if image.dtype not in (np.uint8, np.uint16):
        image = image.astype(np.float32)
    if wanted.channels == 1 and image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if not wanted.keep_depth:
        image = to_bytes(image, wanted)
    if wanted.channels == 3 and image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    return image


def to_bytes(image: NDArray[Any], wanted: PortFormat = PortFormat()) -> NDArray[Any]:
    """Maps a deep picture onto 0 to 255. One that is uint8 already is left as it is."""
    if image.dtype == np.uint8:
        return image
    low, high = wanted.levels or _levels(image, wanted.percentiles)
    scaled = (image.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    return np.asarray(np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)), np.uint8)


def _levels(image: NDArray[Any], percentiles: tuple[float, float]) -> tuple[float, float]:
    values = image.reshape(-1)
    if image.dtype.kind == "f":
        values = values[np.isfinite(values)]
        if not values.size:
            return 0, 1
    if image.ndim == 3 and (image[::8, ::8, 0] != image[::8, ::8, 2]).any():
        # A colour picture was exposed already, so only its scale is unknown.
        if image.dtype == np.uint16:
            return 0, 2 ** max(8, -(-int(values.max()).bit_length() // 2) * 2) - 1
        if values.min() >= 0 and values.max() <= 1:
            return 0, 1
    low, high = np.percentile(values[:: (values.size // _ENOUGH_SAMPLES) | 1], percentiles)
    if high <= low:  # one small warm thing on an even ground
        low, high = values.min(), values.max()
    return float(low), float(high) if high > low else float(low) + 1


def align(
    image: NDArray[Any],
    size: tuple[int, int],
    homography: Sequence[Sequence[float]] | None = None,
    allocate: Allocate = np.empty,
) -> NDArray[Any]:
    """Brings a thermal picture onto the colour frame of `size` (width, height)."""
    height, width = image.shape[:2]
    if homography is None and (width, height) == size:
        return image
    out = allocate((size[1], size[0], *image.shape[2:]), image.dtype)
    if homography is not None:
        return cv2.warpPerspective(image, np.array(homography, np.float64), size, dst=out)
    if abs(width * size[1] / (height * size[0]) - 1) > 0.01:
        note(
            f"A {width}x{height} thermal picture is stretched to the colour frame's {size[0]}x{size[1]},"
            " another aspect ratio. If the two do not line up, give the reader a homography."
        )
    return cv2.resize(
        image, size, dst=out, interpolation=cv2.INTER_AREA if width > size[0] else cv2.INTER_LINEAR
    )
