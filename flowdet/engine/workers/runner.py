"""Runs a worker's tasks and turns whatever happens into results. Every executor calls nodes through this."""

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from flowdet.engine.memory.arena import Arena, Buffer
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import Payload, TaskRequest, TaskResult, make_result
from flowdet.engine.workers.config import WorkerConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.fused import FusedNodes, Passage
from flowdet.engine.workers.instances import NodeInstances, Outcome
from flowdet.engine.workers.views import Views, items_of
from flowdet.errors import FlowdetError
from flowdet.node import Frame, Outputs


class Runner:
    def __init__(
        self,
        config: WorkerConfig,
        arena: Arena,
        borrow: Callable[[int, int], Buffer],
        enter: Callable[[int, float], None] = lambda position, now: None,
    ) -> None:
        """`borrow(task, bytes)` asks the supervisor for a buffer. `enter(position, now)` hears which of the
        nodes is about to work."""
        self.views = Views(arena, lambda nbytes: borrow(self.task, nbytes))
        self.nodes = [NodeInstances(node, config) for node in config.nodes]
        self.node = self.nodes[0]
        self.fused = FusedNodes(self.nodes, self.views, enter) if len(self.nodes) > 1 else None
        self.enter = enter
        self.stateless = all(node.stateless for node in config.nodes)
        prefix = "{}." if self.fused else ""
        self.sent_as_items = {prefix.format(n.name) + port for n in config.nodes for port in n.sent_as_items}
        self.task = 0
        self.next_index = config.next_index
        self.broken = False
        self.thread = threading.get_ident()

    def start(self) -> dict[str, bytes]:
        """Sets the nodes up, and gives their first snapshots."""
        snapshots: dict[str, bytes] = {}
        for position, node in enumerate(self.nodes):
            self.enter(position, time.monotonic())
            snapshots |= node.start()
        return snapshots

    def close(self) -> None:
        """Every node, even if one raises. `enter` then names the first that did."""
        failed: list[tuple[int, BaseException]] = []
        for position, node in enumerate(self.nodes):
            self.enter(position, time.monotonic())
            try:
                node.close()
            except (Exception, SystemExit) as error:
                failed.append((position, error))
        for position, failure in failed:
            self.enter(position, time.monotonic())
            raise failure

    def allocate(self, shape: Any, dtype: Any) -> np.ndarray:
        if self.task and threading.get_ident() == self.thread:
            return self.views.empty(shape, dtype)
        return np.empty(shape, dtype)  # there is no task to lend to; it is copied when it is sent

    def call(self, tasks: list[TaskRequest]) -> list[TaskResult]:
        views, node, first = self.views, self.node, tasks[0]
        views.loans = first.loans[:] if len(tasks) == 1 else [loan for task in tasks for loan in task.loans]
        views.sizes = []
        self.task = first.id
        cpu, start = time.process_time(), time.monotonic()
        identity = snapshots = passages = generator = None
        if self.broken:
            outcomes: list[Outcome] = [(messages.CANCELLED, None)] * len(tasks)
        elif node.config.kind == "stream":
            frame = Frame(first.source, self.next_index, str(self.next_index), None, self.allocate)
            passages = self.fused and [Passage(first, frame)]
            outcomes = [
                self.fused.pull(passages[0]) if self.fused and passages else node.pull(frame, self._encode)
            ]
            identity, generator = (
                [self.next_index, frame.name, frame.time],
                node.callers[first.source].generator,
            )
            self.next_index += outcomes[0][0] <= messages.FAILED
        elif self.fused:
            passages = [Passage(task, self._frame(task)) for task in tasks]
            self.fused.run(passages)
            outcomes = [(messages.OK, passage.payloads) for passage in passages]
        else:
            outcomes = node.attempt(self._work, tasks)
        if views.outputs_exposed(generator) or self.sent_as_items:
            outcomes = list(map(self._as_sent, outcomes))
        self.task = 0
        status, value = outcomes[0]
        if passages:
            snapshots = passages[0].snapshots
            self.broken |= not self.stateless and any(
                member[1] == messages.ERROR for member in passages[0].members
            )
        elif node.config.snapshots and status <= messages.FAILED:
            try:
                snapshots = {node.config.state_keys[first.source]: node.snapshot(first.source)}
            except Exception as error:
                status, value = messages.ERROR, explain(error)
                outcomes = [(status, value)] * len(tasks)
        end, cpu = time.monotonic(), time.process_time() - cpu
        # Frames queued behind an error must not reach a node that relies on their order.
        self.broken |= status == messages.ERROR and not self.stateless
        kept, released = views.settle()
        if len(tasks) == 1:
            members = passages[0].members if passages else None
            fields = (first.id, status, value, start, end, cpu, views.sizes, kept, released)
            return [make_result((*fields, snapshots, identity, members))]
        share = (end - start) / len(tasks)
        results = [
            TaskResult(
                task.id,
                *outcomes[n],
                start + share * n,
                start + share * (n + 1),
                cpu / len(tasks),
                members=passages[n].members if passages else None,
            )
            for n, task in enumerate(tasks)
        ]
        sizes = views.sizes[: len(views.sizes) // len(tasks)]
        results[-1] = results[-1]._replace(sizes=sizes, kept=kept, released=released, snapshots=snapshots)
        return results

    def _frame(self, task: TaskRequest) -> Frame:
        return Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)

    def _work(self, tasks: list[TaskRequest]) -> list[Outcome]:
        decode = self.views.decode
        frames, rows, outcomes = [], [], []
        for task in tasks:
            if messages.ORDERS in task.inputs:  # such a task is never in a batch
                return [(messages.OK, self._encode(self._obey(task)))]
            frames.append(
                Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)
            )
            row = {}
            for port, body in task.inputs.items():
                row[port] = decode(body)
            rows.append(row)
        for outputs in self.node.run(frames, rows):
            outcomes.append((messages.OK, self._encode(outputs)))
        return outcomes

    def _obey(self, task: TaskRequest) -> Outputs:
        if "closer" in task.inputs[messages.ORDERS]:
            outputs: Outputs = self.node.callers[task.source].end_source(self._frame(task))
            return outputs
        lengths = {}
        for port in self.node.config.map:
            if port in task.inputs:
                if (items := items_of(value := self.views.decode(task.inputs[port]))) is None:
                    raise FlowdetError(
                        f'its "map" needs a list or a stacked array on "{port}", but that is a '
                        f'{type(value).__name__}. Send a list, or take "{port}" out of "map".'
                    )
                lengths[port] = len(items)
        listed = " and ".join(f'{length} on "{port}"' for port, length in lengths.items())
        raise FlowdetError(f'its "map" needs as many items on each input, but there are {listed}.')

    def _encode(self, outputs: Outputs) -> dict[str, Payload]:
        return self.views.encode_outputs(outputs, self.node.config.sent) if outputs else {}

    def _as_sent(self, outcome: Outcome) -> Outcome:
        status, payloads = outcome
        if status != messages.OK:
            return outcome
        try:
            for port, payload in payloads.items():
                if payload.body is not None:
                    payload = self.views.copy_if_exposed(payload)
                    payloads[port] = self.views.with_items(payload) if port in self.sent_as_items else payload
        except FlowdetError as error:  # no shared memory is left
            return self.node.error_status, str(error)
        return outcome
