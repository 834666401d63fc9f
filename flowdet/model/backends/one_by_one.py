"""Running a detector whose outputs are as long as what it finds, as those with NMS inside are.

It gets one picture at a time. Their loop over a batch is unrolled on export, so in a larger batch than that
the later pictures would have no boxes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.model.backends import Arrays, Backend


class OneByOne:
    def __init__(self, backend: Backend, fixed_batch: int | None, *, unbatched: bool) -> None:
        self._backend, self._batch, self._unbatched = backend, fixed_batch or 1, unbatched

    def __call__(
        self, inputs: Arrays, empty: Callable[[Any, Any], NDArray[Any]] = np.empty, at_once: int = 1
    ) -> list[NDArray[Any]]:
        """As `Runner`. Rows of zeros, which score nothing, fill up the shorter results."""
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
        blanks = [(0, self._batch - len(picture[0]))] + [(0, 0)] * (picture[0].ndim - 1)
        outputs = self._backend.run([np.pad(tensor, blanks) for tensor in picture])
        return [np.array(output if self._unbatched else output[0]) for output in outputs]
