"""Numbers as label files spell them, and the upright box around each kind of shape."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from flowdet.errors import FlowdetError

Box = tuple[float, float, float, float]  # x1, y1, x2, y2
_FARTHEST = 1e9


def number(value: Any, where: str) -> float:
    """A finite number, also from text and with a decimal comma."""
    try:
        result = float(value.replace(",", ".").replace("\u2212", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < _FARTHEST or isinstance(value, bool):
        raise FlowdetError(f"{where}: {value!r:.60} should be a number.")
    return result


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def size_or_none(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools write 0, or nothing, for a size they do not know."""
    try:
        size = number(width, ""), number(height, "")
    except FlowdetError:
        return None
    return size if min(size) > 1 else None


def points_of(value: Any, where: str) -> list[tuple[float, float]]:
    if (
        not isinstance(value, list)
        or not value
        or not all(isinstance(p, list) and len(p) == 2 for p in value)
    ):
        raise FlowdetError(f"{where}: the points should be pairs of x and y, but they are {value!r:.60}.")
    return [(number(x, where), number(y, where)) for x, y in value]


def from_corners(x1: float, y1: float, x2: float, y2: float) -> Box:
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def from_size(left: float, top: float, width: float, height: float) -> Box:
    return from_corners(left, top, left + width, top + height)


def around(points: Iterable[Sequence[float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """A box turned clockwise about the pivot, or else about its centre."""
    if not degrees:
        return box
    px, py = pivot or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = ((x - px, y - py) for x in box[::2] for y in box[1::2])
    return around((px + dx * cos - dy * sin, py + dx * sin + dy * cos) for dx, dy in offsets)


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - dx, y - dy, x + dx, y + dy
