"""A zone on a picture of a certain size: which side of it a point is on, and how far from its edge."""

import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from flowdet.detection.zone_shapes import Zone

Point = Sequence[float]  # in shares of the picture

_NOISE = 0.01  # of the picture's longer side: how far feet tremble, however small their box is
_INSET = 1e-5  # so that feet on or past the picture's border are in a zone that reaches that border


class Outline:
    def __init__(self, zone: Zone, size: tuple[int, int]) -> None:
        self.zone, self._size = zone, size
        self._points: list[Point] = zone.points.tolist()
        self._contour = (zone.points * size).astype(np.float32)
        corners = self._points if zone.is_line else [*self._points, self._points[0]]
        # Nothing comes in over the picture's border, so a point beside the border is not near an edge.
        self._edges = [
            (self._in_pixels(start), self._in_pixels(end))
            for start, end in itertools.pairwise(corners)
            if not any(one == other and one in (0, 1) for one, other in zip(start, end, strict=True))
        ]
        self.noise = min(_NOISE * max(size), self._room() / 2)
        """How far past the edge, in pixels, a point must be to have passed it for certain."""

    def _room(self) -> float:
        """About how far a point can get into a narrow polygon, or past a line beside the picture's border."""
        if not self.zone.is_line:
            return cv2.contourArea(self._contour) / cv2.arcLength(self._contour, closed=True)
        start, end = map(self._in_pixels, self._points)
        corners = itertools.product((0, self._size[0]), (0, self._size[1]))
        distances = [_turn(start, end, corner) / math.dist(start, end) for corner in corners]
        return min(max(distances), -min(distances))

    def side_of(self, point: Point) -> bool:
        """Whether it is in a polygon, or on the left of someone who faces along a line."""
        if self.zone.is_line:
            return _turn(self._points[0], self._points[1], point) > 0
        return cv2.pointPolygonTest(self._contour, self._in_pixels(_inset(point)), measureDist=False) >= 0

    def distance(self, point: Point) -> float:
        """From the edge, in pixels."""
        pixel = self._in_pixels(point)
        return min((_distance(pixel, *edge) for edge in self._edges), default=math.inf)

    def is_crossed(self, start: Point, end: Point) -> bool:
        """Whether a step from one side of a line to the other goes between its ends, and not round them."""
        start, end = _inset(start), _inset(end)
        return _turn(start, end, self._points[0]) * _turn(start, end, self._points[1]) <= 0

    def direction(self, to_its_left: bool) -> str:
        """Of a crossing as the viewer sees it, whichever end of the line was written first."""
        across, down = self.zone.points[1] - self.zone.points[0]
        if abs(down) >= abs(across):
            return "right" if to_its_left == (down > 0) else "left"
        return "up" if to_its_left == (across > 0) else "down"

    def _in_pixels(self, point: Point) -> Point:
        return point[0] * self._size[0], point[1] * self._size[1]


def _inset(point: Point) -> Point:
    x, y = point
    if 0 < x < 1 and 0 < y < 1:
        return point
    return min(max(x, _INSET), 1 - _INSET), min(max(y, _INSET), 1 - _INSET)


def _turn(start: Point, end: Point, point: Point) -> float:
    return (point[0] - start[0]) * (end[1] - start[1]) - (point[1] - start[1]) * (end[0] - start[0])


def _distance(point: Point, start: Point, end: Point) -> float:
    across, down = end[0] - start[0], end[1] - start[1]
    x, y = point[0] - start[0], point[1] - start[1]
    along = min(max((x * across + y * down) / (across * across + down * down or 1), 0), 1)
    return math.hypot(x - along * across, y - along * down)
