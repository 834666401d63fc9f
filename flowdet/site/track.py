"""The `track` node, and the trails that show where each track has lately been."""

import math
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection import upgrade
from flowdet.detection.detections import Detections, checked
from flowdet.errors import FlowdetError
from flowdet.node import Frame, Node
from flowdet.site.tracking import LOST_S, Moment, Tracker, seconds_between

Seconds = Annotated[float, Field(ge=0, le=3600)]

_POINTS = 12  # in a full trail, at any frame rate


class Track(Node):
    """Follows objects from frame to frame, and adds the column `track` to the detections.

    That is an id, from 1 within each source, or -1 for a box of no confirmed track. A track is confirmed
    when it is seen again, and later if its scores are low for that source. It keeps its id when the detector
    changes its class, and of two classes' boxes on one thing it takes the surer. No box is changed, added or
    left out, and other columns pass through.

    It works by the frames' time, so frames may be dropped; stills count as 15 a second. What is in the same
    place after an outage keeps its id, and with `geometry` so does everything when the resolution changes.
    Tracks end where time goes back to the start of the next clip. Boxes that the column `held` marks as
    repeated keep their ids. Only motion is used: two who meet, hidden, may part with each other's ids.
    An object is picked up if it moves less than about eight times its own size in a second.

    track:
      type: track
      inputs: {detections: nms.detections}
    """

    inputs = ("detections", "geometry")
    optional = ("geometry",)
    accepts = {"detections": "detections", "geometry": "geometry"}
    gives = {"detections": "detections", "trails": "trails"}
    per_source = True

    lost_s: Annotated[Seconds, Field(gt=0)] = LOST_S
    """How long a moving object may be out of sight and keep its id. One that has stood still may be for ten
    times as long as it stood, up to a minute. If you raise it, raise that of `zones` too."""
    trail_s: Seconds = 0
    """Over 0, there is also the output `trails`, for `draw`: where each track has been for this long."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("detections", "trails") if self.trail_s else ("detections",)

    def setup(self) -> None:
        self._tracker, self._trails = Tracker(self.lost_s), Trails(self.trail_s)
        self._before: Moment | None = None
        self._boxes_digest = 0  # of the frame before, as are the ids
        self._ids: list[int] = []
        self._size: list[int] | None = None

    def process(
        self, frame: Frame, detections: Detections, geometry: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        self._size, growth = resized(self._size, geometry)
        if growth:
            self._tracker.scale(*growth)
            self._trails.points = self._trails.points * [1, 1, *growth]
        table: Mapping[str, Any] = checked(detections)
        boxes, now = table["box"], (frame.index, None if frame.time is None else float(frame.time))
        seconds = self._before and seconds_between(self._before, now)
        digest = zlib.crc32(boxes.tobytes())
        if seconds and digest == self._boxes_digest and is_all_held(table):
            self._tracker.hold(seconds)
        else:
            scores = numbers_in(table, "score", 1)
            self._ids = self._tracker.update(seconds, boxes.tolist(), scores, _classes(table))
        self._before, self._boxes_digest = now, digest
        ids = np.array(self._ids, np.int64)
        outputs: dict[str, Any] = {"detections": {**table, "track": ids}}
        if self.trail_s:
            outputs["trails"] = self._trails.extend(math.inf if seconds is None else seconds, ids, boxes)
        return outputs

    def snapshot(self) -> dict[str, Any]:
        return {
            "version": 2,
            "tracker": self._tracker.state(),
            "trails": self._trails.points if self.trail_s else None,
            "before": self._before and list(self._before),
            "boxes_digest": self._boxes_digest,
            "ids": self._ids,
            "size": self._size,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        state = upgrade.track_state(state)
        self._tracker.restore(state["tracker"])
        if state["trails"] is not None:
            self._trails.points = state["trails"]
        self._before = state["before"] and tuple(state["before"])
        self._boxes_digest, self._ids, self._size = state["boxes_digest"], state["ids"], state["size"]


def resized(
    size: list[int] | None, geometry: Mapping[str, Any] | None
) -> tuple[list[int] | None, tuple[float, float] | None]:
    """The picture's width and height, and the factors by which they differ from `size`, if they do."""
    if geometry is None:
        return size, None
    now = [int(geometry["width"]), int(geometry["height"])]
    return now, (now[0] / size[0], now[1] / size[1]) if size and size != now else None


def is_all_held(table: Mapping[str, Any]) -> bool:
    """Whether it has boxes, and all of them are repeated from an earlier frame."""
    return bool(len(table["box"]) and np.all(table.get("held", False)))


def numbers_in(table: Mapping[str, Any], column: str, default: float) -> list[float]:
    if column not in table:
        return [default] * len(table["box"])
    try:
        values = np.asarray(table[column], np.float64).reshape(len(table["box"])).tolist()
    except (TypeError, ValueError):
        raise FlowdetError(f'The column "{column}" should have a number for each box.') from None
    return [value if math.isfinite(value) else 0 for value in values]


def _classes(table: Mapping[str, Any]) -> list[float]:
    if "class" not in table and "label" in table:
        return [zlib.crc32(ascii(str(label)).encode()) for label in table["label"]]
    return numbers_in(table, "class", 0)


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
