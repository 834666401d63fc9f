"""Whether anything has moved between two pictures of a still camera."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SAMPLES = 4  # a cell is the mean of this many pixels squared, which takes most of the noise out
_NOISE_MARGIN = 6  # standard deviations; the median step between two cells of noise is about one


def thumbnail(image: NDArray[Any], width: int) -> NDArray[Any]:
    """Grey, and `width` cells across."""
    height = max(2, round(width * image.shape[0] / image.shape[1]))
    sampled = cv2.resize(image, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY) if sampled.ndim == 3 else sampled
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def changed_cells(
    before: NDArray[Any], now: NDArray[Any], contrast: float, ignore: Sequence[Sequence[float]] = ()
) -> int:
    """How many cells of a thumbnail differ by more than `contrast`, and by more than its noise explains.

    The gain and offset that best match the two are taken out first. That leaves nothing of a change of light
    or exposure, nor of the blank picture and the new level that a thermal camera's shutter gives.
    """
    if before.shape != now.shape:
        return now.size
    if cv2.norm(before, now, cv2.NORM_INF) <= contrast:  # as it mostly is, and quick to tell
        return 0
    height, width = now.shape
    watched = np.ones(now.shape, bool)
    for x1, y1, x2, y2 in ignore:
        watched[int(y1 * height) : int(y2 * height) + 1, int(x1 * width) : int(x2 * width) + 1] = False
    old, new = before[watched].astype(np.float32), now[watched].astype(np.float32)
    if len(new) < 2:
        return 0
    old, new = old - old.mean(), new - new.mean()
    rest = new - old * (new @ old / max(old @ old, 1))
    # Noise differs from cell to cell, unlike an object, even one that fills the picture.
    noise = np.median(np.abs(rest[1::7] - rest[:-1:7]))
    changed = np.zeros(now.shape, np.uint8)
    changed[watched] = np.abs(rest) > max(contrast, _NOISE_MARGIN * noise)
    # Compression makes single cells flicker all over the picture, so each needs a neighbour.
    around = cv2.boxFilter(changed, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return int(np.count_nonzero(changed & (around > 1)))
