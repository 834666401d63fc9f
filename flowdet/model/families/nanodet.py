"""NanoDet, with classes and distances for each stride, and NanoDet-Plus, with all of them in one table."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import IMAGENET_MEAN, IMAGENET_STD, Arrays, InputFormat, TrialRun
from flowdet.model.families.candidates import are_probabilities
from flowdet.model.families.distances import DistanceFamily, paired_tables
from flowdet.model.families.grids import anchor_free_strides
from flowdet.model.families.picodet import is_picodet
from flowdet.model.families.tables import tables

_BINS = 8


class NanoDet(DistanceFamily):
    description = "NanoDet: classes and distances for each stride"
    feed = InputFormat(bgr=True, mean=IMAGENET_MEAN[::-1], std=IMAGENET_STD[::-1], pad="stretch")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if (fields := paired_tables(trial)) and (trial.named or not is_picodet(trial)):
            yield cls(**fields)
        for table in tables(trial, 4 * _BINS + 1):
            strides, classes = anchor_free_strides(trial.size, len(table.rows)), table.rows[:, : -4 * _BINS]
            if strides and not table.transposed and are_probabilities(classes) and table.rows.min() < 0:
                is_plus = len(strides) == 4  # which measures from a cell's corner
                fields = {"bins": _BINS, "classes": classes.shape[1], "centre": 0 if is_plus else 0.5}
                yield cls(heads=table.heads, strides=strides, **fields)

    def levels(self, heads: Arrays) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if len(heads) > 1:
            return super().levels(heads)
        return iter([(heads[0][:, self.classes :], heads[0][:, : self.classes])])
