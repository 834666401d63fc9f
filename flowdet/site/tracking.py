"""Follows boxes from frame to frame, by their motion alone.

A box goes to the track under which it is likeliest, and not to the one that it overlaps most: at a low frame
rate nothing overlaps. Scores are compared only with the source's other scores, so no threshold has to suit
the detector. `tools/score_tracking.py` measures a change to the constants.

Each track is a Kalman filter of constant velocity. Its lengths are in units of the track's own size and its
times in seconds, so the same constants serve any resolution and frame rate. It is plain Python, which is
quicker than NumPy for the few boxes that a frame usually has.
"""

import math
import operator
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from flowdet.detection.suppression import overlaps
from flowdet.media.video.frames import CLOCK_TIME
from flowdet.site.rest import Box, Rest, area, scaled, watched_s

NO_TRACK = -1

# Variances.
_CENTRE_NOISE = 0.07**2  # of a detector's box
_SIZE_NOISE = 0.12**2
_FIRST_SPEED = 4.0**2  # in sizes a second
_SPEED_DRIFT = 0.25**2  # gained in a second
_SIZE_DRIFT = 0.3**2

LOST_S = 3.0

_PADDING = 10  # pixels added to each size, as a tiny box trembles by more than its share
_MOST_PIXELS = 1e9

# Costs, as negative log-likelihoods.
_MOST_COST = 8.0  # a box that fits worse is something new
_MOST_DOUBT = 5.0  # how much of that a vague track can use up, or at a low frame rate nothing would match
_NEW_COURSE_COST = 3.0  # for a track that is unconfirmed, or has just turned
_WEAK_BOX_COST = 2.0
_OTHER_CLASS_COST = 3.0  # it decides only between boxes that fit, as a detector may waver between classes

_SAME_SHAPE = 0.35  # how far the logs of width and height may differ for a box of another class to fit
_SAME_THING_IOU = 0.8  # boxes of two classes that overlap by this much show one thing

# A box is worth 1 if its score is usual for the source, and 1/e for a standard deviation below that.
_EVIDENCE_NEEDED = 1.75
_PERSISTENCE_S = 0.5  # being there for this long is worth 1, at any score
_UNCONFIRMED_LOST_S = 0.15

_STANDSTILL_S = 1.0  # held for this long, things have stopped
_PAN_S = 0.3  # a shift of the whole picture is taken to have built up over this long
_PAN_NOISE = 0.5  # a shift whose square is under this share of its variance is none

STILLS_FPS = 15  # assumed of frames that have no time
_MOST_JITTER_S = 0.5

Moment = tuple[int, float | None]  # a frame's index and time


class Observation(NamedTuple):
    """A box, as the filter sees it."""

    x: float
    y: float
    log_width: float
    log_height: float
    kind: float  # its class
    worth: float  # from 0 to 1, by its score
    row: int  # in the frame's detections
    corners: Box


@dataclass(slots=True)
class TrackFilter:
    x: float
    y: float
    log_width: float
    log_height: float
    kind: float  # of its last box
    evidence: float  # the worth of all its boxes
    last_x: float  # of its last box
    last_y: float
    id: int = NO_TRACK
    unseen_s: float = 0.0
    vx: float = 0.0
    vy: float = 0.0
    # Both axes share their variances.
    centre_var: float = _CENTRE_NOISE
    covar: float = 0.0
    speed_var: float = _FIRST_SPEED
    size_var: float = _SIZE_NOISE
    is_parked: bool = False  # it is looked for only in its place, until it is seen again
    rest: Rest = field(kw_only=True)

    @classmethod
    def starting_at(cls, box: Observation) -> "TrackFilter":
        shape = (box.x, box.y, box.log_width, box.log_height)
        return cls(*shape, box.kind, box.worth, box.x, box.y, rest=Rest(box.corners))

    def turned(self) -> "TrackFilter":
        """Itself at its last box, with its course forgotten."""
        x, y = self.last_x, self.last_y
        shape = (x, y, self.log_width, self.log_height)
        return TrackFilter(
            *shape, self.kind, self.evidence, x, y, self.id, size_var=self.size_var, rest=self.rest
        )

    def park(self) -> None:
        """Leaves it where it stood, or else at its last box."""
        self.x, self.y = self.last_x, self.last_y
        if self.rest.is_still:
            self.x, self.y, self.log_width, self.log_height = _shape(self.rest.place)
        self.vx = self.vy = self.covar = 0.0
        self.centre_var, self.size_var, self.speed_var = _CENTRE_NOISE, _SIZE_NOISE, _FIRST_SPEED
        self.is_parked = True

    def scale(self, across: float, down: float) -> None:
        self.x, self.vx, self.last_x = self.x * across, self.vx * across, self.last_x * across
        self.y, self.vy, self.last_y = self.y * down, self.vy * down, self.last_y * down
        self.log_width += math.log(across)
        self.log_height += math.log(down)
        self.rest = self.rest._replace(place=scaled(self.rest.place, across, down))

    def predict(self, seconds: float) -> None:
        if self.is_parked:
            return
        drift = _SPEED_DRIFT * seconds
        self.x += seconds * self.vx
        self.y += seconds * self.vy
        self.centre_var += seconds * (2 * self.covar + seconds * (self.speed_var + drift / 3))
        self.covar += seconds * (self.speed_var + drift / 2)
        self.speed_var += drift
        self.size_var += _SIZE_DRIFT * seconds

    def correct(self, box: Observation) -> None:
        x, y, log_width, log_height, kind, worth, _, _ = box
        spread, dx, dy = self.centre_var + _CENTRE_NOISE, x - self.x, y - self.y
        gain, speed_gain = self.centre_var / spread, self.covar / spread
        size_gain = self.size_var / (self.size_var + _SIZE_NOISE)
        self.x += gain * dx
        self.y += gain * dy
        self.vx += speed_gain * dx
        self.vy += speed_gain * dy
        self.log_width += size_gain * (log_width - self.log_width)
        self.log_height += size_gain * (log_height - self.log_height)
        self.speed_var -= speed_gain * self.covar
        self.centre_var *= 1 - gain
        self.covar *= 1 - gain
        self.size_var *= 1 - size_gain
        self.evidence += worth
        self.unseen_s, self.last_x, self.last_y = 0.0, x, y
        self.kind, self.is_parked = kind, False

    def pixel_variance(self) -> float:
        """Of its next box's centre."""
        return (self.centre_var + _CENTRE_NOISE) * math.exp(self.log_width + self.log_height)

    def vagueness(self) -> float:
        """The negative log-likelihood of a box that fits it exactly."""
        return math.log1p(self.centre_var / _CENTRE_NOISE)

    def misfit(self, box: Observation, pixel_variance: float) -> float:
        """What the box's errors add to that. They follow Student's t, as a half-hidden object is far off."""
        dx, dy = box.x - self.x, box.y - self.y
        wider, taller = box.log_width - self.log_width, box.log_height - self.log_height
        # Widths vary more than heights: legs and arms swing sideways.
        size_errors = (wider * wider / 2 + taller * taller * 2) / (self.size_var + _SIZE_NOISE)
        return 4 * math.log1p(((dx * dx + dy * dy) / pixel_variance + size_errors) / 4)

    def has_shape_of(self, box: Observation) -> bool:
        return max(abs(box.log_width - self.log_width), abs(box.log_height - self.log_height)) < _SAME_SHAPE


def reach(misfit: float, pixel_variance: float) -> float:
    """The distance in pixels that alone makes that misfit."""
    return math.sqrt(4 * math.expm1(misfit / 4) * pixel_variance)


_values_of = operator.attrgetter(*(one.name for one in fields(TrackFilter) if not one.kw_only))

Pairs = dict[int, Observation]  # by the track's position in its list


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
        pairs = _associate(tracks, found, step_s)
        for position, track in enumerate(tracks):
            if position in pairs:
                track.correct(pairs[position])
                track.rest = track.rest.after(pairs[position].corners, seconds)
            else:
                track.unseen_s += seconds
        for box in _unpaired(found, pairs):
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
            found.append(Observation(*_shape(box), classes[row], worths[row], row, box))
    return found


def _shape(box: Box) -> tuple[float, float, float, float]:
    """Its centre, and the logs of its width and height."""
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, (y1 + y2) / 2, math.log(abs(x2 - x1) + _PADDING), math.log(abs(y2 - y1) + _PADDING)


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
    track, age_s = TrackFilter.starting_at(Observation(*_shape(box), 0, 1, 0, box)), 0.0
    for number, (frame_age_s, boxes) in enumerate(earlier):
        seconds, age_s = frame_age_s - age_s, frame_age_s
        track.predict(seconds)
        found = _observations(boxes, [0] * len(boxes), [1] * len(boxes))
        if pairs := _cheapest_pairs([track], [track.pixel_variance()], found):
            track.correct(pairs[0])
            yield number, pairs[0].row
        else:
            track.unseen_s += seconds
            if track.unseen_s > _UNCONFIRMED_LOST_S:
                return


def _associate(tracks: list[TrackFilter], found: Sequence[Observation], seconds: float) -> Pairs:
    """Gives tracks their boxes. It moves those that the camera, or a turn, has left in the wrong place."""
    variances = [track.pixel_variance() for track in tracks]
    pairs = _cheapest_pairs(tracks, variances, found)
    in_sight = [
        position
        for position, one in enumerate(tracks)
        if one.id != NO_TRACK and not (one.unseen_s or one.is_parked)
    ]

    dx, dy = _camera_shift([(tracks[at], variances[at], pairs[at]) for at in in_sight if at in pairs])
    if dx or dy:
        vx, vy = dx / (seconds + _PAN_S), dy / (seconds + _PAN_S)
        for track in (one for one in tracks if not one.is_parked):
            track.x, track.y, track.vx, track.vy = track.x + dx, track.y + dy, track.vx + vx, track.vy + vy
        if dx * dx + dy * dy > min(variances) / 4:  # a smaller shift would hardly change the pairs
            pairs = _cheapest_pairs(tracks, variances, found)

    # One that stands still may show only in part, as when the bus that hid it drives off.
    for position, track in enumerate(tracks if len(pairs) < len(found) else ()):
        if position not in pairs and track.id != NO_TRACK and track.rest.is_still:
            parts = [
                box
                for box in _unpaired(found, pairs)
                if box.kind == track.kind and track.rest.holds(box.corners)
            ]
            if parts:
                track.park()
                pairs[position] = max(parts, key=lambda box: area(box.corners))

    # One that was in sight and has no box may have stopped or turned, more sharply than the filter allows.
    if len(pairs) < len(found) and (missing := [position for position in in_sight if position not in pairs]):
        turned = [tracks[position].turned() for position in missing]
        for track in turned:
            track.predict(seconds)
        variances = [track.pixel_variance() for track in turned]
        for number, box in _cheapest_pairs(turned, variances, _unpaired(found, pairs), turned=True).items():
            tracks[missing[number]], pairs[missing[number]] = turned[number], box
    return pairs


def _unpaired(found: Sequence[Observation], pairs: Pairs) -> list[Observation]:
    taken = {box.row for box in pairs.values()}
    return [box for box in found if box.row not in taken]


def _cheapest_pairs(
    tracks: Sequence[TrackFilter],
    variances: Sequence[float],
    found: Sequence[Observation],
    turned: bool = False,
) -> Pairs:
    """Greedily: on MOTChallenge sequences the optimal assignment scored no better."""
    left_to_right = sorted(found)
    xs, candidates = [box.x for box in left_to_right], []
    for position, (track, variance) in enumerate(zip(tracks, variances, strict=True)):
        doubt = track.vagueness() + (
            _NEW_COURSE_COST if turned or track.is_parked or track.id == NO_TRACK else 0
        )
        allowed = _MOST_COST - min(doubt, _MOST_DOUBT)
        x, y, radius = track.x, track.y, reach(allowed, variance)
        for box in left_to_right[bisect(xs, x - radius) : bisect(xs, x + radius)]:
            if -radius < box.y - y < radius and (box.kind == track.kind or track.has_shape_of(box)):
                cost = track.misfit(box, variance) + _WEAK_BOX_COST * (1 - box.worth)
                if cost < allowed:
                    cost += doubt + (0 if box.kind == track.kind else _OTHER_CLASS_COST)
                    candidates.append((cost, position, box))
    pairs: Pairs = {}
    taken = set()
    for _, position, box in sorted(candidates):
        if position not in pairs and box.row not in taken:
            pairs[position] = box
            taken.add(box.row)
    return pairs


def _camera_shift(matches: Collection[tuple[TrackFilter, float, Observation]]) -> tuple[float, float]:
    """The error that tracks of these variances have in common, less what their noise would explain."""
    if len(matches) < 2:
        return 0, 0
    total = sum_x = sum_y = 0.0
    for track, variance, box in matches:
        dx, dy = box.x - track.x, box.y - track.y
        weight = 1 / (variance + (dx * dx + dy * dy) / 4)
        total, sum_x, sum_y = total + weight, sum_x + weight * dx, sum_y + weight * dy
    noise = _PAN_NOISE / total
    dx, dy = (mean - noise / mean if mean * mean > noise else 0 for mean in (sum_x / total, sum_y / total))
    return dx, dy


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
