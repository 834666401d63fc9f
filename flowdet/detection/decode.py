"""From a model's candidates to a picture's boxes. Few get this far, so thresholds are exact, in float64."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from flowdet.detection.detections import Boxes
from flowdet.detection.letterbox import Geometry, points_to_original, to_original
from flowdet.detection.suppression import FPGA_CANDIDATES, MAX_CANDIDATES, as_the_fpga_sees, suppress
from flowdet.errors import BadFrame
from flowdet.model.families.candidates import ROUNDING, Candidates


@dataclass(frozen=True)
class Thresholds:
    conf: float = 0.25
    iou: float = 0.45
    multi_label: bool = False
    agnostic: bool = False
    classes: Collection[int] | None = None
    max_boxes: int = 300
    max_candidates: int = MAX_CANDIDATES
    fpga: bool = False

    @property
    def most_compared(self) -> int:
        return min(self.max_candidates, FPGA_CANDIDATES) if self.fpga else self.max_candidates


ACCURACY = Thresholds(conf=0.001, iou=0.6, multi_label=True)


def passing(candidates: Candidates, rule: Thresholds) -> Boxes:
    """Those that score strictly above `conf`."""
    box, scores, kind, keypoints, masks, _ = candidates
    if not (np.isfinite(box).all() and np.isfinite(scores).all()):
        raise BadFrame("the model gave NaN or infinity for this frame. Check its weights and its precision.")
    if (best := scores.max(initial=0)) > 1 + ROUNDING:
        raise BadFrame(f"a score of {best:.3g} shows that the model is read wrongly. Set its family.")
    if kind is not None:
        row = np.flatnonzero(scores > rule.conf)
        score, kind = scores[row], kind[row].round().astype(np.int64)
    else:
        if rule.multi_label:
            row, kind = np.nonzero(scores > rule.conf)
        else:
            row = np.flatnonzero(scores.max(axis=1) > rule.conf)
            kind = scores[row].argmax(axis=1)
        score = scores[row, kind]
    keypoints, masks = None if keypoints is None else keypoints[row], None if masks is None else masks[row]
    found = Boxes(box[row], score, kind, keypoints, masks)
    return found if rule.classes is None else found.take(np.isin(found.kind, list(rule.classes)))


def finish(found: Boxes, geometry: Geometry, rule: Thresholds, *, needs_nms: bool = True) -> Boxes:
    """NMS, then back to the picture. Best first."""
    compared, iou = as_the_fpga_sees(found.box, rule.iou) if rule.fpga else (found.box, rule.iou)
    kept = suppress(
        compared,
        found.score,
        None if rule.agnostic else found.kind,
        iou=iou if needs_nms or rule.agnostic else 1,
        max_boxes=rule.max_boxes,
        max_candidates=rule.most_compared,
    )
    box, score, kind, keypoints, masks = found.take(kept)
    keypoints = None if keypoints is None else points_to_original(keypoints, geometry)
    return Boxes(to_original(box, geometry), score.astype(np.float32), kind, keypoints, masks)
