"""YOLOv8, v9 and 11, also for pose and segmentation: cxcywh and classes for each cell, and no objectness."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import TrialRun
from flowdet.model.families.grids import STRIDES, anchor_free_strides, anchored_strides
from flowdet.model.families.tables import TableFamily, centred_tables, has_corners, split_tables


class YoloV8(TableFamily):
    description = "YOLOv8, v9 or 11: cxcywh, classes"

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        # Corners and scores apart are YOLO-NAS's, or DAMO-YOLO's, which wants its pictures otherwise.
        split = (
            t for t in split_tables(trial) if len(t.heads) == 2 and (trial.named or not has_corners(t.rows))
        )
        for table in (*centred_tables(_main_branch(trial), 5), *split):
            if not anchored_strides(trial.size, len(table.rows)):
                strides = anchor_free_strides(trial.size, len(table.rows)) or STRIDES
                yield from cls.of(trial, table, strides=strides)

    def best_score(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, 4 : 4 + self.classes].max(axis=1)  # type: ignore[no-any-return]


def _main_branch(trial: TrialRun) -> TrialRun:
    """YOLOv9 can be exported with the auxiliary branch of its training, whose table comes first."""
    shapes = {name: output.shape for name, output in trial.outputs.items() if output.ndim == 2}
    if len(shapes) < 2 or len(set(shapes.values())) > 1:
        return trial
    *_, main = shapes
    is_grid = any(anchor_free_strides(trial.size, side) for side in shapes[main])
    return replace(trial, outputs={main: trial.outputs[main]}) if is_grid else trial
