"""What colour and thermal pictures have in common: where edges run, whichever side of them is brighter.

Matrices in this package act on centred coordinates: (0, 0) is the middle of a picture and its area is 1.
They therefore hold at any resolution.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # width, height
Matrix = NDArray[np.float64]

_NOISE = 4.0  # a Sobel response this weak, half a grey level a pixel, counts for little
_NEIGHBOURHOOD = (9, 9)
_LEAST_RANGE = 12  # grey levels


def side(size: Size) -> float:
    """Of a square with the same area."""
    return math.sqrt(size[0] * size[1])


def to_pixels(size: Size, unit: float | None = None) -> Matrix:
    """From centred coordinates to the pixels of a picture, or of a canvas on which 1 is `unit` pixels."""
    unit = unit or side(size)
    return np.array([[unit, 0, (size[0] - 1) / 2], [0, unit, (size[1] - 1) / 2], [0, 0, 1]])


def resizing(size: Size, new_size: Size) -> Matrix:
    """From a picture's pixels to those of the same picture resized."""
    x, y = new_size[0] / size[0], new_size[1] / size[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def in_centred(homography: Matrix | None, colour: Size, thermal: Size) -> Matrix:
    """A matrix from thermal pixels to colour pixels, or else plain resizing, in centred coordinates."""
    given = resizing(thermal, colour) if homography is None else homography
    return np.linalg.inv(to_pixels(colour)) @ given @ to_pixels(thermal)


def in_pixels(matrix: Matrix, colour: Size, thermal: Size) -> Matrix:
    """From centred coordinates back to a matrix from thermal pixels to colour pixels."""
    homography = to_pixels(colour) @ matrix @ np.linalg.inv(to_pixels(thermal))
    return np.asarray(homography / homography[2, 2])


def fitting_canvas(size: Size, longer_side: int) -> tuple[Size, Matrix]:
    """A canvas that a picture just fills, and the matrix from centred coordinates to its pixels."""
    scale = longer_side / max(size)
    width, height = (max(1, round(length * scale)) for length in size)
    return (width, height), to_pixels((width, height), side(size) * scale)


def corners(size: Size) -> NDArray[np.float64]:
    """Of a picture, in centred coordinates."""
    x, y = (length / (2 * side(size)) for length in size)
    return np.array([[-x, -y], [x, -y], [x, y], [-x, y]])


def moved(points: NDArray[Any], matrix: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(cv2.perspectiveTransform(points[None].astype(np.float64), matrix)[0])


def _magnification(matrix: Matrix) -> float:
    """At the middle. Never 0 or infinite, whatever matrix a user gave."""
    return math.sqrt(abs(np.linalg.det(matrix)) / (abs(matrix[2, 2]) ** 3 + 1e-30)) + 1e-30


class Pyramid:
    """An 8-bit picture in grey, halved again and again, from about `finest` pixels a side."""

    def __init__(self, picture: NDArray[Any], finest: int) -> None:
        self.size: Size = (picture.shape[1], picture.shape[0])
        grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.ndim == 3 else picture
        self._halvings = max(0, round(math.log2(side(self.size) / finest)))
        for _ in range(self._halvings):
            grey = cv2.pyrDown(grey)
        self._levels: list[NDArray[Any]] = [grey.astype(np.float32)]
        while min(self._levels[-1].shape) > 40:
            self._levels.append(cv2.pyrDown(self._levels[-1]))

    @property
    def contrast(self) -> float:
        return float(self._levels[-1].std())

    @property
    def blank(self) -> bool:
        """Whether it is too even or too dark to show an edge. Noise averages out in the smallest level."""
        return float(np.ptp(self._levels[-1])) < _LEAST_RANGE

    def level_for(self, to_canvas: Matrix) -> tuple[NDArray[Any], Matrix]:
        """The level nearest to a canvas's resolution, and the matrix from its pixels to the canvas."""
        halvings = round(math.log2(side(self.size) / _magnification(to_canvas)))
        level = min(max(0, halvings - self._halvings), len(self._levels) - 1)
        step = 2 ** (level + self._halvings)
        return self._levels[level], to_canvas @ np.linalg.inv(to_pixels(self.size)) @ np.diag([step, step, 1])

    def drawn(self, to_canvas: Matrix, canvas: Size) -> NDArray[Any]:
        """As it lies on a canvas. Its border is carried on outwards, so that it makes no edge."""
        return cv2.warpPerspective(*self.level_for(to_canvas), canvas, borderMode=cv2.BORDER_REPLICATE)


def edge_fields(pictures: Sequence[Pyramid], to_canvas: Matrix, canvas: Size) -> NDArray[np.complex64]:
    """[N,H,W]: the edges of pictures of one size, as they lie on a canvas. 0 outside the picture."""
    level, matrix = pictures[0].level_for(to_canvas)
    inside = cv2.warpPerspective(np.ones(level.shape, np.uint8), matrix, canvas, flags=cv2.INTER_NEAREST)
    weight = cv2.erode(inside, np.ones((3, 3), np.uint8)).astype(np.float32)
    fields = np.empty((len(pictures), canvas[1], canvas[0]), np.complex64)
    for field, picture in zip(fields, pictures, strict=True):
        field[:] = _edge_field(picture.drawn(to_canvas, canvas), weight)
    return fields


def as_channels(values: NDArray[Any]) -> NDArray[Any]:
    """A view of a complex array, as OpenCV takes it."""
    return values[..., None].view(np.float32)


def _edge_field(grey: NDArray[Any], weight: NDArray[Any]) -> NDArray[Any]:
    """The gradient as a complex number, squared: that doubles its angle, so opposite gradients agree."""
    across, down = cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)
    across_squared, down_squared = across * across, down * down
    energy = across_squared + down_squared
    # An edge counts by how it stands out from its surroundings, so a lamp weighs no more than a kerb.
    gain = weight / (energy + cv2.blur(energy, _NEIGHBOURHOOD) + _NOISE**2)
    parts = [(across_squared - down_squared) * gain, 2 * across * down * gain]
    # Most streets are level below and upright above. Without its local mean, that is no match.
    parts = [(part - cv2.blur(part, _NEIGHBOURHOOD)) * weight for part in parts]
    return np.asarray(cv2.merge(parts)).view(np.complex64)[..., 0]
