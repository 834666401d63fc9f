"""Limits on boxes, raised for crowded scenes so that a score measures the detector and not a limit."""

from collections.abc import Mapping
from typing import Any

from flowdet.detection.decode import ACCURACY
from flowdet.detection.suppression import MOST_CANDIDATES
from flowdet.media.labels import Labels

COCO_MAX_BOXES = 100
"""pycocotools scores this many boxes of a class in a frame. The accuracy thresholds are sized for it."""


def raised_limits(labels: Labels, options: Mapping[str, Any]) -> dict[str, int]:
    """Those of a node's options that are too low for these labels, with values that are high enough.

    The usual limits grow in step with the fullest frame, which leaves as much room for faint and false boxes.
    """
    if (most := labels.most_objects) <= COCO_MAX_BOXES:
        return {}
    needed = {
        "max_boxes": ACCURACY.max_boxes * most // COCO_MAX_BOXES,
        "max_candidates": min(ACCURACY.max_candidates * most // COCO_MAX_BOXES, MOST_CANDIDATES),
    }
    return {
        name: limit
        for name, limit in needed.items()
        if isinstance(options.get(name), int) and 0 < options[name] < limit
    }
