"""What a family decodes from a model's outputs, and the arithmetic that most families need for that."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ROUNDING = 0.01  # how far a quantised probability may stray from 0 to 1
_LARGEST_SHARE = 2


class Candidates(NamedTuple):
    """What a family decodes, in the pixels of the model's input and before any threshold."""

    box: NDArray[Any]  # [n,4], xyxy
    score: NDArray[Any]  # [n,classes], or [n] beside `kind`
    kind: NDArray[Any] | None = None  # [n], the class number
    keypoints: NDArray[Any] | None = None  # [n,k,2 or 3]: x, y and perhaps visibility
    masks: NDArray[Any] | None = None  # [n,m], weights that mix the maps; or [n], the number of one map
    mask_maps: NDArray[Any] | None = None  # [m,h,w], logits over the whole input


def corners(boxes: NDArray[Any]) -> NDArray[Any]:
    """cxcywh to xyxy."""
    centre, half = boxes[:, :2], boxes[:, 2:4] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def are_probabilities(values: NDArray[Any]) -> bool:
    return bool(values.min(initial=0) >= -ROUNDING and values.max(initial=0) <= 1 + ROUNDING)


def are_shares(boxes: NDArray[Any]) -> bool:
    """Whether boxes are in shares of the picture, and not in pixels."""
    return bool(np.abs(boxes).max(initial=0) <= _LARGEST_SHARE)


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 / (1 + np.exp(-np.maximum(logits, -700))))  # exp overflows a little further on


def softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
