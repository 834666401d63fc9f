"""Batches of crops, balanced over classes, with a camera missing from a fixed share of them.

A batch depends only on the seed and the step, so a resumed run sees what an unbroken one would.
The shares are fixed counts, not chances, because every new tensor shape costs new CPU kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from flowdet.detection.letterbox import PAD_VALUE
from flowdet.errors import BadFrame, FlowdetError
from flowdet.node import note
from flowdet.workshop.training.augment import crop, vary_ir, vary_rgb
from flowdet.workshop.training.samples import BoxRows, Image, Pair, PairCache, Sample

RGB_ALONE = 3 / 16
IR_ALONE = 3 / 16
IR_ALONE_WITH_UNPAIRED = 5 / 16
SPLICED = 0.35
TOO_DARK = 25


@dataclass(frozen=True)
class Batch:
    rgb: Image
    """[n,H,W,3] in RGB order. The last is the blank image, which `rows` may name many times."""
    ir: Image
    rows: tuple[NDArray[np.int64], NDArray[np.int64]]
    """For each crop, its image in `rgb` and in `ir`."""
    targets: BoxRows
    """A row for each box: crop, class, x1, y1, x2, y2."""


class Batches:
    def __init__(self, samples: Sequence[Sample], classes: int, long_side: int, seed: int) -> None:
        self._samples = samples
        self._cache = PairCache(long_side)
        self._seed = seed
        self._unreadable: set[int] = set()
        frames = np.array([sum(k in s.classes for s in samples) for k in range(classes)])
        self._class_weights = frames.max(initial=1) / np.maximum(frames, 1)
        # The square root lifts a rare class without showing its few frames all the time.
        rarity = [max((self._class_weights[k] for k in s.classes), default=1) ** 0.5 for s in samples]
        self._weights = np.array([s.weight for s in samples]) * rarity
        self._paired_weights = self._weights * [s.has_rgb for s in samples]
        self._ir_alone = IR_ALONE if all(s.has_rgb for s in samples) else IR_ALONE_WITH_UNPAIRED

    def draw(self, step: int, count: int, side: int, splice: bool = True) -> Batch:
        rng = np.random.default_rng([self._seed, step])
        rgb_alone, ir_alone = round(count * RGB_ALONE), round(count * self._ir_alone)
        rgb, ir, targets = [], [], []
        for index in range(count):
            with_rgb, with_ir = index < count - ir_alone, index >= rgb_alone
            weights = self._paired_weights if with_rgb else self._weights
            spliced = splice and rng.random() < SPLICED
            pair = self._spliced(side, weights, rng) if spliced else self._crop(side, side, weights, rng)
            if with_rgb:
                rgb.append(vary_rgb(_rgb_input(pair, alone=not with_ir), rng)[..., ::-1])
            if with_ir:
                ir.append(cv2.cvtColor(vary_ir(pair.ir, rng), cv2.COLOR_GRAY2RGB))
            targets.append(np.insert(pair.labels, 0, index, axis=1))
        level = rng.choice([0, 0, PAD_VALUE, int(rng.integers(256))])
        blank = np.full((side, side, 3), level, np.uint8)
        crops = np.arange(count)
        rows = np.minimum(crops, len(rgb)), np.where(crops < rgb_alone, len(ir), crops - rgb_alone)
        return Batch(np.stack([*rgb, blank]), np.stack([*ir, blank]), rows, np.vstack(targets))

    def _spliced(self, side: int, weights: NDArray[Any], rng: Generator) -> Pair:
        """Two crops side by side, which puts objects in company they never had."""
        seam = round(side * rng.uniform(0.35, 0.65))
        left, right = (self._crop(width, side, weights, rng) for width in (seam, side - seam))
        shifted = right.labels + np.array([0, seam, 0, seam, 0], np.float32)
        rgb = np.hstack([_rgb_input(left, alone=False), _rgb_input(right, alone=False)])
        return Pair(rgb, np.hstack([left.ir, right.ir]), np.vstack([left.labels, shifted]))

    def _crop(self, width: int, height: int, weights: NDArray[Any], rng: Generator) -> Pair:
        while True:
            index = rng.choice(len(weights), p=weights / weights.sum())
            if index in self._unreadable:  # zeroing its weight would change the draws after a resume
                continue
            try:
                return crop(self._cache[self._samples[index]], width, height, self._class_weights, rng)
            except BadFrame as error:
                self._unreadable.add(index)
                if self._unreadable.issuperset(np.flatnonzero(weights)):
                    raise FlowdetError(f"No training pair can be read. The last: {error}") from None
                note(f"{error} Training goes on without it.")


def _rgb_input(pair: Pair, alone: bool) -> Image:
    """What the RGB backbone is shown.

    Where an RGB image on its own is too dark to show what is labelled, the thermal one stands in:
    it teaches the same shapes, and the dark one would teach guessing.
    """
    if pair.rgb is None or (alone and pair.rgb[::8, ::8].mean() < TOO_DARK):
        return np.asarray(cv2.cvtColor(pair.ir, cv2.COLOR_GRAY2BGR), np.uint8)
    return pair.rgb
