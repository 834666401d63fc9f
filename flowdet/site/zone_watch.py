"""Turns one source's tracks into enter, leave and cross events.

Events are decided on a track's history, never on one box. When its path passes an edge, that moment is noted.
The event is made once the track is past the edge for certain and has what the zone asks of it, and it carries
the noted moment. The track then has to get a margin away from that edge before it can make another there.
`tools/score_tracking.py` measures a change to these rules.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowdet.detection.zone_shapes import Zone
from flowdet.site.history import History, Sighting, Untracked, When
from flowdet.site.outline import Outline
from flowdet.site.rest import Box, Rest, scaled, watched_s
from flowdet.site.tracking import Moment

Event = dict[str, Any]

_BREAK_S = 0.5  # a track's path no longer waits for more boxes when none has come for this long
_SETTLED_S = 1.0  # after this long on a polygon's other side, a track is there however near the edge it is
_LONGEST_REST_S = 1.0  # by which a lost track may be told of later, though with its own time
_ON_THE_LINE_S = 0.75  # one who stands on a line for longer crosses it only on stepping off


class Found(NamedTuple):
    """A box of a frame."""

    track: int  # negative if it is of no track
    box: Box
    label: str | None
    score: float | None
    held: bool  # it is repeated from an earlier frame, so it tells nothing new


@dataclass
class _Standing:
    """Where a track stands towards a zone."""

    side: bool  # as the events have it: inside a polygon, or to the left of a line
    armed: bool = True  # it has been clear of the edge since its last event
    through: bool = False  # it last changed sides between a line's ends, not round them
    entered_s: float | None = None
    passed: Sighting | None = None  # where its path went to the other side, if no event has told of that yet


@dataclass
class _Followed:
    history: History
    point: Sighting | None = None  # the newest of its path
    polygons: dict[str, _Standing] = field(default_factory=dict)
    lines: dict[str, _Standing] = field(default_factory=dict)

    @property
    def is_settled(self) -> bool:
        """Its path is known to its last box, and it has passed no edge that an event has yet to tell of."""
        standings = (*self.polygons.values(), *self.lines.values())
        return not self.history.has_points_to_come and not any(one.passed for one in standings)

    def state(self) -> list[Any]:
        standings = ({name: vars(one) for name, one in own.items()} for own in (self.polygons, self.lines))
        return [vars(self.history), self.point, *standings]

    @classmethod
    def restored(cls, state: Sequence[Any]) -> "_Followed":
        history, point, *stored = state
        polygons, lines = ({name: _Standing(**one) for name, one in own.items()} for own in stored)
        for standing in (*polygons.values(), *lines.values()):
            standing.passed = standing.passed and Sighting.restored(standing.passed)
        return cls(History.restored(history), point and Sighting.restored(point), polygons, lines)


class ZoneWatch:
    def __init__(self, zones: Sequence[Zone], margin: float, lost_s: float) -> None:
        self._zones, self._margin, self._lost_s = zones, margin, lost_s
        self._digests = {zone.name: zone.digest for zone in zones}
        self._tracks: dict[int, _Followed] = {}
        self._untracked = Untracked()
        self._counts: dict[str, dict[str, int]] = {}  # by zone, then by kind or direction
        self._now = When(0, None, 0.0)
        self._size = (0, 0)
        self._outlines: list[Outline] = []

    def state(self) -> dict[str, Any]:
        """It shares its parts with the watch, so pack it at once."""
        return {
            "tracks": [[track, followed.state()] for track, followed in self._tracks.items()],
            "untracked": self._untracked.frames,
            "counts": self._counts,
            "now": self._now,
            "size": self._size,
            "zones": self._digests,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tracks = {track: _Followed.restored(followed) for track, followed in state["tracks"]}
        self._untracked, self._counts = Untracked(state["untracked"]), state["counts"]
        self._now = When(*state["now"])
        if any(state["size"]):
            self._resize(tuple(state["size"]))
        before = state.get("zones", self._digests)  # earlier releases did not store them
        for followed in self._tracks.values():
            for standings in (followed.polygons, followed.lines):
                for removed in standings.keys() - self._digests.keys():
                    del standings[removed]
            for outline in self._outlines:
                if before.get(outline.zone.name) != self._digests[outline.zone.name]:
                    _place_anew(followed, outline)

    def update(
        self, moment: Moment, seconds: float, size: tuple[int, int], boxes: Sequence[Found]
    ) -> list[Event]:
        """The events that a frame of that width and height decides, `seconds` after the frame before."""
        if size != self._size:
            self._resize(size)
            self._untracked = Untracked()
        self._now = When(*moment, self._now.elapsed_s + seconds)
        step_s = watched_s(seconds, self._lost_s)
        seen = {one.track: one for one in boxes if one.track >= 0}
        events: list[Event] = []
        for track in [track for track in self._tracks if track not in seen]:
            events += self._miss(track, step_s)
        for one in seen.values():
            events += self._see(one, step_s)
        if not (boxes and all(one.held for one in boxes)):
            untracked = [self._sighting(one) for one in boxes if one.track < 0 and not one.held]
            self._untracked.add(untracked, self._now)
        return events

    @property
    def may_rest_s(self) -> float:
        """How long frames that only repeat the last boxes may go unseen. Zero while an event is pending."""
        if all(followed.is_settled for followed in self._tracks.values()):
            return min(_LONGEST_REST_S, self._lost_s / 2)
        return 0

    def repeat(self, moment: Moment, seconds: float) -> list[Event]:
        """As `update`, for a frame that holds the boxes of the one before."""
        in_sight = {
            track: one.history.last for track, one in self._tracks.items() if not one.history.unseen_s
        }
        boxes = [
            Found(track, last.box, last.label, last.score, held=True) for track, last in in_sight.items()
        ]
        return self.update(moment, seconds, self._size, boxes)

    def catch_up(self) -> list[Event]:
        """The events of the last few boxes, which would otherwise wait for more."""
        return [event for track in self._tracks for event in self._follow(track, 0, is_break=True)]

    def end_all(self, moment: Moment) -> list[Event]:
        """Ends every track, as the source or its file has ended at that frame."""
        events = self.catch_up()
        for track, followed in list(self._tracks.items()):
            if followed.history.unseen_s > self._lost_s:
                events += self._end(track, "lost")
            else:
                events += [one | {"index": moment[0], "time": moment[1]} for one in self._end(track, "ended")]
        self._untracked = Untracked()
        return events

    def _resize(self, size: tuple[int, int]) -> None:
        self._size, self._outlines = size, [Outline(zone, size) for zone in self._zones]

    def _in_shares(self, box: Box) -> list[float]:
        return scaled(box, 1 / self._size[0], 1 / self._size[1])

    def _sighting(self, found: Found) -> Sighting:
        (x1, _, x2, y2), (width, height) = found.box, self._size
        feet = min(max((x1 + x2) / 2 / width, 0.0), 1.0), min(max(y2 / height, 0.0), 1.0)
        return Sighting(self._now, found.box, feet, found.label, found.score)

    def _see(self, found: Found, step_s: float) -> Iterator[Event]:
        sighting, place = self._sighting(found), self._in_shares(found.box)
        if is_new := found.track not in self._tracks:
            self._tracks[found.track] = _Followed(History(sighting, Rest(place)))
        history = self._tracks[found.track].history
        if is_new:
            for earlier in self._untracked.take_start_of(sighting, self._size):
                history.add(earlier)
        history.last, history.unseen_s, history.rest = sighting, 0.0, history.rest.after(place, step_s)
        # The feet of a parked car seem to move when something hides its lower part.
        if is_new or not (found.held or history.rest.is_partly_hidden(place)):
            history.add(sighting)
        yield from self._follow(found.track, step_s, self._is_break(history))

    def _miss(self, track: int, step_s: float) -> Iterator[Event]:
        history = self._tracks[track].history
        history.unseen_s += step_s
        is_lost = history.unseen_s > history.rest.patience_s(self._lost_s)
        yield from self._follow(track, step_s, is_lost or self._is_break(history))
        if is_lost:
            yield from self._end(track, "lost")

    def _is_break(self, history: History) -> bool:
        return bool(history.recent) and self._now.elapsed_s - history.recent[-1].when.elapsed_s > _BREAK_S

    def _follow(self, track: int, step_s: float, is_break: bool) -> Iterator[Event]:
        """Takes the track along the new points of its path."""
        followed = self._tracks[track]
        history = followed.history
        for point in history.new_points(step_s, is_break):
            before, followed.point = followed.point, point
            for outline in self._outlines:
                standing = _move(followed, outline, before, point)
                if standing.passed or not standing.armed:
                    yield from self._decide(track, outline, standing, point)
        if is_break and followed.point and not history.unseen_s:  # It stands there, and time goes on.
            point = followed.point._replace(when=history.last.when)
            for outline in self._outlines:
                if (standing := _move(followed, outline, point, point)).passed:
                    yield from self._decide(track, outline, standing, point)

    def _decide(self, track: int, outline: Outline, standing: _Standing, point: Sighting) -> Iterator[Event]:
        zone, passed, (x1, y1, x2, y2) = outline.zone, standing.passed, point.box
        distance = outline.distance(point.feet)
        is_clear = distance > max(self._margin * max(x2 - x1, y2 - y1), outline.noise)
        standing.armed |= is_clear
        if passed is None or not standing.armed:
            return
        stayed_s = round(point.when.elapsed_s - passed.when.elapsed_s, 6)
        is_settled = not zone.is_line and stayed_s >= _SETTLED_S
        if distance <= outline.noise and not is_settled:
            if zone.is_line and stayed_s > _ON_THE_LINE_S:
                standing.passed = point
            return
        if zone.is_line and not standing.through:
            standing.side, standing.passed = not standing.side, None
            return
        history, is_leaving = self._tracks[track].history, standing.side and not zone.is_line
        if not is_leaving and not zone.admits(history.label, history.score, stayed_s):
            return
        standing.side, standing.passed = not standing.side, None
        standing.armed, standing.through = is_clear, False
        if zone.is_line:
            yield self._event("cross", zone, track, history, passed, outline.direction(standing.side))
        elif is_leaving:
            yield self._event("leave", zone, track, history, passed) | _farewell("left", standing, passed)
        else:
            standing.entered_s = passed.when.elapsed_s
            yield self._event("enter", zone, track, history, passed)

    def _end(self, track: int, cause: str) -> Iterable[Event]:
        followed = self._tracks.pop(track)
        history, last = followed.history, followed.history.last
        return [
            self._event("leave", zone, track, history, last) | _farewell(cause, standing, last)
            for zone in self._zones
            if (standing := followed.polygons.get(zone.name)) and standing.side
        ]

    def _event(
        self, kind: str, zone: Zone, track: int, history: History, at: Sighting, direction: str | None = None
    ) -> Event:
        counts = self._counts.setdefault(zone.name, {})
        count = counts[direction or kind] = counts.get(direction or kind, 0) + 1
        event = {
            "index": at.when.frame_index,
            "time": at.when.time,
            "kind": kind,
            "zone": zone.name,
            "track": track,
            "label": history.label,
            "score": history.score and round(history.score, 3),
            "box": [round(edge, 1) for edge in at.box],
        }
        if direction:
            return event | {"direction": direction, "count": count}
        inside = (one.polygons.get(zone.name) for one in self._tracks.values())
        return event | {"count": count, "inside": sum(bool(one and one.side) for one in inside)}


def _place_anew(followed: _Followed, outline: Outline) -> None:
    """A zone has been drawn or edited around a track. The track has not moved, so that makes no event."""
    zone, history = outline.zone, followed.history
    followed.lines.pop(zone.name, None)
    earlier = followed.polygons.pop(zone.name, None)
    if zone.is_line or not followed.point or not outline.side_of(followed.point.feet):
        return
    counts_here = zone.admits(history.label, history.score, math.inf)
    # One that was inside keeps the time of its entering, and one that is serving its dwell goes on with that.
    if earlier and (earlier.side or (earlier.passed and _is_dwelling(zone, earlier.passed, followed.point))):
        followed.polygons[zone.name] = earlier
    elif counts_here:
        followed.polygons[zone.name] = _Standing(side=True, armed=False)


def _is_dwelling(zone: Zone, since: Sighting, point: Sighting) -> bool:
    return point.when.elapsed_s - since.when.elapsed_s < zone.min_dwell_s


def _move(followed: _Followed, outline: Outline, before: Sighting | None, point: Sighting) -> _Standing:
    """Notes whether a step of the path has gone to the zone's other side, or has come back."""
    zone, side = outline.zone, outline.side_of(point.feet)
    standings = followed.lines if zone.is_line else followed.polygons
    if not (standing := standings.get(zone.name)):
        standing = standings[zone.name] = _Standing(side=zone.is_line and side)
    if side == standing.side:
        standing.passed = None
    elif before and outline.side_of(before.feet) != side:
        standing.passed = _passing(outline, before, point)
        standing.through = zone.is_line and outline.is_crossed(before.feet, point.feet)
    elif not standing.passed:
        standing.passed = point
    return standing


def _passing(outline: Outline, before: Sighting, after: Sighting) -> Sighting:
    """The first frame past the edge. If the track was hidden then, it is taken to have moved steadily."""
    frames = after.when.frame_index - before.when.frame_index
    if frames < 2:
        return after
    to_edge, from_edge = outline.distance(before.feet), outline.distance(after.feet)
    if not 0 < to_edge + from_edge < float("inf"):
        return after
    back = min(int(frames * from_edge / (to_edge + from_edge)), frames - 1)
    share = back / frames
    index, time, elapsed_s = after.when
    seconds = share * (elapsed_s - before.when.elapsed_s)
    when = When(index - back, None if time is None else round(time - seconds, 6), elapsed_s - seconds)
    box = [late + share * (early - late) for early, late in zip(before.box, after.box, strict=True)]
    return after._replace(when=when, box=box)


def _farewell(cause: str, standing: _Standing, at: Sighting) -> Event:
    """What only a `leave` has."""
    if standing.entered_s is None or at.when.time is None:
        return {"dwell_s": None, "cause": cause}
    return {"dwell_s": round(max(0.0, at.when.elapsed_s - standing.entered_s), 3), "cause": cause}
