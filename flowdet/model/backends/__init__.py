"""The interface to a runtime that executes ONNX models. A vendor's runtime needs no more than this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = Sequence[NDArray[Any]]
else:
    Arrays = Sequence  # Python 3.8 cannot subscript it


PACKED = "packed"  # int8 [N,groups,H,W,4], as the board's ImageMake makes it
PACKED_PIXELS = "packed uint8"  # the same shape, with the pixels' own values
NHWC, NCHW = "nhwc", "nchw"  # uint8
LAYOUTS = (PACKED, PACKED_PIXELS, NHWC, NCHW)


class InputForm(NamedTuple):
    """What a backend says of its inputs, by class attributes of these names."""

    input_layout: str = PACKED
    """Of a detector's pictures."""
    fixed_shapes: bool = False
    """It is given a model with no free dimension: one instance for each shape of input that comes."""


class Backend(Protocol):
    """One loaded model. It may also have the attributes of `InputForm`; a static `check(provider)` and
    `check_settings(settings)`, called before any worker starts; and a `close()`, called after the last run.
    """

    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None: ...

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        """Takes and returns arrays in the model's order.

        `outputs`, when given, are of the right shapes and lie in shared memory. Filling and returning them
        saves a copy; a backend that cannot may return arrays of its own.
        """
