"""Weighted box fusion (Solovyev et al., 2021): detectors that agree on an object average their boxes.

A cluster takes one box from each detector at most. Each has had its own NMS, so two boxes from one
detector are two objects.
"""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from flowdet.detection.detections import Boxes, Detections, as_boxes, checked, joined
from flowdet.detection.masks import Patch, cut, placed
from flowdet.detection.suppression import overlaps
from flowdet.detection.with_model import Count, Share, with_model_files
from flowdet.errors import OptionError
from flowdet.model.detector import open_detector
from flowdet.node import Frame, InputPath, Node, Traits

_Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Fuse(Node):
    """Merges the detections of several detectors by weighted box fusion.

    It has an input for each key of `weights`; any may be skipped for a frame. Classes match by label.
    If all give the same `keypoints`, an object keeps those of its best box. Its `mask` is that of its
    best box that has one, cut to the fused box.

    fuse:
      type: fuse
      inputs: {rgb: nms_rgb.detections, ir: nms_ir.detections}
      options: {weights: {rgb: 1, ir: 2}}
    """

    outputs = ("detections",)
    gives = {"detections": "detections"}
    stateless = True

    weights: Annotated[dict[str, _Weight], Field(min_length=1)] = {"rgb": 1, "ir": 1}
    """The weight of each input's scores."""

    iou: Share = 0.55
    """Boxes of one class that overlap by more than this are one object."""

    score: Literal["mean", "max"] = "mean"
    """`mean` marks down an object that only some detectors saw; `max` keeps the best weighted score."""

    conf: Share = 0
    """A fused box is kept if its score is strictly above this."""

    max_boxes: Count = 300
    """The most boxes in a picture."""

    models: list[InputPath] = []
    """The detectors, in case they number their classes differently: the first one's numbers then hold."""

    @cached_property
    def traits(self) -> Traits:
        return with_model_files(Traits(accuracy_options={"conf": 0.001}), self.models, "models")

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.weights)

    optional = inputs

    @property
    def accepts(self) -> dict[str, str]:
        return dict.fromkeys(self.weights, "detections")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        names: list[str] = []
        for model in self.models:
            with contextlib.suppress(OptionError):  # one that needs its family told has no metadata either
                names += open_detector(model).facts.names or ()
        return {name: number for number, name in enumerate(dict.fromkeys(names))}

    def setup(self) -> None:
        _ = self._numbers

    def process(self, frame: Frame, **inputs: Detections | None) -> dict[str, Any] | None:
        present = {
            port: checked(found, ("score", "class", "label"))
            for port in self.weights
            if (found := inputs.get(port)) is not None
        }
        if not present:
            return None
        numbers: dict[str, int] = {}
        for found in present.values():
            for label, number in zip(found["label"], found["class"], strict=True):
                numbers.setdefault(label, self._numbers.get(label, number))
        labels = list(numbers)
        each = [
            as_boxes(found)._replace(
                kind=np.array([labels.index(label) for label in found["label"]], np.int64)
            )
            for found in present.values()
        ]
        fused = fuse(each, [self.weights[port] for port in present], iou=self.iou, score=self.score)
        fused = fused.take(np.flatnonzero(fused.score > self.conf)[: self.max_boxes])
        names = [labels[place] for place in fused.kind]
        classes = np.array([numbers[name] for name in names], np.int64)
        return {"detections": fused._replace(kind=classes).columns(names)}


def fuse(
    found: Sequence[Boxes], weights: Sequence[float], *, iou: float, score: Literal["mean", "max"] = "mean"
) -> Boxes:
    """Best first. A `mean` score counts a detector that saw nothing as 0; `max` takes the surest one's."""
    origin = np.repeat(np.arange(len(found)), [len(own.score) for own in found])
    box, scores, kind, keypoints, masks = joined(found)
    scores = scores * np.asarray(weights, float)[origin]

    fused, kinds = np.zeros((len(box), 4)), np.zeros(len(box), np.int64)
    votes = np.zeros((len(box), len(found)))  # each cluster's weighted score from each detector
    best = np.zeros(len(box), np.intp)  # each cluster's first row
    patches: dict[int, Patch] = {}  # each cluster's first mask
    count = 0
    for row in np.argsort(-scores, kind="stable"):
        open_to_it = (kinds[:count] == kind[row]) & (votes[:count, origin[row]] == 0)
        match = overlaps(box[row, None], fused[:count])[0] * open_to_it
        if count and match.max() > iou:
            cluster = match.argmax()
            share = scores[row] / (votes[cluster].sum() + scores[row])
            fused[cluster] += share * (box[row] - fused[cluster])
        else:
            cluster, count = count, count + 1
            fused[cluster], kinds[cluster], best[cluster] = box[row], kind[row], row
        votes[cluster, origin[row]] = max(scores[row], 1e-30)
        if masks is not None and masks[row] is not None and cluster not in patches:
            patches[int(cluster)] = placed(masks[row], box[row].tolist())

    totals = votes.sum(axis=1) / sum(weights) if score == "mean" else votes.max(axis=1) / max(weights)
    order = np.argsort(-totals[:count], kind="stable")
    keypoints = None if keypoints is None else keypoints[best]
    result = Boxes(fused.astype(np.float32), totals.astype(np.float32), kinds, keypoints).take(order)
    if masks is None:
        return result
    kept = zip(order.tolist(), result.box, strict=True)
    return result.with_masks(cut([patches[n]], own) if n in patches else None for n, own in kept)
