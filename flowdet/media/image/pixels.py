"""From whatever a camera or file gives to what a reader's port promises: depth, channels and alignment."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image.levels import PERCENTILES, Levels, levels_of
from flowdet.node import note

Allocate = Callable[[Any, Any], NDArray[Any]]

MAX_PIXELS = 200_000_000
MOST_BYTES_A_PIXEL = 32
SMALL_SIDE = (
    640  # A picture no longer than this costs too little for a reduction to be worth changed results.
)


@dataclass(frozen=True)
class PortFormat:
    """How one port's pictures are wanted."""

    channels: int = 3
    percentiles: tuple[float, float] = PERCENTILES
    levels: tuple[float, float] | None = None
    keep_depth: bool = False
    max_pixels: int = MAX_PIXELS
    reduce_to: int | None = None
    radiometric: bool = False  # a thermal camera's JPEG gives its counts, and not the picture that it shows

    @property
    def has_default_mapping(self) -> bool:
        return not self.keep_depth and not self.levels and self.percentiles == PERCENTILES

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


class DecodedImage(NamedTuple):
    pixels: NDArray[Any]
    width: int  # of the file as displayed, which `pixels` is smaller than after a reduced decoding
    height: int

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "DecodedImage":
        return cls(pixels, pixels.shape[1], pixels.shape[0])


def reduced_size(width: int, height: int, long_side: int) -> tuple[int, int]:
    """Width and height, rounded as a letterbox rounds them, so that it has nothing left to resize."""
    if max(width, height) <= max(long_side, SMALL_SIDE):
        return width, height
    ratio = long_side / max(width, height)
    return max(1, round(width * ratio)), max(1, round(height * ratio))


def reduce(picture: DecodedImage, long_side: int, allocate: Allocate) -> DecodedImage:
    """Bilinear, as a letterbox is. A picture that is small enough is left as it is."""
    image, size = picture.pixels, reduced_size(picture.width, picture.height, long_side)
    if image.shape[:2] == size[::-1]:
        return picture
    out = allocate((*size[::-1], *image.shape[2:]), image.dtype)
    return picture._replace(pixels=cv2.resize(image, size, dst=out))


@contextlib.contextmanager
def damage_reported() -> Iterator[None]:
    """Makes a ValueError of whatever an image library raises for a damaged file.

    No list of exceptions would do, since tifffile raises even TypeError for one. So a mistake in the block
    also passes for damage: keep in the block only the work on the file's contents.
    """
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"it is damaged, cut short or of an unusual kind ({reason:.200})") from error


def conform(
    image: NDArray[Any], wanted: PortFormat, missing: NDArray[np.bool_] | None = None
) -> NDArray[Any]:
    """A grey, BGR or BGRA picture of any depth, in the wanted format. Alpha is ignored."""
    if image.ndim == 3:
        image = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    if image.dtype not in (np.uint8, np.uint16):
        with np.errstate(over="ignore"):
            image = image.astype(np.float32)
    if wanted.channels == 1 and image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if not wanted.keep_depth:
        image = to_bytes(image, wanted, missing)
    if wanted.channels == 3 and image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    return image


def to_bytes(
    image: NDArray[Any], wanted: PortFormat = PortFormat(), missing: NDArray[np.bool_] | None = None
) -> NDArray[Any]:
    """Maps a deep picture onto 0 to 255, and its `missing` pixels to 0. A uint8 one is left as it is."""
    if image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    if missing is not None:
        values[missing] = np.nan
    low, high = wanted.levels or _levels(image, wanted.percentiles, missing)
    with np.errstate(over="ignore"):
        scaled = (values - np.float32(low)) * np.float32(255 / (high - low))
    return np.asarray(np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)), np.uint8)


def _levels(image: NDArray[Any], percentiles: Levels, missing: NDArray[np.bool_] | None) -> Levels:
    if image.ndim == 3 and (image[::8, ::8, 0] != image[::8, ::8, 2]).any():
        # A colour picture needs no stretching, only scaling from the bit depth that it uses.
        values = image if missing is None else image[~missing]
        if image.dtype == np.uint16:
            return 0, 2 ** max(8, -(-int(values.max(initial=0)).bit_length() // 2) * 2) - 1
        values = values[np.isfinite(values)]
        if ((values >= 0) & (values <= 1)).all():
            return 0, 1
    return levels_of(image, percentiles, missing)


def align(
    image: NDArray[Any],
    size: tuple[int, int],
    homography: NDArray[np.float64] | None = None,
    allocate: Allocate = np.empty,
    *,
    reduced: bool = False,
) -> NDArray[Any]:
    """Brings a thermal picture onto the colour frame of `size` (width, height).

    Where that frame was `reduced`, the thermal picture is shrunk in the same way, bilinearly.
    """
    height, width = image.shape[:2]
    if homography is None and (width, height) == size:
        return image
    out = allocate((size[1], size[0], *image.shape[2:]), image.dtype)
    if homography is not None:
        return cv2.warpPerspective(image, homography, size, dst=out)
    if abs(width * size[1] / (height * size[0]) - 1) > 0.01:
        note(
            f"A {width}x{height} thermal picture is stretched to the colour frame's {size[0]}x{size[1]},"
            " another aspect ratio. If the two do not line up, give the reader a homography."
        )
    interpolation = cv2.INTER_AREA if width > size[0] and not reduced else cv2.INTER_LINEAR
    return cv2.resize(image, size, dst=out, interpolation=interpolation)
