"""The `motion` node, and the test of whether anything has moved between two pictures of a still camera."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.detections import Detections, checked
from flowdet.errors import OptionError
from flowdet.media.image.fed import as_read
from flowdet.node import Frame, Node, Outputs, Tensor, Traits, tally
from flowdet.site.track import Seconds

_Share = Annotated[float, Field(ge=0, le=1)]
_PICTURE = [Tensor("uint8", (None, None, 3)), Tensor("uint8", (None, None))]

_SAMPLES = 4  # a cell is the mean of this many pixels squared, which takes most of the noise out
_NOISE_MARGIN = 6  # standard deviations; the median step between two cells of noise is about one


class Motion(Node):
    """Passes a still camera's pictures on to the detector only when something moves, and now and then anyway.

    Either picture of a pair can wake it. Noise, a change of light or exposure, and a thermal shutter do not.
    Where a camera has one picture, the other output is black, as a detector of pairs needs both. Follow the
    detector with `hold`, so that the skipped frames stay in the results. Stills always pass.

    motion:
      type: motion
      inputs: {rgb: read.rgb, ir: read.ir}
    """

    inputs = optional = outputs = ("rgb", "ir")
    accepts = gives = {"rgb": _PICTURE, "ir": _PICTURE}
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
    ignore: list[tuple[_Share, _Share, _Share, _Share]] = []
    """Areas [x1, y1, x2, y2], in shares of the picture, where movement does not count, such as its clock."""

    def preflight(self) -> None:
        for position, (x1, y1, x2, y2) in enumerate(self.ignore):
            if x1 >= x2 or y1 >= y2:
                raise OptionError(
                    "ignore", "give an area's top left corner, then its bottom right.", [position]
                )

    def setup(self) -> None:
        # Frames are compared with one that the detector saw, so that slow movement adds up until it counts.
        self._seen: dict[str, NDArray[Any]] = {}
        self._seen_at = self._moved_at = -math.inf

    def process(
        self, frame: Frame, rgb: NDArray[Any] | None = None, ir: NDArray[Any] | None = None
    ) -> Outputs:
        pictures = {port: picture for port, picture in (("rgb", rgb), ("ir", ir)) if picture is not None}
        if not pictures:
            return None
        if self.every_s and frame.time is not None and not self._is_worth_a_look(pictures, frame.time):
            tally("skipped")
            return None
        size = next(iter(pictures.values())).shape[:2]
        return {
            port: pictures[port] if port in pictures else np.zeros(size, np.uint8) for port in self.outputs
        }

    def _is_worth_a_look(self, pictures: Mapping[str, NDArray[Any]], time: float) -> bool:
        now = {port: thumbnail(picture, self.width) for port, picture in pictures.items()}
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

    def snapshot(self) -> dict[str, Any]:
        return {"version": 1, "seen": self._seen, "seen_at": self._seen_at, "moved_at": self._moved_at}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._seen, self._seen_at, self._moved_at = state["seen"], state["seen_at"], state["moved_at"]


class Hold(Node):
    """Gives a frame that the detector skipped its source's last boxes.

    It adds the column `held`, which is true for those and false for boxes that were found in the frame.

    hold:
      type: hold
      inputs: {detections: nms.detections}
    """

    inputs = optional = outputs = ("detections",)
    accepts = gives = {"detections": "detections"}
    per_source = True

    def setup(self) -> None:
        self._last: Detections | None = None

    def process(self, frame: Frame, detections: Detections | None = None) -> Outputs:
        if detections is not None:
            self._last = checked(detections)
        if self._last is None:
            return None
        return {"detections": {**self._last, "held": np.full(len(self._last["box"]), detections is None)}}

    def snapshot(self) -> dict[str, Any]:
        return {"version": 1, "last": self._last}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._last = state["last"]


def thumbnail(image: NDArray[Any], width: int) -> NDArray[Any]:
    """Grey, and `width` cells across."""
    height = max(2, round(width * image.shape[0] / image.shape[1]))
    sampled = cv2.resize(image, (width * _SAMPLES, height * _SAMPLES), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY) if sampled.ndim == 3 else sampled
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def changed_cells(
    before: NDArray[Any], now: NDArray[Any], contrast: float, ignore: Sequence[Sequence[float]] = ()
) -> int:
    """How many cells of a thumbnail differ by more than `contrast`, and by more than its noise explains.

    The gain and offset that best match the two are taken out first. That leaves nothing of a change of light
    or exposure, nor of the blank picture and the new level that a thermal camera's shutter gives.
    """
    if before.shape != now.shape:
        return now.size
    if cv2.norm(before, now, cv2.NORM_INF) <= contrast:  # as it mostly is, and quick to tell
        return 0
    height, width = now.shape
    watched = np.ones(now.shape, bool)
    for x1, y1, x2, y2 in ignore:
        watched[int(y1 * height) : int(y2 * height) + 1, int(x1 * width) : int(x2 * width) + 1] = False
    old, new = before[watched].astype(np.float32), now[watched].astype(np.float32)
    if len(new) < 2:
        return 0
    old, new = old - old.mean(), new - new.mean()
    rest = new - old * (new @ old / max(old @ old, 1))
    # Noise differs from cell to cell, unlike an object, even one that fills the picture.
    noise = np.median(np.abs(rest[1::7] - rest[:-1:7]))
    changed = np.zeros(now.shape, np.uint8)
    changed[watched] = np.abs(rest) > max(contrast, _NOISE_MARGIN * noise)
    # Compression makes single cells flicker all over the picture, so each needs a neighbour.
    around = cv2.boxFilter(changed, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return int(np.count_nonzero(changed & (around > 1)))
