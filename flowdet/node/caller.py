"""Whether a node is called for a frame, and how.

The scheduler, the workers, the simulator, `flowdet.testing` and the `model` commands all go through this
module, so that a graph means the same to each of them.
"""

import contextvars
import inspect
import os
import sys
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
from functools import partial
from typing import Any

from flowdet.errors import BadFrame, FlowdetError, did_you_mean
from flowdet.node import Frame, Outputs, each_frames_result, frame_to_yield

Inputs = Mapping[str, Any]


class Action(Enum):
    RUN = "the node gets the frame"
    END_SOURCE = "the node's on_source_end() is called"
    SKIP = "the node gives nothing for the frame, and a node after it may still run"
    STOP = "the frame has failed before the node, so no node after it runs either"


RUN, END_SOURCE, SKIP, STOP = Action


# Among a node's required inputs, it says that any one of the others will do. No port has an empty name.
ANY_OF_THESE = ""


def action_for(
    node: str, required: Set[str], arrived: Set[str], ending_node: str | None = None, stopped: bool = False
) -> Action:
    """What a node does with a frame, once each of its inputs has arrived or is known to be absent.

    On a closing frame, `ending_node` is the node whose `on_source_end` makes that frame. `stopped` says that
    the frame has failed before one of the node's inputs, optional or not.
    """
    if stopped:
        return STOP
    if ending_node is not None:
        if ending_node == node:
            return END_SOURCE
        if not arrived:  # the closing frame is of no concern even to a node whose inputs are all optional
            return SKIP
    if ANY_OF_THESE in required:
        return SKIP if required.isdisjoint(arrived) else RUN
    return RUN if arrived >= required else SKIP


_METHODS = ("setup", "process", "process_batch", "load", "frames", "on_source_end", "close")


def start_node_thread(name: str, work: Callable[[], Any]) -> None:
    """Starts a thread on which a node's code will run, with the notes and tallies of the calling thread."""

    def run() -> None:
        # OpenCV has a generator for each thread, and starts them all from one state.
        if cv2 := sys.modules.get("cv2"):
            cv2.setRNGSeed(int.from_bytes(os.urandom(4), "little", signed=True))
        work()

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name=name, daemon=True).start()


def _unchanged(outputs: Any) -> Any:
    return outputs


def _call_on_loop(function: Callable[[], Any], then: Callable[[Any], Any] = _unchanged) -> Any:
    from flowdet.node.event_loop import call_on_loop  # asyncio is slow to import, and most nodes need none

    return call_on_loop(function, then)


class NodeCaller:
    """Calls a node's methods as the contract says, and checks what they give. Exceptions pass through.

    If any method is an `async def`, all run on the event loop, so that they can share what belongs to it.
    Each method returns what `then` makes of the outputs. On the loop, `then` runs before any other coroutine
    can change them.
    """

    def __init__(self, node: Any, outputs: Sequence[str], optional: Iterable[str]) -> None:
        """Sets the node up."""
        self.node = node
        self._outputs = dict.fromkeys(outputs).keys()
        self._declares_all = frozenset(outputs).issuperset
        self._absent = dict.fromkeys(optional)
        methods = [getattr(node, name, None) for name in _METHODS]
        self._is_async = any(map(inspect.iscoroutinefunction, methods)) or any(
            map(inspect.isasyncgenfunction, methods)
        )
        self.generator: Iterator[Any] | None = None
        self._call(node.setup)

    def process(self, frame: Frame, inputs: Inputs, then: Callable[[Outputs], Any] = _unchanged) -> Any:
        if self._absent:
            inputs = {**self._absent, **inputs}
        if self._is_async:
            return _call_on_loop(partial(self.node.process, frame, **inputs), partial(self._finish, then))
        outputs = self.node.process(frame, **inputs)
        if outputs is None or (type(outputs) is dict and self._declares_all(outputs)):
            return then(outputs)
        if inspect.isawaitable(outputs):
            return _call_on_loop(partial(_unchanged, outputs), partial(self._finish, then))
        return then(self._checked(outputs))

    def process_batch(
        self,
        frames: Sequence[Frame],
        inputs: Sequence[Inputs],
        then: Callable[[list[Outputs]], Any] = _unchanged,
    ) -> Any:
        rows = [{**self._absent, **one} for one in inputs]
        columns = {port: [row[port] for row in rows] for port in rows[0]}

        def finish(results: Any) -> Any:
            return then([self._checked(outputs) for outputs in each_frames_result(results, len(frames))])

        return self._call(partial(self.node.process_batch, frames, **columns), finish)

    def end_source(self, frame: Frame, then: Callable[[Outputs], Any] = _unchanged) -> Any:
        return self._call(partial(self.node.on_source_end, frame), partial(self._finish, then))

    def load(self, frame: Frame, item: Any, then: Callable[[Outputs], Any] = _unchanged) -> Any:
        return self._call(partial(self.node.load, frame, item), partial(self._finish, then))

    def pull(self, frame: Frame) -> Outputs | BadFrame | StopIteration:
        """What a source's `frames` yields next, as `frame`. None means "nothing yet"."""
        token = frame_to_yield.set(frame)
        try:
            if self.generator is None:
                self.generator = _as_iterator(self.node.frames())
            outputs = next(self.generator)
        except StopIteration as end:
            return end
        finally:
            frame_to_yield.reset(token)
        return outputs if isinstance(outputs, BadFrame) else self._checked(outputs)

    def close(self) -> None:
        try:
            if close := getattr(self.generator, "close", None):  # any iterator will do, not only a generator
                close()
        finally:
            self._call(self.node.close)

    def _call(self, method: Callable[[], Any], then: Callable[[Any], Any] = _unchanged) -> Any:
        if self._is_async:
            return _call_on_loop(method, then)
        result = method()
        if inspect.isawaitable(result):  # as from a decorator that hides an `async def`
            return _call_on_loop(partial(_unchanged, result), then)
        return then(result)

    def _finish(self, then: Callable[[Outputs], Any], outputs: Any) -> Any:
        return then(self._checked(outputs))

    def _checked(self, outputs: Any) -> Outputs:
        if outputs is None:
            return None
        declared = self._outputs
        if type(outputs) is not dict and not isinstance(outputs, Mapping):
            if not declared:
                return {}
            example = f'{{"{next(iter(declared))}": value}}'
            raise FlowdetError(f"it gave a {type(outputs).__name__}. Give a dict such as {example}, or None.")
        for port in outputs:
            if port not in declared:
                raise FlowdetError(
                    f'it gave "{port}", which is not in its outputs. {did_you_mean(str(port), declared)}'
                )
        return outputs


def _as_iterator(frames: Any) -> Iterator[Any]:
    if not isinstance(frames, AsyncIterable):
        plain: Iterator[Any] = iter(frames)
        return plain
    from flowdet.node.event_loop import iterate_on_loop

    return iterate_on_loop(aiter(frames))
