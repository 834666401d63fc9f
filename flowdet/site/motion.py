"""The `motion` node, which keeps a still camera's unchanged pictures from the detector."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.with_model import EITHER_PICTURE, ONE_PICTURE, WITHOUT_BLACK, Share
from flowdet.errors import OptionError
from flowdet.media.image.fed import as_read
from flowdet.node import LONG_SIDE, WANTED_BY, WHEN_MOVING, Fact, Frame, Node, Outputs, Tensor, Traits, tally
from flowdet.site.event_files import PORTS
from flowdet.site.movement import SAMPLES, Gate, RecentChanges, thumbnail
from flowdet.site.track import Seconds

Area = tuple[Share, Share, Share, Share]

OWN_IGNORE: Fact[list[Area]] = Fact("own ignore", of_source=True)
"""The option `ignore` of the camera whose frames these are."""

_PICTURE = [Tensor("uint8", (None, None, 3)), Tensor("uint8", (None, None))]


class Motion(Node):
    """Passes a still camera's pictures on to the detector only when something moves, and now and then anyway.

    Either picture of a pair can wake it. Noise, a change of light or exposure, and a thermal shutter do not.
    Where a camera has one picture, the other output is black for a detector of pairs, and that same picture
    for a detector of one. The black one is left out where an `npu` with `fill_in` makes it. Follow the
    detector with `hold`, so that the skipped frames stay in the results. `changed`, for `hold`, is a coarse
    grid that is true where the picture has lately changed. Stills always pass.

    A `camera` does this test itself where it can, so that it need not convert the frames that are held back.
    It tells of the others on `wanted_by`, which is connected for you.

    motion:
      type: motion
      inputs: {rgb: read.rgb, ir: read.ir}
    """

    inputs = optional = (*PORTS, "wanted_by")
    outputs = (*PORTS, "changed")
    accepts = {"rgb": _PICTURE, "ir": _PICTURE}
    gives = {**accepts, "changed": Tensor("bool", (None, None))}
    per_source = True
    traits = Traits(
        from_feed=dict.fromkeys(PORTS, as_read),
        passes_on={"rgb": "rgb", "ir": "ir"},
        fact_inputs={"wanted_by": WANTED_BY},
        needs_one_of=PORTS,
    )

    every_s: Seconds = Gate.every_s
    """The longest that it skips frames. 0 passes every frame."""
    linger_s: Seconds = Gate.linger_s
    """How long it goes on passing frames after the last movement."""
    contrast: Annotated[float, Field(gt=0, le=255)] = Gate.contrast
    """How many grey levels a cell must change by. In a noisy picture it takes more."""
    cells: Annotated[int, Field(ge=2)] = Gate.cells
    """How many cells must change. One that touches no other is not counted."""
    width: Annotated[int, Field(ge=8, le=640)] = Gate.width
    """How many cells the picture is across. Raise it for objects under a sixtieth of the picture's width."""
    ignore: list[Area] = []
    """Areas [x1, y1, x2, y2], in shares of the picture, where movement does not count, such as its clock.
    A `camera`'s own `ignore` adds to them."""

    def preflight(self) -> None:
        check_areas(self.ignore)

    def output_facts(self, source: str) -> dict[str, Any]:
        return {port: {EITHER_PICTURE: True} for port in PORTS}

    def input_needs(self) -> dict[str, Any]:
        tests = {self.node_name: self._test} if self.every_s else None
        return {port: {LONG_SIDE: self._needed_side(), WHEN_MOVING: tests} for port in PORTS}

    @property
    def _test(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Gate)}

    def _needed_side(self) -> float | None:
        """The most of all, since either picture may stand in for the other."""
        rgb_sources, ir_sources = (self.facts_at(port, OWN_IGNORE).keys() for port in PORTS)
        if rgb_sources != ir_sources:  # the original size could not follow a picture to the other output
            return None
        sides = [self.need_at(port, LONG_SIDE, unread=0) for port in PORTS]
        known = [side for side in sides if side is not None]
        return max(*known, self.width * SAMPLES) if known == sides else None

    def setup(self) -> None:
        self._passed_at = -math.inf
        self._recent = RecentChanges()
        own = (self.facts_at(port, OWN_IGNORE).get(self.source_name) for port in PORTS)
        self._gate = Gate(**self._test).also_ignoring(next(filter(None, own), []))

    def process(
        self,
        frame: Frame,
        rgb: NDArray[Any] | None = None,
        ir: NDArray[Any] | None = None,
        wanted_by: Sequence[str] | None = None,
    ) -> Outputs:
        pictures = {port: picture for port, picture in (("rgb", rgb), ("ir", ir)) if picture is not None}
        if not pictures:
            return None
        if frame.time is None:
            return self._pair(pictures)
        now = {port: thumbnail(picture, self.width) for port, picture in pictures.items()}
        if wanted_by is None:
            passes = not self.every_s or self._gate.passes(now, frame.time)
        else:
            passes = self.node_name in wanted_by
        if not passes:
            tally("skipped")
            return None
        seconds, self._passed_at = abs(frame.time - self._passed_at), frame.time
        return self._pair(pictures) | {"changed": self._recent.after(now, seconds, self.contrast)}

    def _pair(self, pictures: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        pair, lone = dict(pictures), next(iter(pictures.values()))
        for port in PORTS:
            if port in pair:
                continue
            if self.need_at(port, ONE_PICTURE):
                pair[port] = lone
            elif not self.need_at(port, WITHOUT_BLACK):
                pair[port] = np.zeros(lone.shape[:2], np.uint8)
        return pair

    def snapshot(self) -> dict[str, Any]:
        return {
            "version": 2,
            **self._gate.state(),
            "passed_at": self._passed_at,
            "recent": vars(self._recent),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._gate.restore(state)
        self._passed_at, self._recent = state.get("passed_at", -math.inf), RecentChanges(state.get("recent"))


def check_areas(areas: Sequence[Area]) -> None:
    """Of an option `ignore`."""
    for position, (x1, y1, x2, y2) in enumerate(areas):
        if x1 >= x2 or y1 >= y2:
            raise OptionError("ignore", "give an area's top left corner, then its bottom right.", [position])
