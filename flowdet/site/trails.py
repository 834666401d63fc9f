"""Where each track has lately been, for drawing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_POINTS = 12  # in a full trail, at any frame rate


class Trails:
    def __init__(self, length_s: float) -> None:
        self._step_s = length_s / _POINTS
        self.points: NDArray[np.float64] = np.empty((0, 4))  # track, age, x, y; oldest first

    def extend(self, seconds: float, ids: NDArray[Any], boxes: NDArray[Any]) -> NDArray[np.float64]:
        """Rows of track, x and y, oldest first, that end at the feet of these boxes."""
        boxes, ids = boxes[ids >= 0], ids[ids >= 0]
        newest = np.column_stack([ids, 0 * ids, (boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]])
        earlier = self.points + np.array([0, seconds, 0, 0])
        earlier = earlier[earlier[:, 1] <= self._step_s * _POINTS]
        points = np.concatenate([earlier, newest])
        self.points = earlier if len(earlier) and earlier[-1, 1] < self._step_s else points
        return points[:, [0, 2, 3]]
