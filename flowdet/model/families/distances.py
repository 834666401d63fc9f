"""What the families share that give each side of a box as logits over distances from the cell (DFL)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.model.families.base import Arrays, Family, OtherModel, Size, TrialRun
from flowdet.model.families.candidates import Candidates, are_probabilities, sigmoid, softmax
from flowdet.model.families.grids import locate, stride_of
from flowdet.model.records import may_pass


@dataclass(frozen=True, kw_only=True)
class DistanceFamily(Family):
    """Records are one tensor [1,1,n,L]: a cell's distance logits, its classes and its number."""

    bins: int  # for each side; with 1, it is the distance itself
    activated: bool = True  # the classes are probabilities, not logits
    centre: float = 0.5  # where in its cell a box is measured from

    def levels(self, heads: Arrays) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """The distances and the classes of each stride, with a row for each cell."""
        return zip(heads[::2], heads[1::2], strict=True)

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        parts, start = [], 0
        for distances, classes in self.levels(heads):
            if (distances.shape[1:], classes.shape[1:]) != ((4 * self.bins,), (self.classes,)):
                raise OtherModel
            kept = np.flatnonzero(may_pass(classes.max(axis=1), conf, activated=self.activated))
            parts.append(np.column_stack([distances[kept], classes[kept], start + kept]))
            start += len(classes)
        return [np.concatenate(parts, dtype=np.float32)[None, None]]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        if len(records) != 1 or records[0].shape[-1] != 4 * self.bins + self.classes + 1:
            raise OtherModel
        rows = records[0][0, 0].astype(np.float64)
        sides = rows[:, : 4 * self.bins].reshape(-1, 4, self.bins)
        reach = softmax(sides) @ np.arange(self.bins) if self.bins > 1 else sides[..., 0]
        cell, stride = locate(rows[:, -1], size, self.strides)
        box = (np.tile(cell + self.centre, 2) + reach * (-1, -1, 1, 1)) * stride
        classes = rows[:, 4 * self.bins : -1]
        return Candidates(box, classes if self.activated else sigmoid(classes))

    def details(self) -> dict[str, str]:
        return {"heads": f"strides {', '.join(map(str, self.strides))}, {self.bins} distances for each side"}


def paired_tables(trial: TrialRun) -> dict[str, Any] | None:
    """A decoder's fields, if each stride has a table of distances and one of probabilities, and no more."""
    levels: dict[int, list[str]] = {}
    for name, output in trial.outputs.items():
        levels.setdefault(stride_of(trial.size, output.shape[:1]) if output.ndim == 2 else 0, []).append(name)
    if 0 in levels or len(levels) < 2 or any(len(names) != 2 for names in levels.values()):
        return None
    strides = tuple(sorted(levels))
    heads = [
        name
        for stride in strides
        for name in sorted(levels[stride], key=lambda name: are_probabilities(trial.outputs[name]))
    ]
    depths = [trial.outputs[name].shape[1] for name in heads]
    if depths != depths[:2] * len(strides) or depths[0] % 4 or depths[0] < 16:
        return None
    return {"heads": tuple(heads), "strides": strides, "bins": depths[0] // 4, "classes": depths[1]}
