"""What a model file says about itself, and how the user's options fill the gaps.

Nodes read these from the cache, so this module needs neither protobuf nor a runtime.
"""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowdet.errors import OptionError
from flowdet.node import note
from flowdet.vision.heads import ANCHORS, STRIDES, Axes, Family, HeadFormat

DEFAULT_SIZE = 640


@dataclass(frozen=True)
class Facts:
    name: str
    precision: str  # float32, float16, int8, int16 or mixed

    inputs: tuple[str, ...]
    channels: tuple[int, ...]
    packed: bool  # already takes imgmake's tensors
    batch: int | None  # None: any
    fixed: bool  # takes one height and width only
    size: tuple[int, int] | None
    stride: int

    exported_as: Family
    family: Family  # of the tensors that flowdet reads: it cuts a YOLOv5 Detect tail off
    heads: tuple[str, ...]  # those tensors, finest first
    depth: int  # numbers for each cell of a map, or for each row of a table
    axes: Axes = "nchw"
    strides: tuple[int, ...] = STRIDES
    anchors_per_cell: int | None = None
    anchors: tuple[tuple[float, ...], ...] | None = None
    scales: tuple[float, ...] = ()
    names: tuple[str, ...] | None = None

    @property
    def is_yolox(self) -> bool:
        """YOLOX takes BGR from 0 to 255; the others RGB from 0 to 1."""
        return self.family.startswith("yolox")

    @property
    def is_centred(self) -> bool:
        """As Ultralytics pads. YOLOX pads bottom and right, and so does the board's runtime for YOLOv5."""
        return self.family in ("yolov8", "yolov10")

    @property
    def is_maps(self) -> bool:
        return HeadFormat(0, self.family).is_maps

    @property
    def graph(self) -> str:
        """The graph that ships for this kind of model."""
        return "dod" if len(self.inputs) == 2 else "early-fusion" if self.channels[0] > 3 else "single"

    def input_size(self, size: int | tuple[int, int] | None = None) -> tuple[int, int]:
        """Height and width: the user's where the model allows it, or else the model's own."""
        wanted = (size, size) if isinstance(size, int) else size
        if self.fixed and self.size:
            if wanted not in (None, self.size) and size != max(self.size):
                raise OptionError(
                    "size",
                    f"{self.name} takes only {self.size[1]}x{self.size[0]}. Leave it out, or make the "
                    "model's size dynamic with `flowdet model prepare`.",
                )
            return self.size
        if not wanted and not self.size:
            note(f"{self.name} states no input size, so {DEFAULT_SIZE} is assumed. Set size= to change it.")
        return wanted or self.size or (DEFAULT_SIZE, DEFAULT_SIZE)

    def head_format(self, anchors: Sequence[float] | None = None) -> HeadFormat:
        if not self.is_maps:
            if anchors:
                note(f"{self.name} decodes its own boxes, so the anchors given are not used.")
            others = {"yolov8": 4, "yolov10": 6}.get(self.family, 5)
            classes = len(self.names or ()) if self.family == "yolov10" else self.depth - others
            return HeadFormat(classes, self.family, self.strides, ())
        settled = self._anchors(anchors)
        classes = self.depth // (len(settled[0]) // 2) - 5
        return HeadFormat(classes, self.family, self.strides, settled, self.axes, self.scales)

    def _anchors(self, given: Sequence[float] | None) -> tuple[tuple[float, ...], ...]:
        heads, count = len(self.strides), self.anchors_per_cell
        wish = f"width,height in pixels for each anchor of its {heads} heads, finest head first"
        if given:
            each, spare = divmod(len(given), 2 * heads)
            if spare or count not in (None, each) or self.depth % each or self.depth // each < 6:
                raise OptionError(
                    "anchors",
                    f"{self.name} needs {2 * heads * (count or 3)} numbers, not {len(given)}: {wish}.",
                )
            return tuple(tuple(given[2 * each * head : 2 * each * (head + 1)]) for head in range(heads))
        if self.anchors:
            return self.anchors
        if self.strides != STRIDES or count not in (None, 3) or self.depth % 3 or self.depth < 18:
            raise OptionError("anchors", f"{self.name} has raw heads and states no anchors. Give {wish}.")
        note(
            f"{self.name} states no anchors, so YOLOv5's default anchors are assumed. "
            "If it was trained with others, box sizes are wrong: set anchors=."
        )
        return ANCHORS

    def labels(self, classes: int, names: Sequence[str] | None = None) -> list[str]:
        """A name for each class. With 0 classes, the model does not show how many it has."""
        chosen = names or self.names
        if not chosen:
            note(f"{self.name} states no class names, so labels are numbers. Set names=a,b,c or names=coco.")
            return [str(number) for number in range(classes)]
        if classes not in (0, len(chosen)):
            whose = (
                "were given" if names else "are in its metadata. If it is a plain detector, give the names"
            )
            raise OptionError("names", f"{self.name} has {classes} classes, but {len(chosen)} names {whose}.")
        return list(chosen)

    def to_bytes(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Facts":
        fields = {key: _frozen(value) for key, value in json.loads(data).items()}
        return dataclasses.replace(cls(**fields), name=name)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
