"""YOLOv8 and 11 cut before their decoding, as NPU tools want them.

Each stride has one map of 64 distance logits and the classes; or a map of each, as for Hailo; or those two
and the sum of the classes, as for RKNN.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowdet.model.families.base import Arrays, OtherModel, TrialRun
from flowdet.model.families.distances import DistanceFamily
from flowdet.model.families.grids import stride_of
from flowdet.vision.decode import are_probabilities

_BINS = 16
_DISTANCES = 4 * _BINS


@dataclass(frozen=True, kw_only=True)
class YoloV8Raw(DistanceFamily):
    description = "YOLOv8 or 11, raw heads of distances (DFL) and classes"

    channels_last: bool = False

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if any(output.ndim != 3 for output in trial.outputs.values()):
            return
        for channels_last in (False, True):
            levels: dict[int, dict[str, NDArray[Any]]] = {}
            for name, output in trial.outputs.items():
                sides = output.shape[:2] if channels_last else output.shape[1:]
                levels.setdefault(stride_of(trial.size, sides), {})[name] = _rows(output, channels_last)
            strides = tuple(sorted(levels))
            heads = [_heads(levels[stride]) for stride in strides]
            depths = {
                tuple(levels[s][name].shape[1] for name in own) for s, own in zip(strides, heads, strict=True)
            }
            if 0 in levels or not all(heads) or len(depths) > 1:
                continue
            finest = np.hstack([levels[strides[0]][name] for name in heads[0]])
            distances, classes = finest[:, :_DISTANCES], finest[:, _DISTANCES:]
            # YOLOv5's maps can be as deep, but their first 64 channels have no peak above the others.
            has_peaks = np.median(distances.max(axis=1)) > np.median(classes.max(axis=1))
            if trial.named or len(heads[0]) > 1 or (has_peaks and not are_probabilities(finest)):
                yield cls(
                    heads=tuple(name for own in heads for name in own),
                    classes=classes.shape[1],
                    strides=strides,
                    bins=_BINS,
                    activated=are_probabilities(classes),
                    channels_last=channels_last,
                )

    def levels(self, heads: Arrays) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if any(head.ndim != 3 for head in heads):
            raise OtherModel
        tables = [_rows(head, self.channels_last) for head in heads]
        if len(tables) > len(self.strides):
            return super().levels(tables)
        return ((rows[:, :_DISTANCES], rows[:, _DISTANCES:]) for rows in tables)


def _rows(head: NDArray[Any], channels_last: bool) -> NDArray[Any]:
    return head.reshape(-1, head.shape[2]) if channels_last else head.reshape(len(head), -1).T


def _heads(level: dict[str, NDArray[Any]]) -> list[str]:
    """Of one stride's maps those to read, distances first. Empty if any map is left unexplained."""
    if len(level) == 1:
        return [name for name, rows in level.items() if rows.shape[1] > _DISTANCES]
    deep = [name for name, rows in level.items() if rows.shape[1] == _DISTANCES]
    if not deep:
        return []
    # With 64 classes both maps are as deep, and the classes are the fainter one.
    distances = max(deep, key=lambda name: float(np.median(level[name].max(axis=1))))
    classes, *sums = sorted((name for name in level if name != distances), key=lambda n: -level[n].shape[1])
    return [distances, classes] if [level[name].shape[1] for name in sums] in ([], [1]) else []
