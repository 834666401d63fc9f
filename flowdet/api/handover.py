"""Copies a request's values, so that its caller may change them as soon as `submit` returns."""

import copy
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flowdet.errors import BadFrame

LARGE_BYTES = 256 << 10  # from here on, a copy costs more than waiting for another thread
HUGE_BYTES = 2 << 20  # and from here on, so does half a copy

Values = Mapping[str, Any] | BadFrame  # a refused request goes the same way as any other, and so is counted


def has_large_array(values: Values) -> bool:
    return not isinstance(values, BadFrame) and any(map(is_large_array, values.values()))


def is_large_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE_BYTES


def copy_of(values: Values, copy_large: Callable[[np.ndarray], np.ndarray] = np.ndarray.copy) -> Values:
    if isinstance(values, BadFrame):
        return values
    copies = {}
    for port, value in values.items():
        try:
            copies[port] = copy_large(value) if is_large_array(value) else copy.deepcopy(value)
        except Exception as error:
            return BadFrame(f'the input "{port}" cannot be sent: {error}')
    return copies


class Handover:
    """Values that an idle feed copies straight to shared memory, which saves a second copy.

    Their caller has to wait meanwhile, so it copies half of each huge array.
    """

    def __init__(self, values: Values) -> None:
        self._values = values
        self._work_for_caller: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False lets it go
        self._offered: tuple[np.ndarray, np.ndarray] | None = None  # where to, and what
        self._copying = threading.Lock()

    def wait(self) -> None:
        """Called by the caller, who helps to copy until the feed is done."""
        while self._work_for_caller.get():
            self._copy_what_is_offered()

    def release_caller(self) -> None:
        self._work_for_caller.put(False)

    def copy(self, empty: Callable[[Any, Any], np.ndarray]) -> Values:
        """Called by the feed. `empty` gives an array in shared memory."""

        def copy_large(array: np.ndarray) -> np.ndarray:
            copied = empty(array.shape, array.dtype)
            half = len(array) // 2 if array.nbytes >= HUGE_BYTES and not array.dtype.hasobject else 0
            if half:
                self._offered = (copied[:half], array[:half])
                self._work_for_caller.put(True)
            np.copyto(copied[half:], array[half:])
            self._copy_what_is_offered()  # or wait for the caller, if it has begun
            return copied

        try:
            return copy_of(self._values, copy_large)
        finally:
            self._values = {}
            self.release_caller()

    def _copy_what_is_offered(self) -> None:
        with self._copying:
            if self._offered:
                np.copyto(*self._offered)
                self._offered = None
