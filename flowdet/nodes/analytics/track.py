import zlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.errors import FlowdetError
from flowdet.node import Frame, Node
from flowdet.vision.detections import Detections, checked
from flowdet.vision.frame_clock import Moment, seconds_between
from flowdet.vision.tracking import LOST_S, NO_TRACK, Tracker
from flowdet.vision.trails import Trails

_MOST_PIXELS = 1e9

Seconds = Annotated[float, Field(ge=0, le=3600)]


class Track(Node):
    """Follows objects from frame to frame, and adds the column `track` to the detections.

    That is an id, from 1 within each source, or -1 for a box of no confirmed track. A track is confirmed
    when it is seen again, and later if its scores are low for that source. Boxes of different classes never
    share a track. No box is changed, added or left out, and other columns pass through.

    It works by the frames' time, so frames may be dropped; stills count as 15 a second. Tracks end where
    time goes back, as at the next clip. Boxes that the column `held` marks as repeated keep their ids for
    as long as they are held. Only motion is used: two who meet, hidden, may part with each other's ids.
    An object is picked up if it moves less than about eight times its own size in a second.

    track:
      type: track
      inputs: {detections: nms.detections}
    """

    inputs = ("detections",)
    accepts = {"detections": "detections"}
    gives = {"detections": "detections", "trails": "trails"}
    per_source = True

    lost_s: Annotated[Seconds, Field(gt=0)] = LOST_S
    """How long an object may be out of sight and keep its id. Frames must be closer together than this. If
    you raise it, raise that of `zones` too."""
    trail_s: Seconds = 0
    """Over 0, there is also the output `trails`, for `draw`: where each track has been for this long."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("detections", "trails") if self.trail_s else ("detections",)

    def setup(self) -> None:
        self._tracker, self._trails = Tracker(self.lost_s), Trails(self.trail_s)
        self._before: Moment | None = None
        self._boxes_digest, self._ids = 0, np.empty(0, np.int64)  # of the frame before

    def process(self, frame: Frame, detections: Detections) -> dict[str, Any]:
        table: Mapping[str, Any] = checked(detections)
        boxes = np.ascontiguousarray(table["box"], np.float64)
        scores, classes = _numbers(table, "score", 1), _classes(table)
        now = (frame.index, frame.time)
        seconds = self._before and seconds_between(self._before, now)
        digest = zlib.crc32(boxes.data)
        if seconds is None:
            self._trails.clear()
        if seconds and digest == self._boxes_digest and np.any(table.get("held", False)):
            self._tracker.hold(seconds)
        else:
            usable = (np.abs(boxes) < _MOST_PIXELS).all(axis=1)  # nor NaN
            self._ids = np.full(len(boxes), NO_TRACK, np.int64)
            self._ids[usable] = self._tracker.update(seconds, boxes[usable], scores[usable], classes[usable])
        self._before, self._boxes_digest = now, digest
        outputs: dict[str, Any] = {"detections": {**table, "track": self._ids.copy()}}
        if self.trail_s:
            outputs["trails"] = self._trails.extend(seconds or 0, self._ids, boxes)
        return outputs

    def snapshot(self) -> dict[str, Any]:
        return {
            "version": 1,
            "tracker": self._tracker.state(),
            "trails": self._trails.state(),
            "before": self._before and list(self._before),
            "boxes_digest": self._boxes_digest,
            "ids": self._ids.tolist(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tracker.restore(state["tracker"])
        self._trails.restore(state["trails"])
        self._before = state["before"] and tuple(state["before"])
        self._boxes_digest, self._ids = state["boxes_digest"], np.array(state["ids"], np.int64)


def _numbers(table: Mapping[str, Any], column: str, default: float) -> NDArray[np.float64]:
    count = len(table["box"])
    try:
        values = np.asarray(table.get(column, [default] * count), np.float64).reshape(count)
    except (TypeError, ValueError):
        raise FlowdetError(f'The column "{column}" should have a number for each box.') from None
    return np.where(np.isfinite(values), values, 0)


def _classes(table: Mapping[str, Any]) -> NDArray[np.float64]:
    if "class" not in table and "label" in table:
        return np.array([zlib.crc32(ascii(str(label)).encode()) for label in table["label"]], np.float64)
    return _numbers(table, "class", 0)
