"""How to read a detector's outputs: all that DetPost and decoding need to know of a model."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Family = Literal["yolov5", "yolov5-raw", "yolov5-sigmoid", "yolov8", "yolov10", "yolox", "yolox-decoded"]
Axes = Literal["nchw", "nhwc", "nahwf"]

STRIDES = (8, 16, 32)
ANCHORS = (
    (10.0, 13.0, 16.0, 30.0, 33.0, 23.0),
    (30.0, 61.0, 62.0, 45.0, 59.0, 119.0),
    (116.0, 90.0, 156.0, 198.0, 373.0, 326.0),
)


@dataclass(frozen=True)
class HeadFormat:
    """The defaults describe DOD: three maps of logits, with YOLOv5's anchors."""

    classes: int
    family: Family = "yolov5-raw"
    strides: tuple[int, ...] = STRIDES
    anchors: tuple[tuple[float, ...], ...] = ANCHORS  # for each head: width, height, width, height...
    axes: Axes = "nchw"
    scales: tuple[float, ...] = ()  # for each head that comes as integers: logit = integer x scale

    @property
    def is_maps(self) -> bool:
        """A map for each stride, rather than one table of rows."""
        return self.family in ("yolov5-raw", "yolov5-sigmoid")

    @property
    def fields(self) -> int:
        """How many numbers describe one candidate."""
        return {"yolov8": 4 + self.classes, "yolov10": 6}.get(self.family, 5 + self.classes)

    def cells(self, head: NDArray[Any]) -> NDArray[Any]:
        """A view of one picture's map as [anchor, y, x, field]."""
        if self.axes == "nchw":
            return head.reshape(-1, self.fields, *head.shape[1:]).transpose(0, 2, 3, 1)
        if self.axes == "nhwc":
            return head.reshape(*head.shape[:2], -1, self.fields).transpose(2, 0, 1, 3)
        return head
