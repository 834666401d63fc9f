import math
from functools import cached_property
from typing import Annotated, Any

import cv2
from numpy.typing import NDArray
from pydantic import Field

from flowdet.media.image.fed import as_read
from flowdet.node import LONG_SIDE, WHEN_MOVING, Frame, Node, Tensor, Traits

_PICTURES = [Tensor("uint8", (None, None)), Tensor("uint8", (None, None, 3))]


class Clahe(Node):
    """Evens out local contrast with CLAHE: a grey picture's values, or a colour picture's lightness.

    clahe:
      type: clahe
      inputs: {image: read.ir}
      options: {clip: 2}
    """

    inputs = ("image",)
    outputs = ("image",)
    stateless = True
    traits = Traits(passes_on={"image": "image"}, from_feed={"image": as_read}, preload=("cv2",))
    accepts = gives = {"image": _PICTURES}

    clip: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2
    """The limit on contrast. Higher is stronger, and noisier."""

    grid: Annotated[int, Field(ge=1, le=64)] = 8
    """How many regions lie along each side."""

    @cached_property
    def _clahe(self) -> cv2.CLAHE:
        return cv2.createCLAHE(self.clip, (self.grid, self.grid))

    def input_needs(self) -> dict[str, Any]:
        # The result depends on the picture's size, so only the user may choose to reduce the picture.
        # It also changes the contrast by which a later node would tell movement.
        onward = self.need_at("image", LONG_SIDE, unread=0)
        return {"image": {LONG_SIDE: None if onward is None else math.inf, WHEN_MOVING: None}}

    def process(self, frame: Frame, image: NDArray[Any]) -> dict[str, Any]:
        out = frame.empty(image.shape, image.dtype)
        if image.ndim == 2:
            self._clahe.apply(image, dst=out)
        else:
            lab = cv2.cvtColor(image, cv2.COLOR_BGR2LAB)
            lab[..., 0] = self._clahe.apply(lab[..., 0])
            cv2.cvtColor(lab, cv2.COLOR_LAB2BGR, dst=out)
        return {"image": out}
