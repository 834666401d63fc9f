from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.detection.letterbox import channels_of
from flowdet.detection.with_model import FamilyName, with_model_files
from flowdet.errors import BadFrame, OptionError
from flowdet.media.image.fed import as_read
from flowdet.model.detector import open_detector
from flowdet.node import Frame, InputPath, Node, Tensor, Traits


class Stack(Node):
    """Stacks a colour and a thermal picture into one of 4 or 6 channels, for early fusion.

    After preprocess the channels are R, G, B, IR; or R, G, B and the thermal picture's three.

    stack:
      type: stack
      inputs: {rgb: read.rgb, ir: read.ir}
      options: {channels: 4}
    """

    inputs = ("rgb", "ir")
    outputs = ("image",)
    stateless = True
    accepts = {
        "rgb": Tensor("uint8", (None, None, 3)),
        "ir": [
            Tensor("uint8", (None, None)),
            Tensor("uint8", (None, None, 1)),
            Tensor("uint8", (None, None, 3)),
        ],
    }

    model: InputPath | None = None
    """The detector whose number of channels to give."""

    family: FamilyName | None = None
    """A family's name, or package.module:Class for your own. Needed only where flowdet asks for it."""

    channels: Literal[4, 6] = 4
    """How many to give when there is no model."""

    @cached_property
    def traits(self) -> Traits:
        passes_on = {"rgb": "image", "ir": "image"}
        traits = Traits(passes_on=passes_on, from_feed=dict.fromkeys(self.inputs, as_read), preload=("cv2",))
        return with_model_files(traits, self.model)

    @cached_property
    def _count(self) -> int:
        if self.model is None:
            return self.channels
        facts = open_detector(self.model, self.family).facts
        if facts.channels not in ((4,), (6,)):
            raise OptionError(
                "model", f"{facts.name} has no input of 4 or 6 channels. Run it with the graph {facts.graph}."
            )
        return facts.channels[0]

    @property
    def gives(self) -> dict[str, Tensor]:
        return {"image": Tensor("uint8", (None, None, self._count))}

    def process(self, frame: Frame, rgb: NDArray[Any], ir: NDArray[Any]) -> dict[str, Any]:
        if rgb.shape[:2] != ir.shape[:2]:
            raise BadFrame(
                f"rgb is {list(rgb.shape)} but ir is {list(ir.shape)}. Give both pictures one size."
            )
        if self._count == 4 and channels_of(ir) == 3:
            ir = cv2.cvtColor(ir, cv2.COLOR_BGR2GRAY)
        out = frame.empty((*rgb.shape[:2], self._count), np.uint8)
        # Pairs of source and target channel; a grey picture fills all three of its places.
        routes = [n for target in range(self._count) for n in (min(target, 2 + channels_of(ir)), target)]
        cv2.mixChannels([rgb, ir], [out], routes)
        return {"image": out}
