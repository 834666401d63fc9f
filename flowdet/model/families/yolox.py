"""YOLOX: a row of a box, objectness and classes for each cell. It takes BGR from 0 to 255."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import InputFormat, Size, TrialRun
from flowdet.model.families.candidates import Candidates
from flowdet.model.families.grids import STRIDES, anchor_free_strides, locate
from flowdet.model.families.tables import TableFamily, centred_tables, is_normalised

_LARGEST_OFFSET = 16  # and logarithm of a size; pixels go further


class YoloXDecoded(TableFamily):
    description = "YOLOX, decoded: cxcywh, objectness, classes"
    first_class = 5
    feed = InputFormat(bgr=True, white=255, pad="corner")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in centred_tables(trial, 6):
            strides = anchor_free_strides(trial.size, len(table.rows))
            is_yolov6 = np.all(table.rows[:, 4] == 1)  # which has the same shape, but no objectness
            if not table.transposed and (trial.named or (strides and not is_yolov6)):
                decoders = cls.of(trial, table, strides=strides or STRIDES)
                yield from (one for one in decoders if not one.lacks_objectness(trial, table.rows))


class YoloX(YoloXDecoded):
    description = "YOLOX: offsets, objectness, classes"

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in centred_tables(trial, 6):
            boxes, strides = table.rows[:, :4], anchor_free_strides(trial.size, len(table.rows))
            if not strides or np.abs(boxes).max() >= _LARGEST_OFFSET or is_normalised(boxes):
                continue
            if trial.named or not table.transposed or boxes.min() < 0:
                # Logarithms of sizes can exceed the offsets, as corners do each other.
                yield from (replace(one, xyxy=False) for one in cls.of(trial, table, strides=strides))

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        cell, stride = locate(numbers, size, self.strides)
        rows[:, :2] = (rows[:, :2] + cell) * stride
        rows[:, 2:4] = np.exp(np.minimum(rows[:, 2:4], 40)) * stride
        return super().decode_rows(rows, numbers, size)
