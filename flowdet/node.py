"""What a node's author imports.

A node is an ordinary object: `Blur(size=5).process(Frame(), image=array)` works in a unit test. The
engine builds one to check the graph, then one in each worker, so the constructor only stores options.
Work belongs in `setup`.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowdet.errors import FlowdetError
from flowdet.options import InputPath, check_options

__all__ = ["Frame", "InputPath", "Node", "Source", "Tensor", "note", "tally"]

Outputs = Mapping[str, Any] | None


@dataclass(slots=True)
class Frame:
    """Which frame a node is working on, and the way to shared memory."""

    source: str = "source"
    index: int = 0
    name: str = "0"
    time: float | None = None
    _allocate: Callable[[Any, Any], NDArray[Any]] = field(default=np.empty, repr=False, compare=False)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """An uninitialised array in shared memory. Returned as an output, it is sent without a copy."""
        return self._allocate(shape, dtype)


@dataclass(frozen=True)
class Tensor:
    """What a port carries, so that `flowdet check` can refuse a mismatch.

    A dimension is a number, or None for any. `Tensor("uint8", (None, None, 3))` is a colour image.
    """

    dtype: DTypeLike | None = None
    shape: tuple[int | None, ...] | None = None

    def fits(self, other: "Tensor") -> bool:
        """Whether one array could be both."""
        typed = self.dtype is not None and other.dtype is not None
        if typed and np.dtype(self.dtype) != np.dtype(other.dtype):
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a is None or b is None or a == b for a, b in zip(self.shape, other.shape, strict=True)
        )

    def __str__(self) -> str:
        dtype = "any type" if self.dtype is None else np.dtype(self.dtype).name
        if self.shape is None:
            return dtype
        return f"{dtype} [{','.join('?' if size is None else str(size) for size in self.shape)}]"


class Node:
    """A step of a graph. Annotated class attributes are its options.

    Methods that a node may add:

    - `process_batch(frames, **inputs)`: each input is a list; returns a list with a result per frame.
    - `snapshot()` and `restore(state)`: a small plain value, taken after `setup` and after each frame.
      `restore` follows `setup` in a worker that replaces a dead one or resumes a run.
    """

    # Any of these may be a property, where it depends on the options.
    if TYPE_CHECKING:  # typed loosely so that both spellings satisfy a type checker
        inputs: Any
        outputs: Any
        optional: Any
        accepts: Any
        gives: Any
        stateless: Any
    inputs = ()
    outputs = ()
    optional = ()  # inputs that may be left unconnected, and arrive as None when skipped
    accepts = {}  # noqa: RUF012  input -> a Tensor, or a list of those that will do
    gives = {}  # noqa: RUF012  output -> the same
    stateless = False  # True: may be replicated, restarted and sharded, and sees frames in any order
    multithreaded = False  # True: `threads` defaults to this replica's share of the cores, not to 1

    # Set by the engine before `setup`.
    out_dir = Path()
    node_name = "node"
    threads = 1

    def __init__(self, **options: Any) -> None:
        values, mistakes = check_options(type(self), options)
        if mistakes:
            raise mistakes[0]
        vars(self).update(values)

    def preflight(self) -> None:
        """Runs once, before any worker starts. Raise OptionError or FlowdetError to refuse the run."""

    def preflight_inputs(self, connected: Collection[str]) -> None:
        """Follows `preflight`, for each source, with the inputs that its frames reach. It may refuse too."""

    def exclusive_resources(self) -> Iterable[str]:
        """What no other node of the graph may use as well, in words, such as "the port 5555"."""
        return ()

    def setup(self) -> None:
        """Runs once in each worker, before its first frame."""

    if TYPE_CHECKING:
        process: Callable[..., Outputs]
    else:

        def process(self, frame, **inputs):
            """Returns a value for each output, or None when there is nothing for this frame.

            Inputs are read-only. An output that is left out, or None, is skipped.
            """
            if not hasattr(self, "process_batch"):
                raise NotImplementedError(f"{type(self).__name__} defines no process()")
            results = self.process_batch([frame], **{port: [value] for port, value in inputs.items()})
            return each_frames_result(results, 1)[0]

    def close(self) -> None:
        """Runs once in each worker, after its last frame."""


def each_frames_result(results: Any, frames: int) -> list[Outputs]:
    """What `process_batch` returned, checked."""
    if results is None:
        return [None] * frames
    if not isinstance(results, list | tuple) or len(results) != frames:
        raise FlowdetError(f"process_batch() must return a list of {frames} results, one for each frame.")
    return list(results)


class Source(Node):
    """Where frames come from. Define `frames`, or else `items` and `load`."""

    if TYPE_CHECKING:
        live: Any
    live = False  # True: when the graph is busy the oldest frames are dropped, rather than kept waiting

    _next_frame: Frame | None = None

    def frames(self) -> Iterator[Outputs]:
        """Yields each frame's outputs, or None for "no frame yet", which lets a waiting source be stopped.

        With `snapshot` and `restore` it survives a crash and a resume: the snapshot is taken while the
        generator rests at a `yield`, and a new generator is started after `restore`. The position may
        move before the `yield` or after it. To fail one frame
        and go on, yield a BadFrame: raising it would end the generator.
        """
        raise NotImplementedError(f"{type(self).__name__} defines neither frames() nor items()")

    def next_frame(self) -> Frame:
        """Inside `frames`: the frame that the next `yield` becomes. Set its name and time; use `empty`."""
        return self._next_frame or Frame()

    def length(self) -> int | None:
        """How many frames `frames` will yield, if known. For the progress bar only."""
        return None

    def items(self) -> Iterable[Any] | None:
        """A cheap listing of plain values, made once before the start; None means "use `frames`".

        Give a dict of name to item, or a list of: (name, item) pairs; dicts with a "name" and perhaps a
        "time"; or paths, strings or numbers, which name themselves.
        """
        return None

    if TYPE_CHECKING:
        load: Callable[..., Outputs]
    else:

        def load(self, frame, item):
            """Returns the outputs for one item, in any replica. Raise BadFrame if it is unreadable."""
            raise NotImplementedError(f"{type(self).__name__} defines items() but no load()")


class Listener(Protocol):
    def note(self, text: str) -> None: ...
    def tally(self, name: str, amount: int) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
process_listener: list[Listener] = []  # a worker's, for the threads that its node starts


def _heard_by() -> Listener | None:
    return listener.get() or next(iter(process_listener), None)


def note(text: str) -> None:
    """Tells the user something, on stderr and in the report. The same text is shown once."""
    if heard_by := _heard_by():
        heard_by.note(text)
    else:
        logging.getLogger("flowdet").warning(text)


def tally(name: str, amount: int = 1) -> None:
    """Adds to a named count in this node's part of the report, such as "reconnects"."""
    if heard_by := _heard_by():
        heard_by.tally(name, amount)
