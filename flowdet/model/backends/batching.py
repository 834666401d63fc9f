"""Running any number of items through a model of any batch size, into memory that the caller provides.

Output shapes are learnt from the first run at each input shape. From then on the runtime writes straight
into the caller's arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model.backends import Arrays, Backend

_SHAPES_REMEMBERED = 1024


class Runner:
    def __init__(self, backend: Backend, fixed_batch: int | None) -> None:
        self._backend = backend
        self._fixed_batch = fixed_batch
        self._known: dict[tuple[Any, ...], list[tuple[tuple[int, ...], np.dtype[Any]]]] = {}

    def __call__(
        self, inputs: Arrays, empty: Callable[[Any, Any], NDArray[Any]] = np.empty, at_once: int = 1
    ) -> list[NDArray[Any]]:
        """Inputs and outputs have an item on each row of their first axis; there may be none."""
        count, step = len(inputs[0]), self._fixed_batch or at_once
        inputs = [np.ascontiguousarray(tensor) for tensor in inputs]
        key = tuple(tensor.shape[1:] for tensor in inputs)
        first = None
        if key not in self._known:
            if len(self._known) >= _SHAPES_REMEMBERED:
                self._known.clear()
            first = self._run_padded([tensor[:step] for tensor in inputs])
            self._known[key] = [(output.shape[1:], output.dtype) for output in first]
        outputs = [empty((count, *shape), dtype) for shape, dtype in self._known[key]]
        for start in range(0, count, step):
            rows = [tensor[start : start + step] for tensor in inputs]
            places = [output[start : start + step] for output in outputs]
            if first is not None and not start:
                results = first
            elif self._fixed_batch in (None, len(rows[0])):
                results = self._backend.run(rows, places)
            else:
                results = self._run_padded(rows)
            for place, result in zip(places, results, strict=True):
                if result is not place:
                    place[:] = result[: len(place)]
        return outputs

    def _run_padded(self, rows: Arrays) -> Arrays:
        size = self._fixed_batch or max(len(rows[0]), 1)
        if missing := size - len(rows[0]):
            rows = [np.concatenate([part, np.zeros((missing, *part.shape[1:]), part.dtype)]) for part in rows]
        results = self._backend.run(rows)
        if any(np.shape(result)[:1] != (size,) for result in results):
            shapes = ", ".join(str(list(np.shape(result))) for result in results)
            raise FlowdetError(
                f"for {size} item(s) the model gave {shapes}, not a row for each. "
                "On an `onnx` node, set stacked: false."
            )
        return results
