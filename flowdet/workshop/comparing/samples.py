"""A frame as a graph's own nodes make it ready for the NPU, for the tools that study a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.letterbox import Geometry
from flowdet.model.packing import pixels_in


class PackedSample(NamedTuple):
    name: str
    tensors: list[NDArray[Any]]  # stacks in any layout, one for each of the model's inputs
    geometry: Geometry | list[Geometry] | None

    def pictures(self) -> Iterator[list[NDArray[Any]]]:
        """The model's input pictures: once, or once for each tile."""
        yield from map(list, zip(*map(pixels_in, self.tensors), strict=True))


def evenly_spaced(count: int, most: int | None) -> list[int]:
    """At most that many of `count` positions, evenly apart, since neighbouring frames are alike."""
    return [int(place) for place in np.linspace(0, count, min(count, most or count), endpoint=False)]
