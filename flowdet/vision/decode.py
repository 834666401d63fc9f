"""Records to boxes. Few rows get this far, so the arithmetic is float64 and thresholds are exact."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import BadFrame
from flowdet.vision.heads import HeadFormat
from flowdet.vision.letterbox import Geometry, to_original
from flowdet.vision.records import positions, select
from flowdet.vision.suppression import MAX_CANDIDATES, suppress


class Boxes(NamedTuple):
    box: NDArray[Any]  # [n,4], xyxy
    score: NDArray[Any]
    kind: NDArray[Any]  # the class number

    def take(self, rows: NDArray[Any]) -> "Boxes":
        return Boxes(self.box[rows], self.score[rows], self.kind[rows])


@dataclass(frozen=True)
class Thresholds:
    conf: float = 0.25
    iou: float = 0.45
    multi_label: bool = False
    agnostic: bool = False
    classes: Collection[int] | None = None
    max_boxes: int = 300
    max_candidates: int = MAX_CANDIDATES


ACCURACY = Thresholds(conf=0.001, iou=0.6, multi_label=True)


def detect(heads: Sequence[NDArray[Any]], form: HeadFormat, geometry: Geometry, rule: Thresholds) -> Boxes:
    """All the way from one picture's heads, each with a batch axis of 1, to boxes in original pixels."""
    records = select([head[0] for head in heads], form, rule.conf)
    return finish(decode(records, form, geometry, rule), form, geometry, rule)


def decode(records: Sequence[NDArray[Any]], form: HeadFormat, geometry: Geometry, rule: Thresholds) -> Boxes:
    """Every candidate that scores strictly above `conf`, in the network's pixels."""
    rows = map_rows(records, form) if form.is_maps else _table_rows(records[0][0, 0], form, geometry)
    if not np.isfinite(rows).all():
        raise BadFrame("the model gave NaN or infinity for this frame. Check its weights and its precision.")
    if form.family == "yolov10":
        found = Boxes(rows[:, :4], rows[:, 4], rows[:, 5].round().astype(np.int64))
        found = found.take(found.score > rule.conf)
    else:
        scores = rows[:, 4:] if form.family == "yolov8" else rows[:, 5:] * rows[:, 4:5]
        if rule.multi_label:
            row, kind = np.nonzero(scores > rule.conf)
        else:
            row = np.flatnonzero(scores.max(axis=1) > rule.conf)
            kind = scores[row].argmax(axis=1)
        centre, half = rows[row, :2], rows[row, 2:4] / 2
        found = Boxes(np.concatenate([centre - half, centre + half], axis=1), scores[row, kind], kind)
    return found if rule.classes is None else found.take(np.isin(found.kind, list(rule.classes)))


def finish(candidates: Boxes, form: HeadFormat, geometry: Geometry, rule: Thresholds) -> Boxes:
    """NMS, then back to the picture. Best first."""
    trained_without_nms = form.family == "yolov10" and not rule.agnostic
    kept = suppress(
        candidates.box,
        candidates.score,
        None if rule.agnostic else candidates.kind,
        iou=1 if trained_without_nms else rule.iou,
        max_boxes=rule.max_boxes,
        max_candidates=rule.max_candidates,
    )
    box, score, kind = candidates.take(kept)
    return Boxes(to_original(box, geometry), score.astype(np.float32), kind)


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -700))))  # exp overflows a little further on


def map_rows(records: Sequence[NDArray[Any]], form: HeadFormat) -> NDArray[Any]:
    """What YOLOv5's Detect layer gives for these records: pixel cxcywh, objectness, classes."""
    parts = [np.empty((0, form.fields))]
    for level, tensor in enumerate(records):
        head = tensor[0, 0]
        if not len(head):
            continue
        rows = head[:, : form.fields].astype(np.float64)
        if head.dtype.kind == "i":
            rows *= form.scales[level]
        if form.family == "yolov5-raw":
            rows = sigmoid(rows)
        place = positions(head)
        anchors = np.reshape(form.anchors[level], (-1, 2))[place[:, 2].astype(np.intp)]
        rows[:, :2] = (2 * rows[:, :2] - 0.5 + place[:, :2]) * form.strides[level]
        rows[:, 2:4] = (2 * rows[:, 2:4]) ** 2 * anchors
        parts.append(rows)
    return np.concatenate(parts)


def _table_rows(records: NDArray[Any], form: HeadFormat, geometry: Geometry) -> NDArray[Any]:
    rows = records[:, :-1].astype(np.float64)
    if form.family == "yolox":
        strides = np.array(form.strides)
        across, down = -(-geometry["padded_width"] // strides), -(-geometry["padded_height"] // strides)
        starts = np.cumsum(across * down) - across * down
        number = records[:, -1].astype(np.intp)
        level = np.searchsorted(starts, number, side="right") - 1
        y, x = np.divmod(number - starts[level], across[level])
        stride = strides[level, None]
        rows[:, :2] = (rows[:, :2] + np.stack([x, y], axis=1)) * stride
        rows[:, 2:4] = np.exp(np.minimum(rows[:, 2:4], 40)) * stride
    return rows
