"""Follows boxes from frame to frame, by their motion alone.

Each track has a Kalman filter of constant velocity. A box goes to the track under which it is likeliest,
and not to the one that it overlaps most: at a low frame rate nothing overlaps. Lengths are in units of the
track's own size, times in seconds, and scores are compared only with other scores. So the same constants
serve any resolution, frame rate and detector. `tools/score_tracking.py` measures a change to them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_TRACK = -1
LOST_S = 3.0

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

# A track is a row of one array, which makes both a step and a snapshot cheap. A box's shape is its centre
# and the logarithms of its width and height. Both axes share their variances.
ID, CLASS, UNSEEN_S, EVIDENCE, CENTRE_VAR, COVAR, SPEED_VAR, SIZE_VAR = range(8)
SHAPE, CENTRE, LOG_SIZE = slice(8, 12), slice(8, 10), slice(10, 12)
VELOCITY, LAST_CENTRE = slice(12, 14), slice(14, 16)
_COLUMNS = 16

# The model, as standard deviations.
_CENTRE_NOISE = 0.07  # of a detector's box
_SIZE_NOISE = 0.12
_WIDTH_AND_HEIGHT = np.array([2, 0.5])  # their parts in the size's variance: legs and arms swing sideways
_FIRST_SPEED = 4.0  # sizes a second
_SPEED_DRIFT = 0.25  # in a second
_SIZE_DRIFT = 0.3
_PADDING = 10  # pixels added to each size, as a tiny box trembles by more than its share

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
_PAN_DOUBT = 0.5  # a shift under this share of its own variance is noise


class Tracker:
    def __init__(self, lost_s: float) -> None:
        self._lost_s = lost_s
        self._tracks: Floats = np.empty((0, _COLUMNS))
        self._next_id = 1
        self._held_s = 0.0
        self._score_sums = [0.0, 0.0, 0.0]  # over recent boxes: of 1, the score, and its square

    def state(self) -> dict[str, Any]:
        numbers = [self._next_id, self._held_s, *self._score_sums]
        return {"tracks": self._tracks.copy(), "numbers": numbers}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tracks = state["tracks"].copy()
        self._next_id, self._held_s, *self._score_sums = state["numbers"]

    def hold(self, seconds: float) -> None:
        """Time passes in which the detector rests. What it last saw is taken to be in sight still."""
        self._held_s = min(self._held_s + seconds, _STANDSTILL_S)
        if self._held_s == _STANDSTILL_S:
            self._tracks[:, VELOCITY] = 0
        unseen_s = self._tracks[:, UNSEEN_S]
        unseen_s[unseen_s > 0] += seconds

    def update(self, seconds: float | None, boxes: Floats, scores: Floats, classes: Floats) -> NDArray[Any]:
        """Each box's id. `seconds` have passed since the last frame; with None, this one starts afresh."""
        afresh = seconds is None or seconds > self._lost_s
        seconds = 0 if afresh else seconds or 0
        tracks = self._tracks[:0] if afresh else self._survivors(seconds)
        step_s, self._held_s = seconds + self._held_s, 0.0

        found = _new_tracks(boxes, classes)
        # A first frame's boxes count double, as they cannot have been seen before.
        found[:, EVIDENCE] = self._evidence(scores, seconds) * (2 if afresh else 1)
        _predict(tracks, step_s)
        rows, columns = _associate(tracks, found, step_s)
        tracks[:, UNSEEN_S] += seconds
        tracks[rows] = _corrected(tracks[rows], found[columns])

        row_of_box = np.full(len(found), -1)
        row_of_box[columns] = rows
        if len(new := (row_of_box < 0).nonzero()[0]):
            row_of_box[new] = len(tracks) + np.arange(len(new))
            tracks = np.concatenate([tracks, found[new]])
        for row in ((tracks[:, ID] == NO_TRACK) & (tracks[:, EVIDENCE] >= _EVIDENCE_NEEDED)).nonzero()[0]:
            tracks[row, ID], self._next_id = self._next_id, self._next_id + 1
        self._tracks = tracks
        return tracks[row_of_box, ID].astype(np.int64)

    def _survivors(self, seconds: float) -> Floats:
        tracks, unseen_s = self._tracks, self._tracks[:, UNSEEN_S]
        is_believed = (tracks[:, ID] != NO_TRACK) | (unseen_s <= _UNCONFIRMED_LOST_S)
        return tracks[is_believed & (unseen_s + seconds <= self._lost_s)]

    def _evidence(self, scores: Floats, seconds: float) -> Floats:
        if not len(scores):
            return scores
        added = (len(scores), float(scores.sum()), float(scores @ scores))
        self._score_sums = [0.99 * old + new for old, new in zip(self._score_sums, added, strict=True)]
        count, total, squares = self._score_sums
        usual = total / count
        deviation = max(squares / count - usual**2, (0.05 * usual) ** 2, 1e-12) ** 0.5
        worth: Floats = np.exp(np.minimum(0, scores - usual) / deviation)
        return np.maximum(worth, min(1, seconds / _PERSISTENCE_S))


def _new_tracks(boxes: Floats, classes: Floats) -> Floats:
    """The track that each box would start."""
    tracks = np.zeros((len(boxes), _COLUMNS))
    tracks[:, ID], tracks[:, CLASS] = NO_TRACK, classes
    tracks[:, CENTRE_VAR : SIZE_VAR + 1] = _CENTRE_NOISE**2, 0, _FIRST_SPEED**2, _SIZE_NOISE**2
    tracks[:, CENTRE] = tracks[:, LAST_CENTRE] = (boxes[:, :2] + boxes[:, 2:]) / 2
    tracks[:, LOG_SIZE] = np.log(np.abs(boxes[:, 2:] - boxes[:, :2]) + _PADDING)
    return tracks


def _predict(tracks: Floats, seconds: float) -> None:
    drift, covar, speed_var = _SPEED_DRIFT**2 * seconds, tracks[:, COVAR], tracks[:, SPEED_VAR]
    tracks[:, CENTRE] += seconds * tracks[:, VELOCITY]
    tracks[:, CENTRE_VAR] += seconds * (2 * covar + seconds * (speed_var + drift / 3))
    covar += seconds * (speed_var + drift / 2)
    speed_var += drift
    tracks[:, SIZE_VAR] += _SIZE_DRIFT**2 * seconds


def _corrected(tracks: Floats, found: Floats) -> Floats:
    """Each track with the box of the same row."""
    error = found[:, SHAPE] - tracks[:, SHAPE]
    spread = tracks[:, CENTRE_VAR, None] + _CENTRE_NOISE**2
    gain, speed_gain = tracks[:, CENTRE_VAR, None] / spread, tracks[:, COVAR, None] / spread
    size_gain = tracks[:, SIZE_VAR, None] / (tracks[:, SIZE_VAR, None] + _SIZE_NOISE**2)
    tracks[:, CENTRE] += gain * error[:, :2]
    tracks[:, VELOCITY] += speed_gain * error[:, :2]
    tracks[:, LOG_SIZE] += size_gain * error[:, 2:]
    tracks[:, SPEED_VAR] -= speed_gain[:, 0] * tracks[:, COVAR]
    tracks[:, CENTRE_VAR : COVAR + 1] *= 1 - gain
    tracks[:, SIZE_VAR] *= 1 - size_gain[:, 0]
    tracks[:, EVIDENCE] += found[:, EVIDENCE]
    tracks[:, UNSEEN_S], tracks[:, LAST_CENTRE] = 0, found[:, CENTRE]
    return tracks


def _associate(tracks: Floats, found: Floats, seconds: float) -> tuple[Rows, Rows]:
    """Rows of `tracks`, and the rows of `found` that go with them. It may move the tracks."""
    if not len(tracks) or not len(found):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    variance = _centre_variance(tracks)
    rows, columns = _cheapest_pairs(_costs(tracks, variance, found))
    in_sight = (tracks[:, ID] != NO_TRACK) & (tracks[:, UNSEEN_S] == 0)
    if len(steady := in_sight[rows].nonzero()[0]) > 1:
        errors = found[columns[steady], CENTRE] - tracks[rows[steady], CENTRE]
        shift = _camera_shift(errors, variance[rows[steady]])
        tracks[:, CENTRE] += shift
        tracks[:, VELOCITY] += shift / (seconds + _PAN_S)
        if shift @ shift > variance.min() / 4:  # a smaller one would hardly change the pairs
            rows, columns = _cheapest_pairs(_costs(tracks, variance, found))

    # One that was in sight and has no box may have stopped or turned, more sharply than the model allows.
    in_sight[rows] = False
    if len(columns) < len(found) and len(missing := in_sight.nonzero()[0]):
        turned, spare = tracks[missing], np.delete(np.arange(len(found)), columns)
        turned[:, CENTRE], turned[:, VELOCITY] = turned[:, LAST_CENTRE], 0
        turned[:, CENTRE_VAR : SPEED_VAR + 1] = _CENTRE_NOISE**2, 0, _FIRST_SPEED**2
        _predict(turned, seconds)
        more_rows, more_columns = _cheapest_pairs(
            _costs(turned, _centre_variance(turned), found[spare], turned=True)
        )
        tracks[missing[more_rows]] = turned[more_rows]
        rows, columns = np.append(rows, missing[more_rows]), np.append(columns, spare[more_columns])
    return rows, columns


def _centre_variance(tracks: Floats) -> Floats:
    """Of the next box's centre, in square pixels."""
    area: Floats = np.exp(tracks[:, LOG_SIZE].sum(axis=1))
    return (tracks[:, CENTRE_VAR] + _CENTRE_NOISE**2) * area


def _costs(tracks: Floats, variance: Floats, found: Floats, turned: bool = False) -> Floats:
    """[track, box], infinite where they cannot go together.

    Errors follow Student's t, of 4 degrees of freedom, because a half-hidden object's box is far off.
    """
    weights = np.empty((len(tracks), 1, 4))
    weights[:, 0, :2] = 1 / variance[:, None]
    weights[:, 0, 2:] = 1 / ((tracks[:, SIZE_VAR, None] + _SIZE_NOISE**2) * _WIDTH_AND_HEIGHT)
    errors = found[:, SHAPE].T.copy() - tracks[:, SHAPE, None]
    misfit = 4 * np.log1p((weights / 4 @ (errors * errors))[:, 0])
    misfit += _WEAK_BOX_COST * (1 - found[:, EVIDENCE])
    doubt = np.log1p(tracks[:, CENTRE_VAR, None] / _CENTRE_NOISE**2)
    doubt += _NEW_COURSE_COST * (turned or tracks[:, ID, None] == NO_TRACK)
    fits = misfit < _MOST_COST - np.minimum(doubt, _MOST_DOUBT)
    return np.where(fits & (tracks[:, CLASS, None] == found[:, CLASS]), misfit + doubt, np.inf)


def _cheapest_pairs(costs: Floats) -> tuple[Rows, Rows]:
    """Greedily: on MOTChallenge sequences the optimal assignment scored no better."""
    rows, columns = np.isfinite(costs).nonzero()
    order = costs[rows, columns].argsort(kind="stable")
    column_of: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in column_of and column not in taken:
            column_of[row] = column
            taken.add(column)
    return np.array(list(column_of), np.intp), np.array(list(column_of.values()), np.intp)


def _camera_shift(errors: Floats, variance: Floats) -> Floats:
    """What some tracks' errors [n,2] have in common, less what their noise would explain."""
    weights = 1 / (variance + (errors * errors).sum(axis=1) / 4)
    total = weights.sum()
    shift = weights @ errors / total
    shrunk: Floats = shift * np.maximum(0, 1 - _PAN_DOUBT / (shift * shift * total + 1e-12))
    return shrunk
