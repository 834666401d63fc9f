"""Greedy non-maximum suppression: stable, per class, and bounded by a count, never by a timer.

Candidates are taken a block at a time. A usual frame is then one matrix of overlaps, and a crowded one
stops as soon as it has enough boxes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CANDIDATES = 30_000
MOST_CANDIDATES = 1_000_000  # the highest that max_candidates may be
FPGA_CANDIDATES = 3000  # as many as the vendor's driver passes to the board's NMS block
_BLOCK = 96


def overlaps(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """IoU of each xyxy box in `first` with each in `second`."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.T[:, :, None], second.T
    shared = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    shared = shared * np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    whole = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return np.asarray(shared / np.maximum(whole, 1e-30))


def as_the_fpga_sees(boxes: NDArray[Any], iou: float) -> tuple[NDArray[Any], float]:
    """The board's NMS block takes int16 corners, truncated, and its threshold in 32768ths.

    They stay in float64, whose quotients of such integers compare with that threshold exactly.
    """
    corners = np.trunc(boxes.astype(np.float64)).clip([0, 0, -(2**15), -(2**15)], 2**15 - 1)
    return corners, int(iou * 2**15) / 2**15


def suppress(
    boxes: NDArray[Any],
    scores: NDArray[Any],
    classes: NDArray[Any] | None,
    *,
    iou: float,
    max_boxes: int = 300,
    max_candidates: int = MAX_CANDIDATES,
) -> NDArray[np.intp]:
    """The rows to keep, best first. A box goes when a kept one of its class overlaps it by more than `iou`.

    With `classes` None, any box may remove any other. Of equal scores the earlier row comes first.
    """
    order = np.argsort(-scores, kind="stable")[:max_candidates]
    if iou >= 1 or len(order) < 2:
        return order[:max_boxes]

    def clashes(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        clash = overlaps(boxes[first], boxes[second]) > iou
        return clash if classes is None else np.asarray(clash & (classes[first, None] == classes[second]))

    kept: list[int] = []
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        if kept:
            block = block[~clashes(np.array(kept), block).any(axis=0)]
        clash, removed = clashes(block, block), np.zeros(len(block), bool)
        for place, row in enumerate(block.tolist()):
            if not removed[place]:
                kept.append(row)
                removed |= clash[place]
        if len(kept) >= max_boxes:
            break
    return np.array(kept[:max_boxes], np.intp)
