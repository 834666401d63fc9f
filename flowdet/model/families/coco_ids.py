"""COCO numbers its 80 classes from 1 to 90. DETRs and TensorFlow's detectors give those numbers."""

from collections.abc import Sequence

COCO_CLASSES, COCO_IDS = 80, 91
_UNUSED = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def by_coco_id(names: Sequence[str]) -> list[str]:
    """The 80 names at their numbers. An unused number is its own name."""
    rest = iter(names)
    return [str(number) if number in _UNUSED else next(rest) for number in range(COCO_IDS)]
