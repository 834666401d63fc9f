"""How alike two forms of a model are: in their tensors, and in their boxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.detection.detections import Boxes
from flowdet.detection.suppression import overlaps


@dataclass
class Similarity:
    """Running sums over pairs of tensors, as if all the frames' values made one vector."""

    first: float = 0.0
    second: float = 0.0
    error: float = 0.0
    largest: float = 0.0
    count: int = 0

    def add(self, first: NDArray[Any], second: NDArray[Any], limit: float | None = None) -> None:
        """Values beyond `limit` count as `limit`."""
        a, b = (np.asarray(tensor, np.float32).ravel() for tensor in (first, second))
        if limit:
            a, b = a.clip(-limit, limit), b.clip(-limit, limit)
        # OpenCV sums in float64 without making a float64 copy.
        self.first += cv2.norm(a, cv2.NORM_L2SQR)
        self.second += cv2.norm(b, cv2.NORM_L2SQR)
        self.error += cv2.norm(a, b, cv2.NORM_L2SQR)
        self.largest = max(self.largest, cv2.norm(a, b, cv2.NORM_INF))
        self.count += a.size

    @property
    def cosine(self) -> float:
        if not self.first or not self.second:
            return float(self.first == self.second)
        return min(
            1.0, float((self.first + self.second - self.error) / 2 / np.sqrt(self.first * self.second))
        )

    @property
    def mse(self) -> float:
        return self.error / max(self.count, 1)


class Agreement(NamedTuple):
    share: float  # of both sides' boxes, those that have a partner
    iou: float  # the mean, over partners


def box_agreement(first: Iterable[Boxes], second: Iterable[Boxes], conf: float = 0.25) -> Agreement:
    """Over frames, of the boxes above `conf`. Partners are of one class and overlap by more than half."""
    total, found = 0, []
    for ours, theirs in zip(first, second, strict=True):
        ours, theirs = ours.take(ours.score > conf), theirs.take(theirs.score > conf)
        total += len(ours.box) + len(theirs.box)
        alike = overlaps(ours.box, theirs.box)
        alike[(ours.box[:, None] == theirs.box).all(axis=2)] = 1  # also boxes clipped to no area
        alike *= ours.kind[:, None] == theirs.kind
        for row in alike:
            if row.max(initial=0) > 0.5:
                found.append(row.max())
                alike[:, row.argmax()] = 0
    return Agreement(2 * len(found) / total if total else 1.0, float(np.mean(found)) if found else 1.0)
