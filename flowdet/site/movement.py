"""Whether anything has moved between the pictures of a still camera, and where."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

SAMPLES = 4  # a cell is the mean of this many pixels squared, which takes most of the noise out
_NOISE_MARGIN = 6  # standard deviations; the median step between two cells of noise is about one

# A change stays recent for this long and this many looks, so that a thing which has come can be confirmed.
_RECENT_S = 2.0
_RECENT_LOOKS = 3
_LONG_AGO = 254  # looks; their count stops here, so that it fits a byte

# At a low bit rate each key frame redraws edges, by up to about this share of their contrast.
_CODING_ERROR = 0.25


@dataclass
class Gate:
    """Tells which of a camera's frames are worth a look. Its settings are the options of `motion`."""

    every_s: float = 5
    linger_s: float = 0.5
    contrast: float = 12
    cells: int = 2
    width: int = 96
    ignore: Sequence[Sequence[float]] = ()

    def __post_init__(self) -> None:
        # Frames are compared with one that was looked at, so that slow movement adds up until it counts.
        self._seen: Mapping[str, NDArray[Any]] = {}
        self._seen_at = self._moved_at = -math.inf

    def also_ignoring(self, areas: Sequence[Sequence[float]]) -> "Gate":
        return replace(self, ignore=[*self.ignore, *areas])

    def passes(self, now: Mapping[str, NDArray[Any]], time: float) -> bool:
        """Takes each frame's thumbnails, by port."""
        starts_anew = time < self._seen_at or now.keys() != self._seen.keys()
        if starts_anew or any(
            changed_cells(self._seen[port], now[port], self.contrast, self.ignore) >= self.cells
            for port in now
        ):
            self._moved_at = time
        elif time - self._seen_at < self.every_s:
            return time - self._moved_at < self.linger_s
        self._seen, self._seen_at = now, time
        return True

    def state(self) -> dict[str, Any]:
        return {"seen": self._seen, "seen_at": self._seen_at, "moved_at": self._moved_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._seen, self._seen_at, self._moved_at = state["seen"], state["seen_at"], state["moved_at"]


class RecentChanges:
    """Which cells of a picture have changed in the detector's last few looks.

    Each cell is compared with what it was when it last changed, so the slowest movement adds up. The test is
    keener than the one that wakes the detector, as a change that it overlooks hides an object.
    """

    def __init__(self, state: Mapping[str, Any] | None = None) -> None:
        self.settled: dict[str, NDArray[Any]] = state["settled"] if state else {}
        self.looks_since: NDArray[np.uint8] | None = state["looks_since"] if state else None  # a cell changed
        self.ages_s: list[float] = state["ages_s"] if state else []  # of the looks of the last _RECENT_S

    def after(self, now: Mapping[str, NDArray[Any]], seconds: float, contrast: float) -> NDArray[np.bool_]:
        """Takes the thumbnails of a look, that long after the one before."""
        if self.looks_since is None:
            self.looks_since = np.zeros(next(iter(now.values())).shape, np.uint8)
        self.looks_since = since = np.minimum(self.looks_since + np.uint8(1), np.uint8(_LONG_AGO))
        earlier = [age + seconds for age in self.ages_s if age + seconds < _RECENT_S]
        self.ages_s = [0.0, *earlier][:_LONG_AGO]
        for port, picture in now.items():
            if port not in self.settled or self.settled[port].shape != picture.shape:
                self.settled[port], since[:] = picture, 0
                continue
            least = np.maximum(contrast / 2, _CODING_ERROR * _local_range(self.settled[port]))
            changed, difference = _changes(self.settled[port], picture, least)
            relit = (picture - difference).round().clip(0, 255).astype(np.uint8)
            self.settled[port] = np.where(changed, picture, relit)
            on_grid = cv2.resize(changed.astype(np.uint8), since.shape[::-1], interpolation=cv2.INTER_NEAREST)
            since[on_grid > 0] = 0
        return np.asarray(since < max(_RECENT_LOOKS, len(self.ages_s)))


def _local_range(cells: NDArray[Any]) -> NDArray[Any]:
    """For each cell, the lightest less the darkest of it and its neighbours."""
    return cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def thumbnail(image: NDArray[Any], width: int) -> NDArray[Any]:
    """Grey, and `width` cells across."""
    height = max(2, round(width * image.shape[0] / image.shape[1]))
    sampled = cv2.resize(image, (width * SAMPLES, height * SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY) if sampled.ndim == 3 else sampled
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def changed_cells(
    before: NDArray[Any], now: NDArray[Any], contrast: float, ignore: Sequence[Sequence[float]] = ()
) -> int:
    """How many cells of a thumbnail differ by more than `contrast`, and by more than its noise explains."""
    if before.shape != now.shape:
        return now.size
    if cv2.norm(before, now, cv2.NORM_INF) <= contrast:  # as it mostly is, and quick to tell
        return 0
    return int(np.count_nonzero(_changes(before, now, contrast, ignore)[0]))


def _changes(
    before: NDArray[Any],
    now: NDArray[Any],
    contrast: float | NDArray[Any],
    ignore: Sequence[Sequence[float]] = (),
) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Whether each cell has changed, and by how many grey levels it differs.

    The gain and offset that best match the two are taken out first. That leaves nothing of a change of light
    or exposure, nor of the blank picture and the new level that a thermal camera's shutter gives.
    """
    height, width = now.shape
    watched, difference = np.ones(now.shape, bool), np.zeros(now.shape, np.float32)
    for x1, y1, x2, y2 in ignore:
        watched[int(y1 * height) : int(y2 * height) + 1, int(x1 * width) : int(x2 * width) + 1] = False
    old, new = before[watched].astype(np.float32), now[watched].astype(np.float32)
    if len(new) < 2:
        return difference > 0, difference
    old, new = old - old.mean(), new - new.mean()
    difference[watched] = rest = new - old * (new @ old / max(old @ old, 1))
    # Noise differs from cell to cell, unlike an object, even one that fills the picture.
    noise = np.median(np.abs(rest[1::7] - rest[:-1:7]))
    changed = np.abs(difference) > np.maximum(contrast, _NOISE_MARGIN * noise)
    # Compression makes single cells flicker all over the picture, so each needs a neighbour.
    around = cv2.boxFilter(
        changed.astype(np.uint8), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    return changed & (around > 1), difference
