import math
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.detections import Detections, checked
from flowdet.detection.letterbox import convert_colour
from flowdet.detection.with_model import Side, with_model_files
from flowdet.errors import OptionError
from flowdet.media.image.fed import as_read
from flowdet.model.files import find
from flowdet.model.signature import ModelPort, signature_of
from flowdet.node import LONG_SIDE, Frame, InputPath, Node, Tensor, Traits


class _CropFormat(NamedTuple):
    size: tuple[int, int]
    channels: int
    channels_first: bool
    dtype: str


class Crop(Node):
    """Cuts each detection out of the picture, and stacks the crops as a classifier takes them.

    `crops` is float32 RGB [n,3,H,W], holding (pixel / 255 - mean) / std, with n = 0 for a frame without
    boxes. With a `model` it follows that model's size, channels and axes, and is left as pixels for one
    that takes uint8.

    crop:
      type: crop
      inputs: {image: read.rgb, detections: nms.detections}
      options: {size: 224}
    """

    inputs = ("image", "detections")
    outputs = ("crops",)
    stateless = True
    accepts = {
        "image": [Tensor("uint8", (None, None)), Tensor("uint8", (None, None, 3))],
        "detections": "detections",
    }

    model: InputPath | None = None
    """The classifier that the crops are for."""

    size: Side | tuple[Side, Side] | None = None
    """A crop's side, or height and width. By default the model's, or 224 without one."""

    margin: Annotated[float, Field(ge=0, le=10)] = 0
    """Context to add on each side, as a share of the box."""

    mean: Annotated[list[float], Field(min_length=1, max_length=3)] = [0.0]
    """One number, or one for each channel."""

    std: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1, max_length=3)] = [1.0]
    """One number, or one for each channel."""

    bgr: bool = False
    """Keep OpenCV's colour order."""

    @cached_property
    def traits(self) -> Traits:
        return with_model_files(Traits(from_feed={"image": as_read}, preload=("cv2",)), self.model)

    def input_needs(self) -> dict[str, Any]:
        return {"image": {LONG_SIDE: None}}  # Boxes are cut out of the file's own pixels.

    @cached_property
    def _format(self) -> _CropFormat:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        if self.model is None:
            return _CropFormat(size or (224, 224), 3, True, "float32")
        file = find(self.model)
        port = _picture_input(signature_of(file).inputs, file.name)
        first = port.shape[1] in (1, 3)
        height, width = port.shape[2:] if first else port.shape[1:3]
        if height and width and size not in (None, (height, width)):
            raise OptionError("size", f"{file.name} takes only {width}x{height}. Leave it out.")
        if not (size := (height, width) if height and width else size):
            raise OptionError("size", f"{file.name} takes any size, so give the one it was trained at.")
        channels = port.shape[1 if first else 3] or 3
        return _CropFormat(size, channels, first, "uint8" if port.dtype == "uint8" else "float32")

    @property
    def gives(self) -> dict[str, Tensor]:
        return {"crops": Tensor(self._format.dtype, (None, *self._shape))}

    @property
    def _shape(self) -> tuple[int, ...]:
        wanted = self._format
        return (wanted.channels, *wanted.size) if wanted.channels_first else (*wanted.size, wanted.channels)

    def preflight(self) -> None:
        for option in ("mean", "std"):
            if len(getattr(self, option)) not in (1, self._format.channels):
                raise OptionError(
                    option, f"the crops have {self._format.channels} channel(s). Give as many, or one."
                )

    def process(self, frame: Frame, image: NDArray[Any], detections: Detections) -> dict[str, Any]:
        wanted, boxes = self._format, checked(detections)["box"]
        crops = frame.empty((len(boxes), *self._shape), wanted.dtype)
        pixels = np.empty((*wanted.size, wanted.channels), np.uint8)
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        for (x1, y1, x2, y2), crop in zip(boxes, crops, strict=True):
            patch = image[self._span(y1, y2, image.shape[0]), self._span(x1, x2, image.shape[1])]
            convert_colour(cv2.resize(patch, wanted.size[::-1]), pixels, swap=not self.bgr)
            values = pixels if wanted.dtype == "uint8" else (pixels / np.float32(255) - mean) / std
            crop[:] = values.transpose(2, 0, 1) if wanted.channels_first else values
        return {"crops": crops}

    def _span(self, low: float, high: float, length: int) -> slice:
        """At least a pixel, also for a box that has no area or lies outside the picture."""
        extra = self.margin * (high - low)
        start = min(max(math.floor(low - extra), 0), length - 1)
        return slice(start, max(math.ceil(high + extra), start + 1))


def _picture_input(ports: list[ModelPort], name: str) -> ModelPort:
    if len(ports) != 1 or len(ports[0].shape) != 4 or not {1, 3} & {ports[0].shape[1], ports[0].shape[3]}:
        raise OptionError("model", f"{name} does not take one picture of 1 or 3 channels. Give a classifier.")
    return ports[0]
