"""How long a thing has stood still, and so how long it may be out of sight before it counts as gone.

A thing that moves is soon somewhere else. A thing that stands is most likely still there when the detector
misses it or a bus hides it. `track` and `zones` both follow this rule, so they give a thing up together.
"""

from collections.abc import Sequence
from typing import NamedTuple

Box = Sequence[float]

_AT_REST_S = 2.0  # a thing that has kept its place for this long stands still
_PATIENCE = 10  # it may then be out of sight for this many times as long as it has stood
_MOST_PATIENCE_S = 60.0

_LEAST_SHARE_IN_PLACE = 0.85  # of a box. One that lies within the place is the same thing, partly hidden.
_PARTLY_HIDDEN = 0.85  # a box with less than this share of the place's area


class Rest(NamedTuple):
    place: Box  # the box with which it came to stand
    stood_s: float = 0.0
    strayed: bool = False  # its last box was elsewhere, which one bad box can explain

    def after(self, box: Box, seconds: float) -> "Rest":
        """What holds once the thing has been seen as `box`, that long after the frame before."""
        if self.holds(box):
            return Rest(self.place, self.stood_s + seconds)
        if self.is_still and not self.strayed:
            return Rest(self.place, self.stood_s, strayed=True)
        return Rest(box)

    @property
    def is_still(self) -> bool:
        return self.stood_s >= _AT_REST_S

    def is_partly_hidden(self, box: Box) -> bool:
        return self.is_still and self.holds(box) and area(box) < _PARTLY_HIDDEN * area(self.place)

    def patience_s(self, lost_s: float) -> float:
        """How long it may be out of sight, where a moving thing may be for `lost_s`."""
        return max(lost_s, min(_PATIENCE * self.stood_s, _MOST_PATIENCE_S)) if self.is_still else lost_s

    def holds(self, box: Box) -> bool:
        """Whether the box lies in its place."""
        return shared_area(self.place, box) >= _LEAST_SHARE_IN_PLACE * area(box) > 0


def watched_s(seconds: float, lost_s: float) -> float:
    """What the time between two frames counts for. In an outage nobody looked, so nothing was missed."""
    return seconds if seconds <= lost_s else lost_s / 3


def area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def shared_area(one: Box, other: Box) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    return width * height if width > 0 and height > 0 else 0.0


def scaled(box: Box, across: float, down: float) -> list[float]:
    return [box[0] * across, box[1] * down, box[2] * across, box[3] * down]
