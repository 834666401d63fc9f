"""YOLOv8 and its kin cut before their decoding, as NPU tools want them.

Each stride has one map of the distances and the classes; or a map of each, as for Hailo; or those two and the
sum of the classes, as for RKNN. The maps may be flattened, and then joined across the strides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import Arrays, OtherModel, Size, TrialRun
from flowdet.model.families.candidates import Candidates, are_probabilities
from flowdet.model.families.distances import DistanceFamily
from flowdet.model.families.grids import anchor_free_strides, stride_of

_BINS = (16, 17, 1)  # YOLOv8's, YOLOv6's, and none: as in YOLO26, or where the cut comes after the DFL
_USUAL_REACH = (0.75, 16)  # in cells. YOLOX's offsets are smaller, and RTMDet's pixels larger

_Level = dict[str, NDArray[Any]]  # one stride's outputs, each with a row for a cell


@dataclass(frozen=True, kw_only=True)
class YoloV8Raw(DistanceFamily):
    description = "YOLOv8 or 11, raw heads of distances (DFL) and classes"

    channels_last: bool = False
    joined: bool = False  # distances and classes share a map
    classes_first: bool = False

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        for channels_last in (False, True):
            levels, for_masks = _levels(trial, channels_last)
            if not levels:
                continue
            chosen = [_heads(level, trial.named) for level in levels.values()]
            maps = [[level[name] for name in own] for level, own in zip(levels.values(), chosen, strict=True)]
            if not all(chosen) or len({tuple(rows.shape[1] for rows in own) for own in maps}) > 1:
                continue
            rows, joined = np.vstack([np.hstack(own) for own in maps]), len(chosen[0]) == 1
            bins, classes_first = _layout(rows) if joined else (maps[0][0].shape[1] // 4, False)
            distances, classes = _parted(rows, bins, classes_first)
            strides = sum(levels, ())
            likely = classes.size and len(strides) > 1 and _are_distances_and_classes(distances, classes)
            if (likely and not (joined and _has_three_anchors(rows))) or (classes.size and trial.named):
                yield cls(
                    heads=(*(name for own in chosen for name in own), *for_masks),
                    mask_heads=len(for_masks),
                    classes=classes.shape[1],
                    strides=strides,
                    bins=bins,
                    activated=are_probabilities(classes),
                    channels_last=channels_last,
                    joined=joined,
                    classes_first=classes_first,
                )

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        heads, for_masks = self.parted(heads)
        return [*super().select(heads, conf), *for_masks]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        if len(records) not in (1, 1 + self.mask_heads):
            raise OtherModel
        found = super().decode(records[:1], size)
        if len(records) == 1:
            return found
        *weights, prototypes = records[1:]
        cells, rows = records[0][0, 0, :, -1].astype(np.intp), []
        for level in (_rows(head, self.channels_last) for head in weights):
            rows.append(level[cells[(cells >= 0) & (cells < len(level))]])
            cells = cells - len(level)
        prototypes = prototypes.transpose(2, 0, 1) if self.channels_last else prototypes
        return found._replace(masks=np.concatenate(rows), mask_maps=prototypes)

    def levels(self, heads: Arrays) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if any(head.ndim not in (2, 3) for head in heads):
            raise OtherModel
        tables = [_rows(head, self.channels_last) for head in heads]
        if self.joined:
            return (_parted(rows, self.bins, self.classes_first) for rows in tables)
        return super().levels(tables)


def _rows(head: NDArray[Any], channels_last: bool) -> NDArray[Any]:
    return head.reshape(-1, head.shape[-1]) if channels_last else head.reshape(len(head), -1).T


def _parted(rows: NDArray[Any], bins: int, classes_first: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distances and the classes, along the last axis."""
    if classes_first:
        return rows[..., -4 * bins :], rows[..., : -4 * bins]
    return rows[..., : 4 * bins], rows[..., 4 * bins :]


def _levels(trial: TrialRun, channels_last: bool) -> tuple[dict[tuple[int, ...], _Level], list[str]]:
    """The outputs by their strides, finest first, and apart from them any masks' weights and prototypes."""
    levels: dict[tuple[int, ...], _Level] = {}
    for name, output in trial.outputs.items():
        if output.ndim not in (2, 3):
            return {}, []
        sides = output.shape[:-1] if channels_last else output.shape[1:]
        stride = stride_of(trial.size, sides)
        pyramid = anchor_free_strides(trial.size, sides[0]) if len(sides) == 1 else ()
        if not (stride or pyramid):
            return {}, []
        levels.setdefault((stride,) if stride else pyramid, {})[name] = _rows(output, channels_last)
    finest, *others = (levels[strides] for strides in sorted(levels))
    for_masks = []
    if len(finest) == 1 and others and len(others[0]) > 1:
        (prototypes,) = levels.pop(min(levels)).values()
        for level in others:
            weights = [name for name, rows in level.items() if rows.shape[1] == prototypes.shape[1]]
            if not weights:
                return {}, []
            for_masks.append(min(weights, key=lambda name: _are_faint(level[name])))
            del level[for_masks[-1]]
        (name,) = finest
        for_masks = [*for_masks, name] if trial.outputs[name].ndim == 3 else []
    return dict(sorted(levels.items())), for_masks


def _heads(level: _Level, named: bool) -> tuple[str, ...]:
    """Of one stride's maps those to read, distances first. Empty if any map is left unexplained."""
    if len(level) == 1:
        return tuple(level)
    fitting = [
        (distances, classes)
        for distances, classes, *sums in (permutations(level) if len(level) <= 3 else ())
        if level[distances].shape[1] / 4 in _BINS
        and all(level[name].shape[1] == 1 for name in sums)
        and (named or _are_faint(level[classes]))
    ]
    # With 4 or 64 classes both maps can be as deep, and the classes are the fainter one.
    return max(fitting, key=lambda heads: float(np.median(level[heads[0]].max(axis=1))), default=())


def _layout(rows: NDArray[Any]) -> tuple[int, bool]:
    """The bins, and whether the classes come first: as the faint columns show, or else as is usual."""
    usual = np.median(rows, axis=0)
    usual[[are_probabilities(column) and _are_faint(column[:, None]) for column in rows.T]] = -1e9

    def margin(layout: tuple[int, bool]) -> float:
        distances, classes = _parted(usual, *layout)
        return float(distances.min() - classes.max()) if classes.size else 0

    best = max(((bins, first) for bins in _BINS for first in (False, True)), key=margin)
    return best if margin(best) > 0 else (_BINS[0], False)


def _has_three_anchors(rows: NDArray[Any]) -> bool:
    """A YOLOv5 of about 20 classes is as deep. Each anchor has box logits near 0, then a faint objectness."""
    if rows.shape[1] % 3 or rows.shape[1] < 3 * 6:
        return False
    anchors = np.median(rows, axis=0).reshape(3, -1)
    return bool(np.abs(anchors[:, :4]).max() < 2 and anchors[:, 4].max() < -3)


def _are_faint(classes: NDArray[Any]) -> bool:
    """Whether most cells see no object, as they should in the test picture."""
    return bool(np.median(classes.max(axis=1)) < (0.5 if are_probabilities(classes) else 0))


def _are_distances_and_classes(distances: NDArray[Any], classes: NDArray[Any]) -> bool:
    if not _are_faint(classes) or (distances.any() and are_probabilities(distances)):
        return False
    if distances.shape[1] > 4:
        return True
    usual = np.median(distances, axis=0)
    return bool(_USUAL_REACH[0] < usual.min() and usual.max() < _USUAL_REACH[1])
