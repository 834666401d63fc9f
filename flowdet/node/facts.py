"""What nodes tell each other through their ports while a graph is checked.

A fact goes down a port, from the node that gives a value to the nodes that read it. A need goes up, so that
a node can leave out work whose result nobody wants. Both are plain values, because workers are sent them.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Fact(Generic[T]):
    """Something that is known of the values on a port. Two facts of one name are the same fact."""

    name: str
    of_source: bool = field(default=False, compare=False)
    """It holds for the source's frames whatever is made of them, so it passes through every node."""


@dataclass(frozen=True)
class Need(Generic[T]):
    """Something that a node asks of the values on an input. Two needs of one name are the same need."""

    name: str
    combine: Callable[[Sequence[T]], T] = field(compare=False)
    """Makes one value of those of several readers, as `min` and `max` do."""
    default: T | None = field(default=None, compare=False)
    """What a reader that does not state this need counts as. None means everything, and always wins."""
    lossy: bool = field(default=False, compare=False)
    """Stating it lets earlier nodes reduce the value, change its form or leave it out. A subclass with a
    `process` of its own may use the value otherwise than its base does, so it does not inherit this need."""


ORIGINAL_SIZE: Fact[dict[str, int]] = Fact("original size")
"""The `width` and `height` of a picture in its file. It differs by frame: see `Traits.fact_inputs`."""

VALUE_CLASS: Fact[str] = Fact("flowdet value class")
"""The name of the values' class, where that is certainly not plain. It reaches only an output's readers."""

LONG_SIDE: Need[float] = Need("long side", max, lossy=True)
"""The pixels that are wanted on a picture's long side. A node that states it accepts a reduced picture."""

WHEN_MOVING: Need[dict[str, dict[str, Any]]] = Need(
    "when moving", lambda each: dict(ChainMap(*each)), lossy=True
)
"""Pictures are wanted only when something moves: `{the node's name: options of motion}`, or `{}` for never.

A source may leave the pictures out of a frame that no node wants.
"""

WANTED_BY: Fact[list[str]] = Fact("wanted by")
"""The nodes whose test of `WHEN_MOVING` a frame has passed. It differs by frame."""

MIN_SCORE: Need[float] = Need("min score", min, default=1.0)
"""The lowest score that is still wanted. A node may let more through, but must drop nothing above this."""
