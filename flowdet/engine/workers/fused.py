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
from flowdet.engine.wire.messages import STOPPED, TaskRequest
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.instances import QUICK_S, Answer, NodeInstances, Outcome
from flowdet.engine.workers.views import INLINE_BYTES, Views
from flowdet.node import Frame, Outputs

_END_OF_SOURCE: dict[str, Any] = {}  # in place of inputs: call on_source_end()


class Passage(Answer):
    """One frame on its way through the nodes. Its value is the payloads that leave the process."""

    members: list[messages.MemberResult]
    snapshots: dict[str, bytes]

    def __init__(self, task: TaskRequest, frame: Frame) -> None:
        self.status, self.value, self.members, self.snapshots = messages.OK, {}, [], {}
        self.bodies, self.frame = task.inputs, frame
        self.outputs: dict[str, Outputs] = {}  # of the nodes so far; None where the frame has stopped


class _Member:
    """One of the nodes, with all that its turn needs at hand."""

    def __init__(self, position: int, node: NodeInstances) -> None:
        self.position, self.node, self.config = position, node, node.config
        # For each input: the port, its name outside, the outputs that it reads, and whether it is needed.
        self.wiring = [
            (port, f"{node.config.name}.{port}", reads, port not in node.config.optional)
            for port, reads in node.config.inputs.items()
        ]
        if node.config.kind == "listing":
            self.wiring.append((messages.ITEM, messages.ITEM, [], True))


class FusedNodes:
    """`start` and `cpu` are the clocks at the start of a call. A turn begins where the last one ended."""

    def __init__(self, nodes: list[NodeInstances], views: Views, enter: Callable[[int, float], None]) -> None:
        """`enter(position, now)` is called before each node's turn."""
        self.views, self.enter = views, enter
        self._members = [_Member(position, node) for position, node in enumerate(nodes)]
        self._now = self._cpu = 0.0
        self._lent: list[tuple[weakref.ref[Any], np.ndarray]] = []

    def pull(self, passage: Passage, start: float, cpu: float) -> Answer:
        """The first node is a stream. If it gives a frame, the others work on that."""
        source, self._now, self._cpu = self._members[0], start, cpu
        self.enter(0, start)
        status, reason = source.node.pull(passage.frame, functools.partial(self._hand_on, source, passage))
        if status > messages.FAILED:
            return Answer(status, reason)
        self._end_turn(source, passage, status, reason)
        return self.run(passage, self._now, self._cpu, 1)

    def run(self, passage: Passage, start: float, cpu: float, first: int = 0) -> Answer:
        self._now, self._cpu, frame = start, cpu, passage.frame
        for member in self._members[first:]:
            if (inputs := self._inputs(member, passage)) is None:
                continue
            self.enter(member.position, self._now)
            node, own = member.node, Frame(frame.source, frame.index, frame.name, frame.time, frame._allocate)
            try:
                if inputs is _END_OF_SOURCE:
                    self._hand_on(member, passage, node.callers[frame.source].end_source(own))
                else:
                    self._hand_on(member, passage, node.run_one(own, inputs))
            except (Exception, SystemExit) as error:
                self._end_turn(member, passage, *node.failure(error))
            else:
                self._end_turn(member, passage, messages.OK, None)
        inputs = None
        passage.outputs.clear()
        if self._lent:
            self._guard_what_is_kept()
        return passage

    def run_batch(self, passages: list[Passage], start: float, cpu: float) -> list[Answer]:
        """Node by node. They are all stateless."""
        self._now, self._cpu = start, cpu
        for member in self._members:
            due = [(one, inputs) for one in passages if (inputs := self._inputs(member, one)) is not None]
            for at in range(0, len(due), member.config.batch):
                start, cpu, batch = self._now, self._cpu, due[at : at + member.config.batch]
                self.enter(member.position, start)
                outcomes = member.node.attempt(functools.partial(self._work, member), batch)
                self._now, self._cpu = time.monotonic(), time.process_time()
                each, cpu = (self._now - start) / len(batch), (self._cpu - cpu) / len(batch)
                for (passage, _), (status, reason) in zip(batch, outcomes, strict=True):
                    passage.members.append((member.position, status, reason, start, start + each, cpu))
                    start += each
                    if status != messages.OK:
                        _stop(member, passage)
        for passage in passages:
            passage.outputs.clear()
        return [*passages]

    def _work(self, member: _Member, batch: list[tuple[Passage, dict[str, Any]]]) -> list[Outcome]:
        frames = [copy.copy(passage.frame) for passage, _ in batch]
        results = member.node.run(frames, [inputs for _, inputs in batch])
        for (passage, _), outputs in zip(batch, results, strict=True):
            self._hand_on(member, passage, outputs)
        return [(messages.OK, None)] * len(batch)

    def _inputs(self, member: _Member, passage: Passage) -> dict[str, Any] | None:
        """None if the node does not run for this frame."""
        config, bodies, outputs = member.config, passage.bodies, passage.outputs
        if passage.frame.source not in config.state_keys:
            return None
        inputs, skipped = {}, False
        for port, outside, reads, needed in member.wiring:
            if outside in bodies:
                if bodies[outside] is None:
                    _stop(member, passage)
                    return None
                inputs[port] = self.views.decode(bodies[outside])
                continue
            for name, output in reads:
                if name in outputs:
                    if (given := outputs[name]) is None:
                        _stop(member, passage)
                        return None
                    if (value := given.get(output)) is not None:
                        inputs[port] = self._lend(value, config.stateless)
            if needed and port not in inputs:
                skipped = True
        if orders := bodies.get(messages.ORDERS):
            if reason := orders.get("failed", {}).get(config.name):
                passage.members.append((member.position, messages.FAILED, reason, self._now, self._now, 0.0))
                _stop(member, passage)
                return None
            if config.name in orders.get("had", ()):
                return None
            if config.name == orders.get("closer"):
                return _END_OF_SOURCE
            skipped = skipped or ("closer" in orders and not inputs)
        return None if skipped else inputs

    def _hand_on(self, member: _Member, passage: Passage, outputs: Outputs) -> None:
        if outputs:
            config = member.config
            passage.outputs[config.name] = {**outputs}
            if config.sent:
                for port, payload in self.views.encode_outputs(outputs, config.sent).items():
                    passage.value[f"{config.name}.{port}"] = payload

    def _end_turn(self, member: _Member, passage: Passage, status: int, reason: str | None) -> None:
        if member.config.snapshots and status != messages.ERROR:
            try:
                source = passage.frame.source
                passage.snapshots[member.config.state_keys[source]] = member.node.snapshot(source)
            except Exception as error:
                status, reason = messages.ERROR, explain(error)
        start, self._now = self._now, time.monotonic()
        if (cpu := self._now - start) > QUICK_S:
            cpu = max(0.0, time.process_time() - self._cpu)
        self._cpu += cpu
        passage.members.append((member.position, status, reason, start, self._now, cpu))
        if status != messages.OK:
            passage.member_raised |= status == messages.ERROR
            _stop(member, passage)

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


def _stop(member: _Member, passage: Passage) -> None:
    """Nothing that follows from this node gets the frame."""
    passage.outputs[member.config.name] = None
    for port in member.config.sent:
        passage.value[f"{member.config.name}.{port}"] = STOPPED


class _Loan:
    """The base of a read-only view. It lives for as long as any view of that view does."""

    def __init__(self, array: np.ndarray) -> None:
        self.base = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], True)}
