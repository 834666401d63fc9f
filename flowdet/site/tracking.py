"""Follows boxes from frame to frame, by their motion alone: when a track begins, gets an id and ends.

Scores are compared only with the source's other scores, so no threshold has to suit the detector.
`tools/score_tracking.py` measures a change to the constants, here and in the filter and the matching.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from flowdet.detection.suppression import overlaps
from flowdet.media.video.frames import CLOCK_TIME
from flowdet.site.rest import Box, Rest, watched_s
from flowdet.site.track_filter import NO_TRACK, Observation, TrackFilter, shape_of
from flowdet.site.track_matching import associate, cheapest_pairs, unpaired

LOST_S = 3.0

_MOST_PIXELS = 1e9

_SAME_THING_IOU = 0.8  # boxes of two classes that overlap by this much show one thing

# A box is worth 1 if its score is usual for the source, and 1/e for a standard deviation below that.
_EVIDENCE_NEEDED = 1.75
_PERSISTENCE_S = 0.5  # being there for this long is worth 1, at any score
_UNCONFIRMED_LOST_S = 0.15

_STANDSTILL_S = 1.0  # held for this long, things have stopped

STILLS_FPS = 15  # assumed of frames that have no time
_MOST_JITTER_S = 0.5

Moment = tuple[int, float | None]  # a frame's index and time


_values_of = operator.attrgetter(*(one.name for one in fields(TrackFilter) if not one.kw_only))


class Tracker:
    def __init__(self, lost_s: float) -> None:
        self._lost_s = lost_s
        self._tracks: list[TrackFilter] = []
        self._next_id = 1
        self._held_s = 0.0
        self._score_sums = [0.0, 0.0, 0.0]  # over recent boxes: of 1, the score, and its square

    def state(self) -> dict[str, Any]:
        return {
            "tracks": [list(_values_of(track)) for track in self._tracks],
            "rests": [list(track.rest) for track in self._tracks],
            "next_id": self._next_id,
            "held_s": self._held_s,
            "score_sums": self._score_sums,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tracks = [
            TrackFilter(*values, rest=Rest(*rest))
            for values, rest in zip(state["tracks"], state["rests"], strict=True)
        ]
        self._next_id, self._held_s, self._score_sums = state["next_id"], state["held_s"], state["score_sums"]

    def scale(self, across: float, down: float) -> None:
        """The picture has become wider and higher by these factors."""
        for track in self._tracks:
            track.scale(across, down)

    def hold(self, seconds: float) -> None:
        """Time passes in which the detector rests. What it last saw is taken to be in sight still."""
        seconds = watched_s(seconds, self._lost_s)
        self._held_s = min(self._held_s + seconds, _STANDSTILL_S)
        for track in self._tracks:
            if track.unseen_s:
                track.unseen_s += seconds
            else:
                track.rest = track.rest.after(track.rest.place, seconds)
            if self._held_s == _STANDSTILL_S:
                track.vx = track.vy = 0.0

    def update(
        self,
        seconds: float | None,
        boxes: Sequence[Sequence[float]],
        scores: Sequence[float],
        classes: Sequence[float],
    ) -> list[int]:
        """Each box's id. `seconds` have passed since the last frame; with None, this one starts afresh."""
        needed = _EVIDENCE_NEEDED
        if seconds is None:
            seconds, self._tracks = 0.0, []
            needed /= 2  # these boxes cannot have been seen before
        elif seconds > self._lost_s:  # After an outage, only what is in the same place can be known again.
            seconds = watched_s(seconds, self._lost_s)
            for track in self._tracks:
                track.park()
        self._tracks = tracks = [track for track in self._tracks if self._survives(track, seconds)]
        step_s, self._held_s = seconds + self._held_s, 0.0
        for track in tracks:
            if track.unseen_s + seconds > self._lost_s and not track.is_parked:
                track.park()
            track.predict(step_s)

        found = _without_doubles(_observations(boxes, classes, self._worths(scores, step_s)), scores)
        pairs = associate(tracks, found, step_s)
        for position, track in enumerate(tracks):
            if position in pairs:
                track.correct(pairs[position])
                track.rest = track.rest.after(pairs[position].corners, seconds)
            else:
                track.unseen_s += seconds
        for box in unpaired(found, pairs):
            pairs[len(tracks)] = box
            tracks.append(TrackFilter.starting_at(box))

        ids = [NO_TRACK] * len(boxes)
        for position, box in pairs.items():
            track = tracks[position]
            if track.id == NO_TRACK and track.evidence >= needed:
                track.id, self._next_id = self._next_id, self._next_id + 1
            ids[box.row] = track.id
        return ids

    def _survives(self, track: TrackFilter, seconds: float) -> bool:
        is_believed = track.id != NO_TRACK or track.unseen_s <= _UNCONFIRMED_LOST_S
        return is_believed and track.unseen_s + seconds <= track.rest.patience_s(self._lost_s)

    def _worths(self, scores: Sequence[float], seconds: float) -> list[float]:
        if not scores:
            return []
        added = (len(scores), sum(scores), sum(score * score for score in scores))
        self._score_sums = [0.99 * old + new for old, new in zip(self._score_sums, added, strict=True)]
        count, total, squares = self._score_sums
        usual, least = total / count, min(1.0, seconds / _PERSISTENCE_S)
        deviation = math.sqrt(max(squares / count - usual**2, (0.05 * usual) ** 2, 1e-12))
        return [
            1.0 if score >= usual else max(least, math.exp((score - usual) / deviation)) for score in scores
        ]


def _observations(
    boxes: Sequence[Sequence[float]], classes: Sequence[float], worths: Sequence[float]
) -> list[Observation]:
    """Of the boxes that have a place: none with NaN, for one."""
    found = []
    for row, box in enumerate(boxes):
        if abs(box[2] - box[0]) + abs(box[3] - box[1]) < _MOST_PIXELS:
            found.append(Observation(*shape_of(box), classes[row], worths[row], row, box))
    return found


def _without_doubles(found: list[Observation], scores: Sequence[float]) -> list[Observation]:
    """NMS works within each class, so a pickup can have a box as a car and another as a truck."""
    if len({box.kind for box in found}) < 2:
        return found
    corners = np.array([box.corners for box in found], float)
    is_close = np.triu(overlaps(corners, corners) > _SAME_THING_IOU, 1)
    doubles = {
        min(found[one].row, found[other].row, key=scores.__getitem__)
        for one, other in np.argwhere(is_close).tolist()
        if found[one].kind != found[other].kind
    }
    return [box for box in found if box.row not in doubles]


def trace_back(box: Box, earlier: Iterable[tuple[float, Sequence[Box]]]) -> Iterator[tuple[int, int]]:
    """Follows a box back in time, through frames that are given newest first as their age and their boxes.

    It yields the number of each frame in which the thing was seen, and the row of its box there.
    """
    track, age_s = TrackFilter.starting_at(Observation(*shape_of(box), 0, 1, 0, box)), 0.0
    for number, (frame_age_s, boxes) in enumerate(earlier):
        seconds, age_s = frame_age_s - age_s, frame_age_s
        track.predict(seconds)
        found = _observations(boxes, [0] * len(boxes), [1] * len(boxes))
        if pairs := cheapest_pairs([track], [track.pixel_variance()], found):
            track.correct(pairs[0])
            yield number, pairs[0].row
        else:
            track.unseen_s += seconds
            if track.unseen_s > _UNCONFIRMED_LOST_S:
                return


def seconds_between(before: Moment, now: Moment) -> float | None:
    """Always over zero. None where time goes back, as it does at the start of the next clip.

    A camera's time goes back only when the clock is set, and its view is then still the same.
    """
    (index_before, time_before), (index, time) = before, now
    if time is not None and time_before is not None:
        if 0 < time - time_before < math.inf:
            return float(time - time_before)
        if time_before - time > _MOST_JITTER_S and time_before < CLOCK_TIME:
            return None
    return max(1, index - index_before) / STILLS_FPS
