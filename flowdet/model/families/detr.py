"""DETR and its heirs (RT-DETR, D-FINE, DEIM): a box for each of a few hundred queries, and no NMS.

Exports come in four forms: labels, boxes and scores; logits and boxes; and, from Ultralytics, one table of a
box and either every class or a score and a label. A size input is given ones (see `recognition.inputs`), so
its boxes come as shares of the picture, whether it wanted the width or the height first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from flowdet.model.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Arrays,
    Family,
    InputFormat,
    OtherModel,
    Size,
    TrialRun,
)
from flowdet.model.families.tables import are_queries, has_corners, is_whole, tables
from flowdet.vision.decode import Candidates, are_probabilities, corners, sigmoid, softmax
from flowdet.vision.records import table_records

_LARGEST_SHARE = 2  # boxes that reach no further are shares of the picture, not pixels
_COCO_IDS = 91


@dataclass(frozen=True, kw_only=True)
class Detr(Family):
    description = "DETR, RT-DETR, D-FINE or DEIM: a box for each query"
    needs_nms = False

    scores: Literal["labelled", "probabilities", "sigmoid", "softmax"]
    corners: bool = False
    normalised: bool = True

    @property
    def feed(self) -> InputFormat:
        if self.scores == "softmax":  # the first DETR
            return InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="none", size=(800, 1333))
        return InputFormat(pad="stretch")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if not trial.has_nms:
            yield from cls._of_labels(trial)
            yield from cls._of_logits(trial)
            yield from cls._of_table(trial)

    @classmethod
    def _of_labels(cls, trial: TrialRun) -> Iterator[Self]:
        outputs = trial.outputs
        # Boxes, then scores, then labels.
        heads = sorted(
            outputs, key=lambda n: (-outputs[n].ndim, outputs[n].dtype.kind != "f", is_whole(outputs[n]))
        )
        boxes = outputs[heads[0]]
        if [outputs[name].shape for name in heads] == [(len(boxes), 4), (len(boxes),), (len(boxes),)]:
            ordered, normalised = has_corners(boxes) or not boxes.any(), _are_shares(boxes)
            if ordered or normalised:
                yield cls(
                    heads=tuple(heads),
                    strides=(32,),
                    scores="labelled",
                    corners=ordered,
                    normalised=normalised,
                )

    @classmethod
    def _of_logits(cls, trial: TrialRun) -> Iterator[Self]:
        # Hugging Face's models can give their hidden states too.
        outputs = {
            name: one
            for name, one in trial.outputs.items()
            if name in ("logits", "pred_logits", "pred_boxes")
        }
        outputs = outputs if len(outputs) == 2 else dict(trial.outputs)
        if len(outputs) != 2 or any(one.ndim != 2 for one in outputs.values()):
            return
        for heads in (tuple(outputs), tuple(outputs)[::-1]):
            boxes, logits = (outputs[name] for name in heads)
            if (
                boxes.shape != (len(logits), 4)
                or not _are_shares(boxes)
                or not (trial.named or are_queries(trial, boxes))
            ):
                continue
            classes = logits.shape[1]
            if are_probabilities(logits):
                yield cls(
                    heads=heads,
                    classes=classes,
                    strides=(32,),
                    scores="probabilities",
                    corners=has_corners(boxes),
                )
            elif np.median(logits[:, -1] - logits[:, :-1].max(axis=1, initial=0)) > 0:  # "no object" wins
                yield cls(heads=heads, classes=classes - 1, scores="softmax")
            else:
                yield cls(heads=heads, classes=classes, strides=(32,), scores="sigmoid")

    @classmethod
    def _of_table(cls, trial: TrialRun) -> Iterator[Self]:
        for table in tables(trial, 5):
            rows = table.rows
            if (
                table.transposed
                or not rows[:, :4].any()
                or not _are_shares(rows[:, :4])
                or not (trial.named or are_queries(trial, rows))
            ):
                continue
            if rows.shape[1] == 6 and is_whole(rows[:, 5]):
                yield cls(heads=(table.name,), strides=(32,), scores="labelled", corners=has_corners(rows))
            else:
                yield cls(
                    heads=(table.name,), classes=rows.shape[1] - 4, strides=(32,), scores="probabilities"
                )

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        if len({len(head) for head in heads}) > 1 or any(head.ndim > 2 for head in heads):
            raise OtherModel
        box, scores = np.split(np.column_stack(heads).astype(np.float64), [4], axis=1)
        if self.scores == "softmax":
            scores = softmax(scores)[:, :-1]
        elif self.scores == "sigmoid":
            scores = sigmoid(scores)
        if scores.shape[1] != (self.classes or 2):
            raise OtherModel
        best = scores[:, 0] if self.scores == "labelled" else scores.max(axis=1)
        return [table_records(np.hstack([box, scores]), best, conf)]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        if len(records) != 1 or records[0].shape[-1] != 5 + (self.classes or 2):
            raise OtherModel
        rows = records[0][0, 0, :, :-1].astype(np.float64)
        box = rows[:, :4] if self.corners else corners(rows[:, :4])
        box = box * (size[::-1] * 2) if self.normalised else box
        return (
            Candidates(box, rows[:, 4], rows[:, 5])
            if self.scores == "labelled"
            else Candidates(box, rows[:, 4:])
        )


class DetrImageNet(Detr):
    """Nothing in a file shows how its pictures were normalised, so this is offered only on a strong hint."""

    description = "RF-DETR, LW-DETR or Deformable DETR: as detr, but normalised by ImageNet's mean"
    feed = InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="stretch")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for reading in super().recognise(trial):
            hinted = reading.classes == _COCO_IDS or "dets" in reading.heads
            if trial.named or (reading.scores == "sigmoid" and hinted):
                yield reading


def _are_shares(boxes: NDArray[Any]) -> bool:
    return bool(np.abs(boxes).max(initial=0) <= _LARGEST_SHARE)
