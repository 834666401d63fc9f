"""Turns one source's tracks into enter, leave and cross events.

An event is made in the very frame in which a track's feet pass an edge. The track then has to get a margin
away from that edge, on either side, before it can make another there. So a trembling box makes one event,
and yet no event waits for the margin, and a zone may be narrower than it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.detection.zone_shapes import Zone

Point = Sequence[float]
Event = dict[str, Any]

_LEAST_MARGIN = 0.01  # of the picture's longer side: a tiny box trembles by more than its size suggests
_INSET = 1e-5  # so that feet on or past the picture's border are in a zone that reaches that border.


class Sighting(NamedTuple):
    track: int
    label: str | None
    box: list[float]


class _Standing(TypedDict):
    """Where a track stands towards a zone."""

    side: bool  # as the events have it: inside a polygon, or to the left of a line
    armed: bool  # it has been clear of the edge since its last event
    through: bool  # it last changed sides between a line's ends, not round them
    entered: float | None


class _Followed(TypedDict):
    label: str | None
    box: list[float]
    feet: Point  # in shares, as the resolution may change
    time: float | None  # when it was last seen
    unseen_s: float
    polygons: dict[str, _Standing]
    lines: dict[str, _Standing]


class ZoneWatch:
    def __init__(self, zones: Sequence[Zone], margin: float, lost_s: float) -> None:
        self._zones, self._margin, self._lost_s = zones, margin, lost_s
        self._tracks: dict[int, _Followed] = {}
        self._counts: dict[str, dict[str, int]] = {}  # by zone, then by kind or direction
        self._size = (0, 0)
        self._outlines: list[NDArray[np.float32]] = []  # in pixels

    def state(self) -> list[Any]:
        return [list(self._tracks.items()), self._counts]

    def restore(self, state: Sequence[Any]) -> None:
        self._tracks, self._counts = dict(state[0]), state[1]

    def update(
        self, seconds: float, time: float | None, size: tuple[int, int], sightings: Iterable[Sighting]
    ) -> list[Event]:
        """The events of a frame of that width and height, `seconds` after the one before."""
        if size != self._size:
            self._size, self._outlines = (
                size,
                [(zone.points * size).astype(np.float32) for zone in self._zones],
            )
        seen = {sighting.track: sighting for sighting in sightings}
        for track, followed in self._tracks.items():
            followed["unseen_s"] = 0.0 if track in seen else followed["unseen_s"] + seconds
        events = self._end([track for track, one in self._tracks.items() if one["unseen_s"] > self._lost_s])
        for sighting in seen.values():
            events += self._move(sighting, time)
        return events

    def end_all(self) -> list[Event]:
        return self._end(list(self._tracks))

    def _end(self, tracks: Iterable[int]) -> list[Event]:
        events = []
        for track in tracks:
            followed = self._tracks.pop(track)
            for zone in self._zones:
                if (standing := followed["polygons"].get(zone.name)) and standing["side"]:
                    events.append(self._leave(zone, track, followed, standing))
        return events

    def _move(self, sighting: Sighting, time: float | None) -> Iterator[Event]:
        track, label, box = sighting
        (x1, y1, x2, y2), (width, height) = box, self._size
        feet = [_clip((x1 + x2) / 2 / width), _clip(y2 / height)]
        margin = max(self._margin * max(x2 - x1, y2 - y1), _LEAST_MARGIN * max(width, height))
        known = self._tracks.get(track)
        before = known["feet"] if known else feet
        self._tracks[track] = followed = _Followed(
            label=label,
            box=box,
            feet=feet,
            time=time,
            unseen_s=0.0,
            polygons=known["polygons"] if known else {},
            lines=known["lines"] if known else {},
        )
        for zone, outline in zip(self._zones, self._outlines, strict=True):
            standings = followed["lines" if zone.is_line else "polygons"]
            if zone.name not in standings and zone.labels is not None and label not in zone.labels:
                continue
            depth = cv2.pointPolygonTest(outline, (feet[0] * width, feet[1] * height), measureDist=True)
            ends = zone.points.tolist() if zone.is_line else None
            side = _is_left(ends[0], ends[1], feet) if ends else depth >= 0
            if not (standing := standings.get(zone.name)):
                standing = _Standing(side=zone.is_line and side, armed=True, through=False, entered=None)
                standings[zone.name] = standing
            if ends and side != _is_left(ends[0], ends[1], before):
                standing["through"] = _passes_between(before, feet, *ends)
            is_clear = abs(depth) > margin
            standing["armed"] |= is_clear
            if side == standing["side"] or not standing["armed"]:
                continue
            standing["side"] = side
            if ends and not standing["through"]:
                continue
            standing["armed"], standing["through"] = is_clear, False
            if ends:
                yield self._event("cross", zone, track, followed, _direction(zone, side))
            elif side:
                standing["entered"] = time
                yield self._event("enter", zone, track, followed)
            else:
                yield self._leave(zone, track, followed, standing)

    def _leave(self, zone: Zone, track: int, followed: _Followed, standing: _Standing) -> Event:
        entered, left = standing["entered"], followed["time"]
        dwell_s = None if entered is None or left is None else round(max(0.0, left - entered), 3)
        return self._event("leave", zone, track, followed) | {"dwell_s": dwell_s}

    def _event(
        self, kind: str, zone: Zone, track: int, followed: _Followed, direction: str | None = None
    ) -> Event:
        counts = self._counts.setdefault(zone.name, {})
        count = counts[direction or kind] = counts.get(direction or kind, 0) + 1
        box = [round(edge, 1) for edge in followed["box"]]
        event = {"kind": kind, "zone": zone.name, "track": track, "label": followed["label"], "box": box}
        if direction:
            return event | {"direction": direction, "count": count}
        inside = (one["polygons"].get(zone.name) for one in self._tracks.values())
        return event | {"count": count, "inside": sum(bool(one and one["side"]) for one in inside)}


def _clip(share: float) -> float:
    return min(max(share, _INSET), 1 - _INSET)


def _turn(start: Point, end: Point, point: Point) -> float:
    return (point[0] - start[0]) * (end[1] - start[1]) - (point[1] - start[1]) * (end[0] - start[0])


def _is_left(start: Point, end: Point, point: Point) -> bool:
    """For someone in the picture who faces from `start` to `end`."""
    return _turn(start, end, point) > 0


def _passes_between(start: Point, end: Point, one: Point, other: Point) -> bool:
    return _turn(start, end, one) * _turn(start, end, other) <= 0


def _direction(line: Zone, to_its_left: bool) -> str:
    """As the viewer sees it, whichever end of the line was written first."""
    across, down = line.points[1] - line.points[0]
    if abs(down) >= abs(across):
        return "right" if to_its_left == (down > 0) else "left"
    return "up" if to_its_left == (across > 0) else "down"
