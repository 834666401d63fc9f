"""Running any number of items through a model of any batch size.

Inputs have an item on each row of their first axis, and there may be none.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model.backends import Arrays, Backend

_SHAPES_REMEMBERED = 1024


def run_items(backend: Backend, inputs: Arrays, fixed_batch: int | None, at_once: int = 1) -> list[Any]:
    """For any model, also one whose outputs' lengths depend on the data, as those of NMS do.

    Items that make exactly one run get the model's outputs as they are. The rows of several runs are joined
    into one array, or into a list of them where their shapes differ.
    """
    count, step = len(inputs[0]), fixed_batch or at_once
    if count == step or (0 < count < step and not fixed_batch):
        return list(backend.run([np.asarray(tensor, order="C") for tensor in inputs]))
    runs = [
        _run_padded(backend, [tensor[start : start + step] for tensor in inputs], fixed_batch)
        for start in range(0, max(count, 1), step)
    ]
    return [
        np.concatenate(parts)
        if len({part.shape[1:] for part in parts}) == 1
        else [row for part in parts for row in part]
        for parts in zip(*runs, strict=True)
    ]


class BatchRunner:
    """For a model whose output shapes follow from its input shapes, which saves `run_items`' copy.

    They are learnt from the first run at each input shape. From then on the runtime writes straight into
    the caller's arrays.
    """

    def __init__(self, backend: Backend, fixed_batch: int | None) -> None:
        self._backend = backend
        self._fixed_batch = fixed_batch
        self._known: dict[tuple[Any, ...], list[tuple[tuple[int, ...], np.dtype[Any]]]] = {}

    def __call__(
        self, inputs: Arrays, empty: Callable[[Any, Any], NDArray[Any]] = np.empty, at_once: int = 1
    ) -> list[NDArray[Any]]:
        count, step = len(inputs[0]), self._fixed_batch or at_once
        inputs = [np.ascontiguousarray(tensor) for tensor in inputs]
        key = tuple(tensor.shape[1:] for tensor in inputs)
        first = None
        if key not in self._known:
            if len(self._known) >= _SHAPES_REMEMBERED:
                self._known.clear()
            first = _run_padded(self._backend, [tensor[:step] for tensor in inputs], self._fixed_batch)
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
                results = _run_padded(self._backend, rows, self._fixed_batch)
            for place, result in zip(places, results, strict=True):
                if result is not place:
                    place[:] = result
        return outputs


class OneByOne:
    """For a detector whose outputs are as long as what it finds, as those with NMS inside are.

    Their loop over a batch is unrolled on export, so in a larger batch the later pictures would get no boxes.
    """

    def __init__(self, backend: Backend, fixed_batch: int | None, *, unbatched: bool) -> None:
        self._backend, self._batch, self._unbatched = backend, fixed_batch or 1, unbatched

    def __call__(
        self, inputs: Arrays, empty: Callable[[Any, Any], NDArray[Any]] = np.empty, at_once: int = 1
    ) -> list[NDArray[Any]]:
        """As `BatchRunner`. Rows of zeros, which score nothing, fill up the shorter results."""
        count = len(inputs[0])
        results = [self._run([tensor[n : n + 1] for tensor in inputs]) for n in range(max(count, 1))]
        outputs = []
        for each in zip(*results, strict=True):
            output = empty((count, max(1, *map(len, each)), *each[0].shape[1:]), each[0].dtype)
            for place, rows in zip(output, each, strict=False):
                place[: len(rows)], place[len(rows) :] = rows, 0
            outputs.append(output)
        return outputs

    def _run(self, picture: Arrays) -> Arrays:
        outputs = self._backend.run(_padded(picture, self._batch))
        return [np.array(output if self._unbatched else output[0]) for output in outputs]


def _padded(rows: Arrays, size: int) -> Arrays:
    if all(len(part) == size for part in rows):
        return [np.ascontiguousarray(part) for part in rows]
    return [np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1)) for part in rows]


def _run_padded(backend: Backend, rows: Arrays, fixed_batch: int | None) -> Arrays:
    """Fills the batch with blank items, and leaves their rows out of the results."""
    count = len(rows[0])
    size = fixed_batch or max(count, 1)
    results = backend.run(_padded(rows, size))
    if not all(np.ndim(result) and (len(result) == size or not count) for result in results):
        shapes = ", ".join(str(list(np.shape(result))) for result in results)
        raise FlowdetError(
            f"for {size} item(s) the model gave {shapes}, not a row for each, so its runs cannot be joined. "
            "Give it one batch a frame; on an `onnx` node, set stacked: false."
        )
    return [np.array(result[:count]) for result in results]  # a backend may reuse its arrays
