"""Takes frames through the nodes that share a `process`, with no signal or copy between them.

To the scheduler they are one stage, with ports named "node.port". So the rules that it applies between
nodes are applied here: a missing input skips a node, and a failure stops only what follows from it.
"""

import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import STOPPED, Payload, TaskRequest
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.instances import NodeInstances, Outcome
from flowdet.engine.workers.views import INLINE_BYTES, Views
from flowdet.node import Frame, Outputs


class Passage:
    """One frame on its way through the nodes."""

    __slots__ = (
        "frame",
        "inputs",
        "members",
        "orders",
        "outputs",
        "payloads",
        "snapshots",
        "stopped",
        "task",
    )

    def __init__(self, task: TaskRequest, frame: Frame) -> None:
        self.task, self.frame = task, frame
        self.orders = task.inputs.get(messages.ORDERS)
        self.outputs: dict[str, dict[str, Any]] = {}  # of the nodes so far
        self.stopped: set[str] = set()  # the nodes that failed, or follow one that did
        self.inputs: dict[
            str, tuple[Callable[[Any], Any], Any]
        ] = {}  # of the node in hand, and how to read each
        self.payloads: dict[str, Payload] = {}
        self.members: list[messages.MemberResult] = []
        self.snapshots: dict[str, bytes] = {}


class FusedNodes:
    def __init__(self, nodes: list[NodeInstances], views: Views, enter: Callable[[int, float], None]) -> None:
        """`enter(position, now)` is called before each node's turn."""
        self.nodes, self.views, self.enter = nodes, views, enter
        self._node = nodes[0]
        self._lent: list[tuple[weakref.ref[Any], np.ndarray]] = []

    def pull(self, passage: Passage) -> Outcome:
        """The first node is a stream. If it gives a frame, the others work on that."""
        self._node = node = self.nodes[0]
        start, cpu = time.monotonic(), time.process_time()
        self.enter(0, start)
        outcome = node.pull(passage.frame, lambda outputs: self._hand_on(passage, outputs))
        if outcome[0] > messages.FAILED:
            return outcome
        self._record(0, [passage], [outcome], start, cpu)
        self.run([passage], first=1)
        return messages.OK, passage.payloads

    def run(self, passages: list[Passage], first: int = 0) -> None:
        for position in range(first, len(self.nodes)):
            self._node = node = self.nodes[position]
            due, size = [one for one in passages if self._is_due(position, one)], node.config.batch
            for at in range(0, len(due), size):
                start, cpu = time.monotonic(), time.process_time()
                self.enter(position, start)
                batch = due[at : at + size]
                self._record(position, batch, node.attempt(self._work, batch), start, cpu)
        for passage in passages:
            passage.outputs.clear()
            passage.inputs = {}
        if self._lent:
            self._guard_what_is_kept()

    def _is_due(self, position: int, passage: Passage) -> bool:
        config, bodies, orders = self._node.config, passage.task.inputs, passage.orders
        if passage.frame.source not in config.state_keys:
            return False
        skipped = False
        passage.inputs = {}
        inputs = passage.inputs
        for port, reads in config.inputs.items():
            if (key := f"{config.name}.{port}") in bodies:
                if bodies[key] is None:
                    return self._stop(passage)
                inputs[port] = (self.views.decode, bodies[key])
                continue
            for name, output in reads:
                if name in passage.stopped:
                    return self._stop(passage)
                if name in passage.outputs and (value := passage.outputs[name].get(output)) is not None:
                    inputs[port] = (self._lend, value)
            skipped = skipped or (port not in inputs and port not in config.optional)
        if config.kind == "listing":
            inputs[messages.ITEM] = (self.views.decode, bodies[messages.ITEM])
        if not orders:
            return not skipped
        if reason := orders.get("failed", {}).get(config.name):
            now = time.monotonic()
            passage.members.append((position, messages.FAILED, reason, now, now, 0.0))
            return self._stop(passage)
        if config.name in orders.get("had", ()):
            return False
        if closer := orders.get("closer"):
            return closer == config.name or (bool(inputs) and not skipped)
        return not skipped

    def _stop(self, passage: Passage) -> bool:
        config = self._node.config
        passage.stopped.add(config.name)
        for port in config.sent:
            passage.payloads[f"{config.name}.{port}"] = STOPPED
        return False

    def _work(self, passages: list[Passage]) -> list[Outcome]:
        node, first = self._node, passages[0]
        if first.orders and first.orders.get("closer") == node.config.name:
            results = [node.callers[first.frame.source].end_source(first.frame)]
        else:
            frames, rows = [], []
            for one in passages:
                frame = one.frame
                frames.append(Frame(frame.source, frame.index, frame.name, frame.time, frame._allocate))
                rows.append({port: read(value) for port, (read, value) in one.inputs.items()})
            results = node.run(frames, rows)
        for passage, outputs in zip(passages, results, strict=True):
            self._hand_on(passage, outputs)
        return [(messages.OK, None)] * len(passages)

    def _hand_on(self, passage: Passage, outputs: Outputs) -> None:
        if outputs:
            config = self._node.config
            passage.outputs[config.name] = dict(outputs)
            if config.sent:
                for port, payload in self.views.encode_outputs(outputs, config.sent).items():
                    passage.payloads[f"{config.name}.{port}"] = payload

    def _record(
        self, position: int, passages: list[Passage], outcomes: list[Outcome], start: float, cpu: float
    ) -> None:
        node, source = self._node, passages[0].frame.source
        if (
            node.config.snapshots and outcomes[0][0] != messages.ERROR
        ):  # with such a node there are no batches
            try:
                passages[0].snapshots[node.config.state_keys[source]] = node.snapshot(source)
            except Exception as error:
                outcomes = [(messages.ERROR, explain(error))]
        share, cpu = (time.monotonic() - start) / len(passages), (time.process_time() - cpu) / len(passages)
        for passage, (status, reason) in zip(passages, outcomes, strict=True):
            passage.members.append((position, status, reason, start, start + share, cpu))
            start += share
            if status != messages.OK:
                self._stop(passage)

    def _lend(self, value: Any) -> Any:
        """The value as another process would get it: arrays read-only, in containers of the reader's own."""
        if isinstance(value, np.ndarray):
            if not self._node.config.stateless:
                return self._lend_to_keep(value)
            view = value.view()
            view.setflags(write=False)
            return view
        if isinstance(value, dict):
            return {key: self._lend(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._lend(inner) for inner in value]
        if isinstance(value, tuple):
            return tuple([self._lend(inner) for inner in value])
        return set(value) if isinstance(value, set) else value

    def _lend_to_keep(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes <= INLINE_BYTES:  # a copy costs less than watching it
            copy = array.copy()
            copy.setflags(write=False)
            return copy
        loan = _Loan(array)
        self._lent.append((weakref.ref(loan), array))
        return np.asarray(loan)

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
