"""Follows boxes from frame to frame, by their motion alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_TRACK = -1
LOST_S = 2.0

Table = NDArray[np.float64]

# The columns of the table of tracks.
ID, CLASS, UNSEEN_S, EVIDENCE, POSITION_VAR, COVAR, SPEED_VAR = range(7)
SHAPE, CENTRE, LOG_SIZE, VELOCITY = slice(7, 11), slice(7, 9), slice(9, 11), slice(11, 13)
_COLUMNS = 13

_BOX_NOISE = 0.08
_ACCELERATION = 0.5
_FIRST_SPEED = 3.0
_GATE = 10.0


class Tracker:
    def __init__(self, lost_s: float) -> None:
        self._lost_s = lost_s
        self._tracks: Table = np.empty((0, _COLUMNS))
        self._next_id = 1
        self._held_s = 0.0

    def state(self) -> dict[str, Any]:
        return {"tracks": self._tracks, "next_id": self._next_id, "held_s": self._held_s}

    def restore(self, state: dict[str, Any]) -> None:
        self._tracks, self._next_id, self._held_s = state["tracks"].copy(), state["next_id"], state["held_s"]

    def hold(self, seconds: float) -> None:
        """Time passes with no new detections."""
        self._held_s += seconds
        unseen = self._tracks[:, UNSEEN_S]
        unseen[unseen > 0] += seconds
        self._tracks = self._tracks[unseen <= self._lost_s]

    def update(self, seconds: float | None, boxes: Table, scores: Table, classes: Table) -> NDArray[np.int64]:
        if seconds is None:
            seconds, self._tracks = 0, self._tracks[:0]
        tracks = self._tracks
        dt, self._held_s = seconds + self._held_s, 0.0
        if dt > self._lost_s:
            dt, tracks[:, VELOCITY] = 0.1, 0
        tracks[:, CENTRE] += dt * tracks[:, VELOCITY]
        q = _ACCELERATION**2 * dt
        tracks[:, POSITION_VAR] += dt * (2 * tracks[:, COVAR] + dt * (tracks[:, SPEED_VAR] + q / 3))
        tracks[:, COVAR] += dt * (tracks[:, SPEED_VAR] + q / 2)
        tracks[:, SPEED_VAR] += q
        tracks[:, UNSEEN_S] += seconds
        sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6)
        shapes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sizes)])
        spread = tracks[:, POSITION_VAR] + _BOX_NOISE**2
        variance = np.full((len(tracks), 4), 0.15**2)
        variance[:, :2] = (spread * np.exp(tracks[:, LOG_SIZE].sum(axis=1)))[:, None]
        errors = shapes[None] - tracks[:, None, SHAPE]
        cost = 4 * np.log1p((errors**2 / variance[:, None]).sum(axis=2) / 4)
        cost += (np.log(spread / _BOX_NOISE**2) + 2 * (tracks[:, ID] < 0))[:, None]
        rows, columns = np.nonzero((cost < _GATE) & (tracks[:, CLASS, None] == classes))
        order = cost[rows, columns].argsort(kind="stable")
        pairs: dict[int, int] = {}
        taken = set()
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if row not in pairs and column not in taken:
                pairs[row] = column
                taken.add(column)
        rows, columns = np.array(list(pairs), int), np.array(list(pairs.values()), int)
        seen, error = tracks[rows], errors[rows, columns]
        gain, speed_gain = seen[:, POSITION_VAR] / spread[rows], seen[:, COVAR] / spread[rows]
        seen[:, CENTRE] += gain[:, None] * error[:, :2]
        seen[:, LOG_SIZE] += gain[:, None] * error[:, 2:]
        seen[:, VELOCITY] += speed_gain[:, None] * error[:, :2]
        seen[:, SPEED_VAR] -= speed_gain * seen[:, COVAR]
        seen[:, POSITION_VAR : COVAR + 1] *= 1 - gain[:, None]
        seen[:, UNSEEN_S] = 0
        for row in np.flatnonzero(seen[:, ID] < 0):
            seen[row, ID], self._next_id = self._next_id, self._next_id + 1
        tracks[rows] = seen
        ids = np.full(len(boxes), NO_TRACK)
        ids[columns] = seen[:, ID]
        born = np.zeros((len(boxes) - len(taken), _COLUMNS))
        born[:, ID], born[:, CLASS], born[:, SHAPE] = NO_TRACK, classes[ids < 0], shapes[ids < 0]
        born[:, POSITION_VAR], born[:, SPEED_VAR] = _BOX_NOISE**2, _FIRST_SPEED**2
        alive = tracks[:, UNSEEN_S] <= self._lost_s * (tracks[:, ID] > 0)
        self._tracks = np.vstack([tracks[alive], born])
        return ids
