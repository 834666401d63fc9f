"""The `motion` node, and the test of whether anything has moved between two pictures of a still camera."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.with_model import EITHER_PICTURE, ONE_PICTURE
from flowdet.errors import OptionError
from flowdet.media.image.fed import as_read
from flowdet.node import Fact, Frame, Node, Outputs, Tensor, Traits, tally
from flowdet.site.track import Seconds

_Share = Annotated[float, Field(ge=0, le=1)]
Area = tuple[_Share, _Share, _Share, _Share]

OWN_IGNORE: Fact[list[Area]] = Fact("own ignore", of_source=True)
"""The option `ignore` of the camera whose frames these are."""

_PORTS = ("rgb", "ir")
_PICTURE = [Tensor("uint8", (None, None, 3)), Tensor("uint8", (None, None))]

_SAMPLES = 4  # a cell is the mean of this many pixels squared, which takes most of the noise out
_NOISE_MARGIN = 6  # standard deviations; the median step between two cells of noise is about one

# A change stays recent for this long and this many looks, so that a thing which has come can be confirmed.
_RECENT_S = 2.0
_RECENT_LOOKS = 3
_HOT = 255

# At a low bit rate each key frame redraws edges, by up to about this share of their contrast.
_CODING_ERROR = 0.25


class Motion(Node):
    """Passes a still camera's pictures on to the detector only when something moves, and now and then anyway.

    Either picture of a pair can wake it. Noise, a change of light or exposure, and a thermal shutter do not.
    Where a camera has one picture, the other output is black for a detector of pairs, and that same picture
    for a detector of one. Follow the detector with `hold`, so that the skipped frames stay in the results.
    `changed`, for `hold`, is a coarse grid that is true where the picture has lately changed. Stills always
    pass.

    motion:
      type: motion
      inputs: {rgb: read.rgb, ir: read.ir}
    """

    inputs = optional = _PORTS
    outputs = (*_PORTS, "changed")
    accepts = {"rgb": _PICTURE, "ir": _PICTURE}
    gives = {**accepts, "changed": Tensor("bool", (None, None))}
    per_source = True
    traits = Traits(from_feed=dict.fromkeys(inputs, as_read))

    every_s: Seconds = 5
    """The longest that it skips frames. 0 passes every frame."""
    linger_s: Seconds = 0.5
    """How long it goes on passing frames after the last movement."""
    contrast: Annotated[float, Field(gt=0, le=255)] = 12
    """How many grey levels a cell must change by. In a noisy picture it takes more."""
    cells: Annotated[int, Field(ge=2)] = 2
    """How many cells must change. One that touches no other is not counted."""
    width: Annotated[int, Field(ge=8, le=640)] = 96
    """How many cells the picture is across. Raise it for objects under a sixtieth of the picture's width."""
    ignore: list[Area] = []
    """Areas [x1, y1, x2, y2], in shares of the picture, where movement does not count, such as its clock.
    A `camera`'s own `ignore` adds to them."""

    def preflight(self) -> None:
        check_areas(self.ignore)

    def output_facts(self, source: str) -> dict[str, Any]:
        return {port: {EITHER_PICTURE: True} for port in _PORTS}

    def setup(self) -> None:
        # Frames are compared with one that the detector saw, so that slow movement adds up until it counts.
        self._seen: dict[str, NDArray[Any]] = {}
        self._seen_at = self._moved_at = self._passed_at = -math.inf
        self._recent = RecentChanges()
        own = (self.facts_at(port, OWN_IGNORE).get(self.source_name) for port in _PORTS)
        self._ignored = [*self.ignore, *next(filter(None, own), [])]

    def process(
        self, frame: Frame, rgb: NDArray[Any] | None = None, ir: NDArray[Any] | None = None
    ) -> Outputs:
        pictures = {port: picture for port, picture in (("rgb", rgb), ("ir", ir)) if picture is not None}
        if not pictures:
            return None
        if frame.time is None:
            return self._pair(pictures)
        now = {port: thumbnail(picture, self.width) for port, picture in pictures.items()}
        if self.every_s and not self._is_worth_a_look(now, frame.time):
            tally("skipped")
            return None
        seconds, self._passed_at = abs(frame.time - self._passed_at), frame.time
        return self._pair(pictures) | {"changed": self._recent.after(now, seconds, self.contrast)}

    def _pair(self, pictures: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        pair, lone = dict(pictures), next(iter(pictures.values()))
        for port in _PORTS:
            if port not in pair:
                pair[port] = lone if self.need_at(port, ONE_PICTURE) else np.zeros(lone.shape[:2], np.uint8)
        return pair

    def _is_worth_a_look(self, now: dict[str, NDArray[Any]], time: float) -> bool:
        starts_anew = time < self._seen_at or now.keys() != self._seen.keys()
        if starts_anew or any(
            changed_cells(self._seen[port], now[port], self.contrast, self._ignored) >= self.cells
            for port in now
        ):
            self._moved_at = time
        elif time - self._seen_at < self.every_s:
            return time - self._moved_at < self.linger_s
        self._seen, self._seen_at = now, time
        return True

    def snapshot(self) -> dict[str, Any]:
        return {
            "version": 2,
            "seen": self._seen,
            "seen_at": self._seen_at,
            "moved_at": self._moved_at,
            "passed_at": self._passed_at,
            "recent": vars(self._recent),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._seen, self._seen_at, self._moved_at = state["seen"], state["seen_at"], state["moved_at"]
        self._passed_at, self._recent = state.get("passed_at", -math.inf), RecentChanges(state.get("recent"))


def check_areas(areas: Sequence[Area]) -> None:
    """Of an option `ignore`."""
    for position, (x1, y1, x2, y2) in enumerate(areas):
        if x1 >= x2 or y1 >= y2:
            raise OptionError("ignore", "give an area's top left corner, then its bottom right.", [position])


class RecentChanges:
    """Which cells of a picture have changed in the detector's last few looks.

    Each cell is compared with what it was when it last changed, so the slowest movement adds up. The test is
    keener than the one that wakes the detector, as a change that it overlooks hides an object.
    """

    def __init__(self, state: Mapping[str, Any] | None = None) -> None:
        self.settled: dict[str, NDArray[Any]] = state["settled"] if state else {}
        self.heat: NDArray[np.uint8] | None = state["heat"] if state else None  # it fades to 0 after a change

    def after(self, now: Mapping[str, NDArray[Any]], seconds: float, contrast: float) -> NDArray[np.bool_]:
        """Takes the thumbnails of a look, that long after the one before."""
        if self.heat is None:
            self.heat = np.zeros(next(iter(now.values())).shape, np.uint8)
        fading = math.ceil(_HOT * min(seconds / _RECENT_S, 1 / _RECENT_LOOKS))
        self.heat = heat = np.maximum(self.heat, fading) - np.uint8(fading)
        for port, picture in now.items():
            if port not in self.settled or self.settled[port].shape != picture.shape:
                self.settled[port], heat[:] = picture, _HOT
                continue
            least = np.maximum(contrast / 2, _CODING_ERROR * _local_range(self.settled[port]))
            changed, difference = _changes(self.settled[port], picture, least)
            relit = (picture - difference).round().clip(0, 255).astype(np.uint8)
            self.settled[port] = np.where(changed, picture, relit)
            on_grid = cv2.resize(changed.astype(np.uint8), heat.shape[::-1], interpolation=cv2.INTER_NEAREST)
            heat[on_grid > 0] = _HOT
        return heat > 0


def _local_range(cells: NDArray[Any]) -> NDArray[Any]:
    """For each cell, the lightest less the darkest of it and its neighbours."""
    return cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def thumbnail(image: NDArray[Any], width: int) -> NDArray[Any]:
    """Grey, and `width` cells across."""
    height = max(2, round(width * image.shape[0] / image.shape[1]))
    sampled = cv2.resize(image, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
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
