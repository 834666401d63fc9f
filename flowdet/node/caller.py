"""Whether a node is called for a frame, and how.

The scheduler, the workers, the simulator, `flowdet.testing` and the `model` commands all go through this
module, so that a graph means the same to each of them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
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
    return RUN if arrived >= required else SKIP


class NodeCaller:
    """Calls a node's methods as the contract says, and checks what they give. Exceptions pass through."""

    def __init__(self, node: Any, outputs: Sequence[str], optional: Iterable[str]) -> None:
        """Sets the node up."""
        self.node = node
        self._outputs = dict.fromkeys(outputs).keys()
        self._absent = dict.fromkeys(optional)
        self.generator: Iterator[Any] | None = None
        node.setup()

    def process(self, frame: Frame, inputs: Inputs) -> Outputs:
        return self._checked(
            self.node.process(frame, **({**self._absent, **inputs} if self._absent else inputs))
        )

    def process_batch(self, frames: Sequence[Frame], inputs: Sequence[Inputs]) -> list[Outputs]:
        rows = [{**self._absent, **one} for one in inputs]
        results = self.node.process_batch(frames, **{port: [row[port] for row in rows] for port in rows[0]})
        return [self._checked(outputs) for outputs in each_frames_result(results, len(frames))]

    def end_source(self, frame: Frame) -> Outputs:
        return self._checked(self.node.on_source_end(frame))

    def load(self, frame: Frame, item: Any) -> Outputs:
        return self._checked(self.node.load(frame, item))

    def pull(self, frame: Frame) -> Outputs | BadFrame | StopIteration:
        """What a source's `frames` yields next, as `frame`. None means "nothing yet"."""
        token = frame_to_yield.set(frame)
        try:
            if self.generator is None:
                self.generator = iter(self.node.frames())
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
            self.node.close()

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
