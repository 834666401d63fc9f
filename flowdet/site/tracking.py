"""Follows boxes from frame to frame, by their motion alone.

A box goes to the track under which it is likeliest, and not to the one that it overlaps most: at a low frame
rate nothing overlaps. Scores are compared only with the source's other scores, so no threshold has to suit
the detector. `tools/score_tracking.py` measures a change to the constants, here or in the filter.
"""

import math
import operator
from bisect import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

from flowdet.site.track_filter import NO_TRACK, Observation, TrackFilter, reach

LOST_S = 3.0

_PADDING = 10  # pixels added to each size, as a tiny box trembles by more than its share
_MOST_PIXELS = 1e9

# Costs, as negative log-likelihoods.
_MOST_COST = 8.0  # a box that fits worse is something new
_MOST_DOUBT = 5.0  # how much of that a vague track can use up, or at a low frame rate nothing would match
_NEW_COURSE_COST = 3.0  # for a track that is unconfirmed, or has just turned
_WEAK_BOX_COST = 2.0

# A box is worth 1 if its score is usual for the source, and 1/e for a standard deviation below that.
_EVIDENCE_NEEDED = 1.75
_PERSISTENCE_S = 0.5  # being there for this long is worth 1, at any score
_UNCONFIRMED_LOST_S = 0.15

_STANDSTILL_S = 1.0  # held for this long, things have stopped
_PAN_S = 0.3  # a shift of the whole picture is taken to have built up over this long
_PAN_NOISE = 0.5  # a shift whose square is under this share of its variance is none

_values_of = operator.attrgetter(*(field.name for field in fields(TrackFilter)))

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
            "next_id": self._next_id,
            "held_s": self._held_s,
            "score_sums": self._score_sums,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tracks = [TrackFilter(*values) for values in state["tracks"]]
        self._next_id, self._held_s, self._score_sums = state["next_id"], state["held_s"], state["score_sums"]

    def hold(self, seconds: float) -> None:
        """Time passes in which the detector rests. What it last saw is taken to be in sight still."""
        self._held_s = min(self._held_s + seconds, _STANDSTILL_S)
        for track in self._tracks:
            if track.unseen_s:
                track.unseen_s += seconds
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
        if seconds is None or seconds > self._lost_s:
            seconds, self._tracks = 0.0, []
            needed /= 2  # these boxes cannot have been seen before
        self._tracks = tracks = [track for track in self._tracks if self._survives(track, seconds)]
        step_s, self._held_s = seconds + self._held_s, 0.0
        for track in tracks:
            track.predict(step_s)

        found = _observations(boxes, classes, self._worths(scores, seconds))
        pairs = _associate(tracks, found, step_s)
        for position, track in enumerate(tracks):
            if position in pairs:
                track.correct(pairs[position])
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
        return is_believed and track.unseen_s + seconds <= self._lost_s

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
    for row, (x1, y1, x2, y2) in enumerate(boxes):
        width, height = abs(x2 - x1) + _PADDING, abs(y2 - y1) + _PADDING
        if width + height < _MOST_PIXELS:
            x, y = (x1 + x2) / 2, (y1 + y2) / 2
            found.append(Observation(x, y, math.log(width), math.log(height), classes[row], worths[row], row))
    return found


def _associate(tracks: list[TrackFilter], found: Sequence[Observation], seconds: float) -> Pairs:
    """Gives tracks their boxes. It moves those that the camera, or a turn, has left in the wrong place."""
    variances = [track.pixel_variance() for track in tracks]
    pairs = _cheapest_pairs(tracks, variances, found)
    in_sight = [position for position, one in enumerate(tracks) if one.id != NO_TRACK and not one.unseen_s]

    dx, dy = _camera_shift([(tracks[at], variances[at], pairs[at]) for at in in_sight if at in pairs])
    if dx or dy:
        vx, vy = dx / (seconds + _PAN_S), dy / (seconds + _PAN_S)
        for track in tracks:
            track.x, track.y, track.vx, track.vy = track.x + dx, track.y + dy, track.vx + vx, track.vy + vy
        if dx * dx + dy * dy > min(variances) / 4:  # a smaller shift would hardly change the pairs
            pairs = _cheapest_pairs(tracks, variances, found)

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
        doubt = track.vagueness() + (_NEW_COURSE_COST if turned or track.id == NO_TRACK else 0)
        allowed = _MOST_COST - min(doubt, _MOST_DOUBT)
        x, y, radius = track.x, track.y, reach(allowed, variance)
        for box in left_to_right[bisect(xs, x - radius) : bisect(xs, x + radius)]:
            if -radius < box.y - y < radius and box.kind == track.kind:
                cost = track.misfit(box, variance) + _WEAK_BOX_COST * (1 - box.worth)
                if cost < allowed:
                    candidates.append((cost + doubt, position, box))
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
