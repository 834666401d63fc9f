"""YOLO-NAS in the three forms that SuperGradients exports, and YOLO-World, which has two of them."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import TrialRun
from flowdet.model.families.candidates import are_shares
from flowdet.model.families.grids import STRIDES, anchor_free_strides
from flowdet.model.families.shortlists import is_suppressed, shortlist_heads
from flowdet.model.families.tables import LabelledTable, has_corners, split_tables
from flowdet.model.families.yolov7_end2end import YoloV7EndToEnd
from flowdet.model.families.yolov8 import YoloV8


class YoloNas(YoloV8):
    description = "YOLO-NAS or YOLO-World without NMS: xyxy boxes, and classes apart"

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for table in split_tables(trial):
            strides = anchor_free_strides(trial.size, len(table.rows))
            if len(table.heads) != 2 or not strides or not has_corners(table.rows):
                continue
            # DAMO-YOLO and RTMDet give the same two outputs, but want their pictures otherwise.
            if trial.named or trial.first_layer().values == "0 to 1":
                yield from cls.of(trial, table, strides=strides)


class YoloNasBatch(LabelledTable):
    description = "YOLO-NAS with NMS inside: a count, xyxy boxes, scores and classes"
    needs_nms = False

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if not (heads := shortlist_heads(trial)):
            return
        if trial.named or (_is_in_pixels(trial, heads[0]) and cls._is_likely(trial)):
            yield cls(heads=heads, depth=6, strides=STRIDES)

    @classmethod
    def _is_likely(cls, trial: TrialRun) -> bool:
        return "num_dets" not in trial.outputs and _is_a_yolos_shortlist(trial)


class YoloWorld(YoloNasBatch):
    description = "YOLO-World with NMS inside: num_dets, xyxy boxes, scores and labels"

    @classmethod
    def _is_likely(cls, trial: TrialRun) -> bool:
        return "num_dets" in trial.outputs and _is_a_yolos_shortlist(trial)


class YoloNasFlat(YoloV7EndToEnd):
    description = "YOLO-NAS with NMS inside: rows of picture, xyxy, score, class"
    score_column, class_column = 5, 6


def _is_in_pixels(trial: TrialRun, boxes: str) -> bool:
    """Where NMS left no box to judge by, only TensorFlow's names tell of shares."""
    found: NDArray[Any] = trial.outputs[boxes].clip(0)
    return not are_shares(found) if found.any() else "detection_boxes" not in boxes


def _is_a_yolos_shortlist(trial: TrialRun) -> bool:
    if any(name.endswith("num_predictions") for name in trial.outputs):  # as SuperGradients calls it
        return True
    return is_suppressed(trial) and trial.first_layer().values in ("0 to 1", None)
