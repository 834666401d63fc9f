"""The interface to a runtime that executes ONNX models. A vendor's runtime needs no more than this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = Sequence[NDArray[Any]]
else:
    Arrays = Sequence  # Python 3.8 cannot subscript it


class Backend(Protocol):
    """One loaded model. It may also have a static `check(provider)`, called before any worker starts, and a
    `close()`, called after the last run."""

    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None: ...

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        """Takes and returns arrays in the model's order.

        `outputs`, when given, are of the right shapes and lie in shared memory. Filling and returning them
        saves a copy; a backend that cannot may return arrays of its own.
        """
