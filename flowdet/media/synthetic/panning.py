"""Generated video: a camera that pans along a generated street, so that things move without any data."""

import math
import mmap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flowdet.media.synthetic.scenes import scene
from flowdet.media.video.frames import FrameSet, frame_name

RATE = 30
_WIDTH, _HEIGHT, _STEP = 640, 480, 4
_FRAMES_A_SCENE = 150


def pan(thermal: Mapping[str, bool], count: int, seed: int, start: int = 0) -> Iterator[FrameSet]:
    streets: dict[str, np.ndarray] = {}
    for index in range(start, count):
        number, step = divmod(index, _FRAMES_A_SCENE)
        if not streets or not step:
            streets = _streets(thermal, number, seed)
        view = slice(step * _STEP, step * _STEP + _WIDTH)
        images = {port: street[:, view] for port, street in streets.items()}
        yield FrameSet(frame_name("synthetic", index), index / RATE, images, (0, index + 1))


def _streets(thermal: Mapping[str, bool], number: int, seed: int) -> dict[str, np.ndarray]:
    made = scene(number, seed, (_WIDTH + _STEP * _FRAMES_A_SCENE, _HEIGHT), _off_the_heap)
    return {port: made.ir if warm else made.rgb for port, warm in thermal.items()}


def _off_the_heap(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A worker keeps the heap that it frees, so each camera would hold three streets' worth for good."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    return np.ndarray(shape, dtype, pages)
