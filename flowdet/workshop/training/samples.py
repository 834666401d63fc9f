"""Labelled frames as training sees them, whatever they came from.

A sample is read when first drawn and then kept, since decoding costs as much as learning from it.
What is kept is capped, so a set larger than memory trains too, only slower.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
BoxRows = NDArray[np.float32]  # a row for each box

IGNORED = -1
"""The class of a box that is neither an object to find nor background."""

CACHE_BYTES = 4 << 30


@dataclass(frozen=True)
class Pair:
    """BGR [H,W,3] and thermal [H,W] images, and a row of class, x1, y1, x2, y2 for each box."""

    rgb: Image | None
    ir: Image
    labels: BoxRows


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    read: Callable[[], Pair]
    classes: frozenset[int]
    has_rgb: bool = True
    weight: float = 1.0
    """How often it is drawn, against other samples."""


class PairCache:
    """Samples, resized to the network's input size."""

    def __init__(self, long_side: int, capacity: int = CACHE_BYTES) -> None:
        self._long_side = long_side
        self._room = capacity
        self._kept: dict[Sample, Pair] = {}

    def __getitem__(self, sample: Sample) -> Pair:
        if sample in self._kept:
            return self._kept[sample]
        pair = _scaled(sample.read(), self._long_side)
        size = pair.ir.nbytes + (0 if pair.rgb is None else pair.rgb.nbytes)
        if size <= self._room:
            self._room -= size
            self._kept[sample] = pair
        return pair


def _scaled(pair: Pair, long_side: int) -> Pair:
    height, width = pair.ir.shape
    ratio = long_side / max(height, width)
    size = max(round(width * ratio), 1), max(round(height * ratio), 1)

    def resized(image: Image) -> Image:
        return np.asarray(cv2.resize(image, size), np.uint8)

    labels = pair.labels * np.array([1, *[size[0] / width, size[1] / height] * 2], np.float32)
    return Pair(None if pair.rgb is None else resized(pair.rgb), resized(pair.ir), labels)
