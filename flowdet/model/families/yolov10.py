"""YOLOv10 and 26, and Ultralytics exports with NMS inside: the best few boxes, with no duplicates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import TrialRun
from flowdet.model.families.grids import STRIDES, is_grid
from flowdet.model.families.tables import (
    LabelledTable,
    extras,
    is_end_to_end,
    is_labelled,
    mask_fields,
    tables,
)

_USUAL_ROWS = 300


def is_shortlist(trial: TrialRun, rows: NDArray[Any]) -> bool:
    """Whether these are the model's best boxes, rather than one for every anchor."""
    if is_end_to_end(trial) or len(rows) == _USUAL_ROWS:
        return True
    best_first = rows[0, 4] > rows[-1, 4] and np.all(np.diff(rows[:, 4]) <= 0)
    return bool(best_first or (len(rows) < _USUAL_ROWS and not is_grid(trial.size, len(rows))))


class YoloV10(LabelledTable):
    description = "YOLOv10 or 26, or an export with NMS inside: xyxy, score, class"
    needs_nms = False

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in tables(trial, 6):
            rows = table.rows
            keypoints, masks = extras(trial, rows, 6)
            if rows.shape[1] != 6 + masks + (keypoints[0] * keypoints[1] if keypoints else 0):
                continue
            empty_or_stated = not table.transposed and (trial.named or is_end_to_end(trial))
            if empty_or_stated or (is_labelled(rows) and is_shortlist(trial, rows)):
                yield cls(
                    **mask_fields(trial, table, masks),
                    strides=STRIDES,
                    depth=rows.shape[1],
                    transposed=table.transposed,
                    keypoints=keypoints,
                )
