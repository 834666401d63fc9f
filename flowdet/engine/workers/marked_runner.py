"""A runner whose stack shows which node is at work, for a sampler that sees nothing but stacks.

Nodes that share a process may be of one class, so their own frames cannot tell them apart. Each node's work
therefore passes through a frame whose file name ends in the node's position.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

from flowdet.engine.workers.instances import NodeInstances
from flowdet.engine.workers.runner import Runner

_MARK = f"{__file__}#"


class MarkedRunner(Runner):
    _first_task: ClassVar[int] = 0  # of the whole process, whose call threads have a runner each

    def _run_frame(self, node: NodeInstances, work: Any) -> None:
        self._marked(super()._run_frame, node, work)

    def _run_batch(self, node: NodeInstances, batch: Any) -> None:
        self._marked(super()._run_batch, node, batch)

    def _pull(self, node: NodeInstances, work: Any) -> Any:
        return self._marked(super()._pull, node, work)

    def _marked(self, method: Callable[..., Any], node: NodeInstances, work: Any) -> Any:
        MarkedRunner._first_task = self._first_task or self.task
        if self.task == self._first_task:  # it pays for imports and fresh memory, so it is left out
            return method(node, work)
        return mark_of(node.position)(method, node, work)


def position_marked(file: str) -> int | None:
    """The position of the node that a frame of this file stands for, if it is a mark."""
    position = file.removeprefix(_MARK)
    return int(position) if position.isdecimal() and position != file else None


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@functools.cache
def mark_of(position: int) -> Callable[..., Any]:
    """A function that calls its first argument with the others, from a frame that bears the mark."""
    return FunctionType(_call.__code__.replace(co_filename=f"{_MARK}{position}"), globals())
