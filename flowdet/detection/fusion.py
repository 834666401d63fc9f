"""Weighted box fusion (Solovyev et al., 2021): detectors that agree on an object average their boxes.

A cluster takes one box from each detector at most. Each has had its own NMS, so two boxes from one
detector are two objects.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from flowdet.detection.detections import Boxes, joined
from flowdet.detection.suppression import overlaps


def fuse(
    found: Sequence[Boxes], weights: Sequence[float], *, iou: float, score: Literal["mean", "max"] = "mean"
) -> Boxes:
    """Best first. A `mean` score counts a detector that saw nothing as 0; `max` takes the surest one's."""
    origin = np.repeat(np.arange(len(found)), [len(own.score) for own in found])
    box, scores, kind, keypoints = joined(found)
    scores = scores * np.asarray(weights, float)[origin]

    fused, kinds = np.zeros((len(box), 4)), np.zeros(len(box), np.int64)
    votes = np.zeros((len(box), len(found)))  # each cluster's weighted score from each detector
    best = np.zeros(len(box), np.intp)  # each cluster's first row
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

    totals = votes.sum(axis=1) / sum(weights) if score == "mean" else votes.max(axis=1) / max(weights)
    order = np.argsort(-totals[:count], kind="stable")
    keypoints = None if keypoints is None else keypoints[best]
    return Boxes(fused.astype(np.float32), totals.astype(np.float32), kinds, keypoints).take(order)
