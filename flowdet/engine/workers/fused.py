"""Takes frames through the nodes that share a `process`, with no signal or copy between them.

To the scheduler they are one stage, with ports named "node.port". So the rules that it applies between
nodes are applied here: a missing input skips a node, and a failure stops only what follows from it.
"""

import copy
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import STOPPED, Payload, TaskRequest
from flowdet.engine.workers.config import NodeConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.instances import NodeInstances, Outcome
from flowdet.engine.workers.views import INLINE_BYTES, Views
from flowdet.node import Frame, Outputs

_END_OF_SOURCE: dict[str, Any] = {}  # in place of inputs: call on_source_end()


class Passage:
    """One frame on its way through the nodes."""

    __slots__ = ("bodies", "frame", "members", "outputs", "payloads", "snapshots")

    def __init__(self, task: TaskRequest, frame: Frame) -> None:
        self.bodies, self.frame = task.inputs, frame
        self.outputs: dict[str, Outputs] = {}  # of the nodes so far; None where the frame has stopped
        self.payloads: dict[str, Payload] = {}
        self.members: list[messages.MemberResult] = []
        self.snapshots: dict[str, bytes] = {}


class FusedNodes:
    def __init__(self, nodes: list[NodeInstances], views: Views, enter: Callable[[int, float], None]) -> None:
        """`enter(position, now)` is called before each node's turn."""
        self.nodes, self.views, self.enter = nodes, views, enter
        # For each input: the port, its name outside, the outputs that it reads, and whether it is needed.
        self._wiring = [
            [
                (port, f"{node.config.name}.{port}", reads, port not in node.config.optional)
                for port, reads in node.config.inputs.items()
            ]
            for node in nodes
        ]
        self._clock = (0.0, 0.0)  # the time and the CPU time at which the last turn ended
        self._lent: list[tuple[weakref.ref[Any], np.ndarray]] = []

    def pull(self, passage: Passage, start: float, cpu: float) -> Outcome:
        """The first node is a stream. If it gives a frame, the others work on that."""
        node, self._clock = self.nodes[0], (start, cpu)
        self.enter(0, start)
        status, reason = node.pull(passage.frame, functools.partial(self._hand_on, node.config, passage))
        if status > messages.FAILED:
            return status, reason
        self._end_turn(0, passage, status, reason)
        self.run(passage, *self._clock, first=1)
        return messages.OK, passage.payloads

    def run(self, passage: Passage, start: float, cpu: float, first: int = 0) -> None:
        self._clock = (start, cpu)
        for position in range(first, len(self.nodes)):
            if (inputs := self._inputs(position, passage)) is not None:
                self._turn(position, passage, inputs)
        inputs = None
        passage.outputs.clear()
        if self._lent:
            self._guard_what_is_kept()

    def run_batch(self, passages: list[Passage], start: float, cpu: float) -> None:
        """Node by node. They are all stateless."""
        self._clock = (start, cpu)
        for position, node in enumerate(self.nodes):
            due = [(one, inputs) for one in passages if (inputs := self._inputs(position, one)) is not None]
            for at in range(0, len(due), node.config.batch):
                self.enter(position, self._clock[0])
                batch = due[at : at + node.config.batch]
                outcomes = node.attempt(functools.partial(self._work, node), batch)
                start, cpu = self._clock
                self._clock = (time.monotonic(), time.process_time())
                each, cpu = (self._clock[0] - start) / len(batch), (self._clock[1] - cpu) / len(batch)
                for n, ((passage, _), (status, reason)) in enumerate(zip(batch, outcomes, strict=True)):
                    passage.members.append(
                        (position, status, reason, start + n * each, start + (n + 1) * each, cpu)
                    )
                    if status != messages.OK:
                        self._stop(node.config, passage)
        for passage in passages:
            passage.outputs.clear()

    def _work(self, node: NodeInstances, batch: list[tuple[Passage, dict[str, Any]]]) -> list[Outcome]:
        results = node.run(
            [copy.copy(passage.frame) for passage, _ in batch], [inputs for _, inputs in batch]
        )
        for (passage, _), outputs in zip(batch, results, strict=True):
            self._hand_on(node.config, passage, outputs)
        return [(messages.OK, None)] * len(batch)

    def _turn(self, position: int, passage: Passage, inputs: dict[str, Any]) -> None:
        node, frame = self.nodes[position], passage.frame
        self.enter(position, self._clock[0])
        frame = Frame(frame.source, frame.index, frame.name, frame.time, frame._allocate)
        try:
            if inputs is _END_OF_SOURCE:
                outputs = node.callers[frame.source].end_source(frame)
            else:
                outputs = node.run_one(frame, inputs)
            self._hand_on(node.config, passage, outputs)
        except (Exception, SystemExit) as error:
            self._end_turn(position, passage, *node.failure(error))
        else:
            self._end_turn(position, passage, messages.OK, None)

    def _inputs(self, position: int, passage: Passage) -> dict[str, Any] | None:
        """None if the node does not run for this frame."""
        config, bodies, outputs = self.nodes[position].config, passage.bodies, passage.outputs
        if passage.frame.source not in config.state_keys:
            return None
        inputs, skipped = {}, False
        for port, outside, reads, needed in self._wiring[position]:
            if outside in bodies:
                if bodies[outside] is None:
                    self._stop(config, passage)
                    return None
                inputs[port] = self.views.decode(bodies[outside])
                continue
            for name, output in reads:
                if name in outputs:
                    if (given := outputs[name]) is None:
                        self._stop(config, passage)
                        return None
                    if (value := given.get(output)) is not None:
                        inputs[port] = self._lend(value, config.stateless)
            if needed and port not in inputs:
                skipped = True
        if config.kind == "listing":
            inputs[messages.ITEM] = self.views.decode(bodies[messages.ITEM])
        if orders := bodies.get(messages.ORDERS):
            if reason := orders.get("failed", {}).get(config.name):
                passage.members.append(
                    (position, messages.FAILED, reason, self._clock[0], self._clock[0], 0.0)
                )
                self._stop(config, passage)
                return None
            if config.name in orders.get("had", ()):
                return None
            if config.name == orders.get("closer"):
                return _END_OF_SOURCE
            skipped = skipped or ("closer" in orders and not inputs)
        return None if skipped else inputs

    def _stop(self, config: NodeConfig, passage: Passage) -> None:
        passage.outputs[config.name] = None
        for port in config.sent:
            passage.payloads[f"{config.name}.{port}"] = STOPPED

    def _hand_on(self, config: NodeConfig, passage: Passage, outputs: Outputs) -> None:
        if outputs:
            passage.outputs[config.name] = {**outputs}
            if config.sent:
                for port, payload in self.views.encode_outputs(outputs, config.sent).items():
                    passage.payloads[f"{config.name}.{port}"] = payload

    def _end_turn(self, position: int, passage: Passage, status: int, reason: str | None) -> None:
        node = self.nodes[position]
        if node.config.snapshots and status != messages.ERROR:
            try:
                source = passage.frame.source
                passage.snapshots[node.config.state_keys[source]] = node.snapshot(source)
            except Exception as error:
                status, reason = messages.ERROR, explain(error)
        start, cpu = self._clock
        end, cpu_now = self._clock = time.monotonic(), time.process_time()
        passage.members.append((position, status, reason, start, end, cpu_now - cpu))
        if status != messages.OK:
            self._stop(node.config, passage)

    def _lend(self, value: Any, stateless: bool) -> Any:
        """The value as another process would get it: arrays read-only, in containers of the reader's own."""
        if isinstance(value, np.ndarray):
            if stateless or value.nbytes <= INLINE_BYTES:
                view = value.view() if stateless else value.copy()  # a copy costs less than watching it
                view.setflags(write=False)
                return view
            loan = _Loan(value)
            self._lent.append((weakref.ref(loan), value))
            return np.asarray(loan)
        if isinstance(value, dict):
            return {key: self._lend(inner, stateless) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._lend(inner, stateless) for inner in value]
        if isinstance(value, tuple):
            return tuple([self._lend(inner, stateless) for inner in value])
        return set(value) if isinstance(value, set) else value

    def _guard_what_is_kept(self) -> None:
        """A maker that filled the same array again would change what the reader keeps. That now raises."""
        for loan, array in self._lent:
            owner: Any = array
            while loan() is not None and owner is not None:
                if isinstance(owner, np.ndarray):
                    owner.setflags(write=False)
                owner = getattr(owner, "base", None)
        self._lent.clear()


class _Loan:
    """The base of a read-only view. It lives for as long as any view of that view does."""

    def __init__(self, array: np.ndarray) -> None:
        self.base = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], True)}
