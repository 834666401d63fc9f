"""YOLOs as DeepStream-Yolo exports them: xyxy, the best score and its class for every anchor, before NMS."""

from collections.abc import Iterator

from typing_extensions import Self

from flowdet.model.families.base import TrialRun
from flowdet.model.families.grids import STRIDES, anchor_free_strides, anchored_strides
from flowdet.model.families.tables import LabelledTable, has_corners, is_labelled, split_tables, tables
from flowdet.model.families.yolov10 import is_shortlist


class DeepStream(LabelledTable):
    description = "a DeepStream export, before NMS: xyxy, score, class"

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in (*tables(trial, 6), *split_tables(trial)):
            rows, is_split = table.rows, len(table.heads) == 3  # as older exports are, with cxcywh
            fits = trial.named or is_split or (is_labelled(rows) and not is_shortlist(trial, rows))
            if rows.shape[1] == 6 and len(table.heads) != 2 and fits:
                strides = anchor_free_strides(trial.size, len(rows)) or anchored_strides(
                    trial.size, len(rows)
                )
                yield cls(
                    heads=table.heads,
                    strides=strides or STRIDES,
                    depth=6,
                    transposed=table.transposed,
                    xyxy=has_corners(rows) or not (is_split or is_labelled(rows)),
                )
