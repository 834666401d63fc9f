"""DOD, and YOLOv5 or v7 without their Detect layer: a map for each stride, with several anchors a cell."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.errors import OptionError
from flowdet.model.families.base import Arrays, Family, InputFormat, OtherModel, Size, TrialRun
from flowdet.model.families.candidates import Candidates, are_probabilities, corners, sigmoid
from flowdet.model.families.grids import STRIDES, stride_of
from flowdet.model.metadata import positive_numbers
from flowdet.model.records import float_records, integer_records, positions, record_length
from flowdet.node import note

Axes = Literal["nchw", "nhwc", "nahwf"]
Anchors = tuple[tuple[float, ...], ...]  # for each head: width, height, width, height...

ANCHORS = (
    (10.0, 13.0, 16.0, 30.0, 33.0, 23.0),
    (30.0, 61.0, 62.0, 45.0, 59.0, 119.0),
    (116.0, 90.0, 156.0, 198.0, 373.0, 326.0),
)
_LAYOUTS: tuple[tuple[Axes, int, int], ...] = (("nchw", 3, 1), ("nhwc", 3, 0), ("nahwf", 4, 1))  # rank, y
_MOST_LOGITS_APART = 6
_YOLOV8_DISTANCES = 64


def is_for_the_board(trial: TrialRun) -> bool:
    """The board's runtime pads bottom and right, where YOLOv5's own scripts centre."""
    return trial.cameras == 2 or "fusion" in trial.metadata


def is_untrained(objectness: NDArray[Any], only_class: NDArray[Any]) -> bool:
    """With one class YOLOv7 trains no class output. It stays near a half, and would halve every score."""
    return bool(np.abs(only_class - 0.5).max() < 0.1 and np.median(objectness) < 0.4)


@dataclass(frozen=True, kw_only=True)
class YoloV5Raw(Family):
    description = "YOLOv5, v7 or DOD, raw heads of logits"
    integer_heads = True
    activated: ClassVar[bool] = False

    depth: int  # numbers for each cell
    axes: Axes = "nchw"
    anchors_per_cell: int | None = None
    anchors: Anchors | None = None
    corner: bool = False
    objectness_only: bool = False

    @classmethod
    def dod(cls, classes: int, scales: tuple[float, ...] = ()) -> Self:
        """The decoder of a DOD that is not yet a file."""
        known: dict[str, Any] = {
            "strides": STRIDES,
            "anchors": ANCHORS,
            "anchors_per_cell": 3,
            "corner": True,
        }
        return cls(heads=("p3", "p4", "p5"), classes=classes, depth=3 * (5 + classes), scales=scales, **known)

    @property
    def feed(self) -> InputFormat:
        return InputFormat(pad="corner" if self.corner else "centre")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        maps = {name: output for name, output in trial.outputs.items() if output.ndim > 2}
        if not maps or (len(maps) < len(trial.outputs) and not trial.named):  # a table beside them is read
            return
        if not trial.named:
            low, high = min(one.min() for one in maps.values()), max(one.max() for one in maps.values())
            if low < high and are_probabilities(np.array([low, high])) != cls.activated:
                return
        for axes, rank, y in _LAYOUTS:
            strides = {name: stride_of(trial.size, one.shape[y : y + 2]) for name, one in maps.items()}
            cells = {one.shape[:y] + one.shape[y + 2 :] for one in maps.values()}
            if len(cells) > 1 or not all(strides.values()) or len(set(strides.values())) < len(maps):
                continue
            if len(cell := cells.pop()) == rank - 2 and cell[-1] >= 6:
                heads = tuple(sorted(maps, key=strides.__getitem__))
                decoder = cls(
                    heads=heads,
                    strides=tuple(strides[name] for name in heads),
                    depth=math.prod(cell),
                    axes=axes,
                    anchors_per_cell=cell[0] if rank == 4 else None,
                    corner=is_for_the_board(trial),
                )
                yield from decoder._with_stated_anchors(trial)._checked(trial)
                return

    def _with_stated_anchors(self, trial: TrialRun) -> Self:
        numbers, heads = positive_numbers(trial.metadata.get("anchors")), len(self.heads)
        count, anchors = self.anchors_per_cell, None
        if numbers and len(numbers) % (2 * heads) == 0 and self.depth % (len(numbers) // (2 * heads)) == 0:
            anchors = tuple(map(tuple, np.reshape(numbers, (heads, -1)).tolist()))
            count = len(anchors[0]) // 2
        elif not count and trial.classes and self.depth % (5 + trial.classes) == 0:
            count = self.depth // (5 + trial.classes)
        likely = count or next(n for n in (3, 2, 4, 1) if self.depth % n == 0 and self.depth >= 6 * n)
        return replace(self, anchors=anchors, anchors_per_cell=count, classes=self.depth // likely - 5)

    def _checked(self, trial: TrialRun) -> Iterator[Self]:
        if self.classes < 1:
            return
        cells = self._cells(trial.outputs[self.heads[0]])
        if trial.named or self.anchors_per_cell or self._has_anchors(cells):
            scores = cells[..., 4:6] if self.activated else sigmoid(cells[..., 4:6].astype(np.float64))
            untrained = self.classes == 1 and is_untrained(scores[..., 0], scores[..., 1])
            yield replace(self, objectness_only=untrained)

    def _has_anchors(self, cells: NDArray[Any]) -> bool:
        """Anchors do one job, so their boxes' logits are alike. Other families' maps, cut up so, are not."""
        if len(cells) == 1:
            return self.depth <= _YOLOV8_DISTANCES
        usual = np.median(cells, axis=(1, 2))
        # In YOLOv8's maps, what would be an objectness is a distance's bin, and only the last are faint.
        if self.depth > _YOLOV8_DISTANCES and usual[:, 4].max() > -2 and usual[-1, -1] < -4:
            return False
        return bool(np.ptp(usual[:, :4], axis=0).max() <= _MOST_LOGITS_APART)

    def with_anchors(self, anchors: Sequence[float] | None, model: str) -> Self:
        heads, count = len(self.strides), self.anchors_per_cell
        wish = f"width,height in pixels for each anchor of its {heads} heads, finest head first"
        if anchors:
            each, spare = divmod(len(anchors), 2 * heads)
            if spare or count not in (None, each) or self.depth % each or self.depth // each < 6:
                raise OptionError(
                    "anchors",
                    f"{model} needs {2 * heads * (count or 3)} numbers, not {len(anchors)}: {wish}.",
                )
            given = tuple(tuple(anchors[2 * each * head : 2 * each * (head + 1)]) for head in range(heads))
            return replace(self, anchors=given, classes=self.depth // each - 5)
        if self.anchors:
            return self
        if self.strides != STRIDES or self.depth != 3 * (5 + self.classes):
            raise OptionError("anchors", f"{model} has raw heads and states no anchors. Give {wish}.")
        note(
            f"{model} states no anchors, so YOLOv5's default anchors are assumed. "
            "If it was trained with others, box sizes are wrong: set anchors=."
        )
        return replace(self, anchors=ANCHORS)

    def _cells(self, head: NDArray[Any]) -> NDArray[Any]:
        """A view of a map as [anchor, y, x, field]."""
        fields = 5 + self.classes
        cell = {"nchw": head.shape[:1], "nhwc": head.shape[2:], "nahwf": head.shape[::3]}[self.axes]
        if math.prod(cell) != self.depth or (head.dtype.kind != "f" and not self.scales):
            raise OtherModel
        if self.axes == "nchw":
            return head.reshape(-1, fields, *head.shape[1:]).transpose(0, 2, 3, 1)
        if self.axes == "nhwc":
            return head.reshape(*head.shape[:2], -1, fields).transpose(2, 0, 1, 3)
        return head

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        return [
            integer_records(self._cells(head), conf, self.scales[level])
            if head.dtype.kind == "i" and self.scales
            else float_records(self._cells(head), conf, activated=self.activated)
            for level, head in enumerate(heads)
        ]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        rows = self._rows(records)
        return Candidates(corners(rows[:, :4]), rows[:, 4:5] * (1 if self.objectness_only else rows[:, 5:]))

    def as_table(self, heads: Arrays) -> NDArray[Any]:
        """What the Detect layer gives for these maps."""
        return self._rows(self.select(heads, -math.inf))

    def _rows(self, records: Arrays) -> NDArray[Any]:
        fields, dtype = 5 + self.classes, records[0].dtype
        length = fields + 3 if dtype.kind == "f" else self.scales and record_length(fields, dtype.itemsize)
        if len(records) != len(self.heads) or records[0].shape[-1] != length:
            raise OtherModel
        # The heads are decoded together, as with so few rows the number of numpy's calls sets the time.
        joined = np.concatenate(records, axis=2)[0, 0]
        level = np.repeat(range(len(records)), [tensor.shape[2] for tensor in records])
        rows: NDArray[Any] = joined[:, :fields].astype(np.float64)
        place = positions(joined)
        if dtype.kind == "i":
            rows *= np.take(self.scales, level)[:, None]
        if not self.activated:
            rows = sigmoid(rows)
        stride = np.take(self.strides, level)[:, None]
        if self.anchors:
            anchor_sizes = np.array(self.anchors).reshape(len(records), -1, 2)[level, place[:, 2].astype(int)]
        else:  # on the test picture, before the user's are known
            anchor_sizes = 4 * stride
        rows[:, :2] = (2 * rows[:, :2] - 0.5 + place[:, :2]) * stride
        rows[:, 2:4] = (2 * rows[:, 2:4]) ** 2 * anchor_sizes
        return rows

    def metadata(self) -> dict[str, Any]:
        return {"anchors": self.anchors and [list(head) for head in self.anchors]}

    def details(self) -> dict[str, str]:
        heads = f"strides {', '.join(map(str, self.strides))}"
        if self.scales:
            heads += f", integers of scales {', '.join(f'{scale:.4g}' for scale in self.scales)}"
        sizes = (
            " ".join(f"{w:g}x{h:g}" for w, h in zip(head[::2], head[1::2], strict=True))
            for head in self.anchors or ()
        )
        return {"heads": heads, "anchors": "; ".join(sizes) or "not stated; set anchors="}


class YoloV5Sigmoid(YoloV5Raw):
    description = "YOLOv5 or v7, raw heads with the sigmoid applied"
    integer_heads = False
    activated = True
