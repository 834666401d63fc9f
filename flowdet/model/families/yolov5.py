"""YOLOv5, v6, v7 and CFT with their Detect layer: a row of cxcywh, objectness and classes for each anchor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import Family, InputFormat, Size, TrialRun
from flowdet.model.families.candidates import Candidates, sigmoid
from flowdet.model.families.grids import STRIDES, anchor_free_strides, anchored_strides
from flowdet.model.families.tables import TableFamily, centred_tables
from flowdet.model.families.yolov5_raw import YoloV5Raw, is_for_the_board, is_untrained


@dataclass(frozen=True, kw_only=True)
class YoloV5(TableFamily):
    description = "YOLOv5, v6 or v7, decoded: cxcywh, objectness, classes"
    first_class = 5

    corner: bool = False
    objectness_only: bool = False

    @property
    def feed(self) -> InputFormat:
        return InputFormat(pad="corner" if self.corner else "centre")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in centred_tables(trial, 6):
            rows = table.rows
            anchored = anchored_strides(trial.size, len(rows))
            is_yolov6 = np.all(rows[:, 4] == 1)
            if table.transposed and not (anchored or is_yolov6):  # that is YOLOv8's shape
                continue
            strides = anchored or anchor_free_strides(trial.size, len(rows)) or STRIDES
            for decoder in cls.of(trial, table, strides=strides, corner=is_for_the_board(trial)):
                untrained = decoder.classes == 1 and is_untrained(rows[:, 4], rows[:, 5])
                if not decoder.lacks_objectness(trial, rows):
                    yield replace(decoder, objectness_only=untrained)

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        if self.objectness_only:
            return Candidates(self.boxes(rows), rows[:, 4:5])
        return super().decode_rows(rows, numbers, size)

    def without_tail(self, trial: TrialRun) -> Family:
        """The last convolutions, if our decoding of those gives the model's own table.

        The anchors are solved from the two, as exporters store them in too many ways to look for.
        """
        inner = trial.before_decoding(self.heads) if type(self) is YoloV5 else None
        raw = inner and next(YoloV5Raw.recognise(replace(inner, named=True)), None)
        if not inner or not raw or self.transposed or self.depth != 5 + self.classes:
            return self
        table, maps = trial.outputs[self.heads[0]], [inner.outputs[name] for name in raw.heads]
        if raw.axes != "nchw" or raw.depth % self.depth or sum(one.size for one in maps) != table.size:
            return self

        count, anchors, start = raw.depth // self.depth, [], 0
        for head in maps:
            logits = head.reshape(count, self.depth, -1)[:, 2:4].transpose(0, 2, 1).astype(np.float64)
            sizes = table[start : start + logits.size // 2, 2:4].reshape(logits.shape)
            solved = sizes.sum(axis=1) / np.maximum(((2 * sigmoid(logits)) ** 2).sum(axis=1), 1e-30)
            anchors.append(tuple(float(f"{side:.5g}") for side in solved.ravel()))
            start += logits.size // 2
        raw = replace(raw, classes=self.classes, anchors_per_cell=count, anchors=tuple(anchors))
        raw = replace(raw, objectness_only=self.objectness_only)
        ours = raw.as_table(maps)
        return raw if ours.shape == table.shape and np.allclose(ours, table, rtol=1e-4, atol=1e-3) else self
