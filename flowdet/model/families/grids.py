"""The grids of cells that most detectors lay over a picture, one for each stride."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.model.families.base import Size

STRIDES = (8, 16, 32)
_PYRAMIDS = (STRIDES, (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16))
_ANY_STRIDE = (4, 8, 16, 32, 64, 128)


def grid(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def cell_count(size: Size, stride: int) -> int:
    down, across = grid(size, stride)
    return down * across


def stride_of(size: Size, sides: Sequence[int]) -> int:
    """Of a map with that height and width, or that number of cells. 0 if it is no grid."""
    fitting = (s for s in _ANY_STRIDE if tuple(sides) in (grid(size, s), (cell_count(size, s),)))
    return next(fitting, 0)


def anchor_free_strides(size: Size, rows: int) -> tuple[int, ...]:
    """The strides whose cells make that many rows, if there are such."""
    return next((strides for strides in _PYRAMIDS if rows == sum(cell_count(size, s) for s in strides)), ())


def anchored_strides(size: Size, rows: int) -> tuple[int, ...]:
    """The same, with several rows for each cell."""
    if anchor_free_strides(size, rows):
        return ()
    found = (anchor_free_strides(size, rows // anchors) for anchors in (3, 2, 4) if not rows % anchors)
    return next(filter(None, found), ())


def is_grid(size: Size, rows: int) -> bool:
    return bool(anchor_free_strides(size, rows) or anchored_strides(size, rows))


def locate(numbers: NDArray[Any], size: Size, strides: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Grid x and y [n,2] and the stride [n,1] of cells that are numbered through the grids, finest first."""
    down, across = np.array([grid(size, stride) for stride in strides]).T
    starts = np.cumsum(down * across) - down * across
    numbers = numbers.astype(np.intp)
    level = np.searchsorted(starts, numbers, side="right") - 1
    y, x = np.divmod(numbers - starts[level], across[level])
    return np.stack([x, y], axis=1), np.array(strides)[level, None]
