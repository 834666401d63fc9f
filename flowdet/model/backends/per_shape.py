"""For a runtime that compiles a model for one shape of input: a loaded model for each shape that comes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from flowdet.model.backends import Arrays, Backend
from flowdet.node import note

MOST_SHAPES = 8  # each holds its own copy of the weights, in a device's scarce memory


class PerShape:
    def __init__(self, load: Callable[[Sequence[tuple[int, ...]]], Backend]) -> None:
        """`load` is given the shape of each input."""
        self._load = load
        self._loaded: dict[tuple[tuple[int, ...], ...], Backend] = {}  # the last that was used comes last

    def prepare(self, shapes: Sequence[tuple[int, ...]]) -> Backend:
        key = tuple(shapes)
        if key not in self._loaded and len(self._loaded) >= MOST_SHAPES:
            note(
                f"The inputs have over {MOST_SHAPES} shapes, so the model is compiled again and again. For a "
                "detector, preprocess's stride=0 pads all pictures to one size."
            )
            _close(self._loaded.pop(next(iter(self._loaded))))
        self._loaded[key] = self._loaded.pop(key) if key in self._loaded else self._load(key)
        return self._loaded[key]

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        return self.prepare([tensor.shape for tensor in inputs]).run(inputs, outputs)

    def close(self) -> None:
        while self._loaded:
            _close(self._loaded.popitem()[1])


def _close(backend: Backend) -> None:
    if close := getattr(backend, "close", None):
        close()
