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
        if len(tasks) > 1:
            return self._call_batch(tasks)
        views, node, fused, task = self.views, self.node, self.fused, tasks[0]
        views.loans, views.sizes, self.task = task.loans[:], [], task.id
        cpu, start = time.process_time(), time.monotonic()
        identity = snapshots = passage = members = generator = None
        if self.broken:
            status, value = messages.CANCELLED, None
        elif node.config.kind == "stream":
            frame = Frame(task.source, self.next_index, str(self.next_index), None, self.allocate)
            if fused:
                status, value = fused.pull(passage := Passage(task, frame), start, cpu)
            else:
                status, value = node.pull(frame, self._encode)
            identity, generator = (
                [self.next_index, frame.name, frame.time],
                node.callers[task.source].generator,
            )
            self.next_index += status <= messages.FAILED
        elif fused:
            fused.run(passage := Passage(task, self._frame(task)), start, cpu)
            status, value = messages.OK, passage.payloads
        else:
            try:
                status, value = messages.OK, self._encode(self._run(task))
            except (Exception, SystemExit) as error:
                status, value = node.failure(error)
        if views.outputs_exposed(generator) or self.sent_as_items:
            status, value = self._as_sent((status, value))
        self.task = 0
        if passage:
            snapshots, members = passage.snapshots, passage.members
        elif node.config.snapshots:
            (status, value), snapshots = self._snapshot(task, (status, value))
        if (
            not self.stateless
        ):  # frames queued behind an error must not reach a node that relies on their order
            self.broken |= status == messages.ERROR
            for _, status_of_member, _, _, _, _ in members or ():
                self.broken |= status_of_member == messages.ERROR
        end, cpu = time.monotonic(), time.process_time() - cpu
        kept, released = views.settle()
        return [
            make_result(
                (
                    task.id,
                    status,
                    value,
                    start,
                    end,
                    cpu,
                    views.sizes,
                    kept,
                    released,
                    snapshots,
                    identity,
                    members,
                )
            )
        ]

    def _call_batch(self, tasks: list[TaskRequest]) -> list[TaskResult]:
        views, count = self.views, len(tasks)
        views.loans, views.sizes, self.task = [loan for task in tasks for loan in task.loans], [], tasks[0].id
        cpu, start = time.process_time(), time.monotonic()
        passages, snapshots = [], None
        if self.broken:
            outcomes: list[Outcome] = [(messages.CANCELLED, None)] * count
        elif self.fused:
            passages = [Passage(task, self._frame(task)) for task in tasks]
            self.fused.run_batch(passages, start, cpu)
            outcomes = [(messages.OK, passage.payloads) for passage in passages]
        else:
            outcomes = self.node.attempt(self._run_batch, tasks)
        if views.outputs_exposed(None) or self.sent_as_items:
            outcomes = list(map(self._as_sent, outcomes))
        self.task = 0
        if self.node.config.snapshots:
            outcome, snapshots = self._snapshot(tasks[0], outcomes[0])
            outcomes = outcomes if snapshots else [outcome] * count
        self.broken |= outcomes[0][0] == messages.ERROR and not self.stateless
        each, cpu = (time.monotonic() - start) / count, (time.process_time() - cpu) / count
        kept, released = views.settle()
        results = [
            TaskResult(task.id, *outcome, start + each * n, start + each * (n + 1), cpu)
            for n, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True))
        ]
        for n, passage in enumerate(passages):
            results[n] = results[n]._replace(members=passage.members)
        sizes = views.sizes[: len(views.sizes) // count]
        results[-1] = results[-1]._replace(sizes=sizes, kept=kept, released=released, snapshots=snapshots)
        return results

    def _snapshot(self, task: TaskRequest, outcome: Outcome) -> tuple[Outcome, dict[str, bytes] | None]:
        if outcome[0] > messages.FAILED:
            return outcome, None
        try:
            return outcome, {self.node.config.state_keys[task.source]: self.node.snapshot(task.source)}
        except Exception as error:
            return (messages.ERROR, explain(error)), None

    def _frame(self, task: TaskRequest) -> Frame:
        return Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)

    def _run(self, task: TaskRequest) -> Outputs:
        if messages.ORDERS in task.inputs:  # such a task is never in a batch
            return self._obey(task)
        inputs, decode = {}, self.views.decode
        for port, body in task.inputs.items():
            inputs[port] = decode(body)
        frame = Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)
        return self.node.run_one(frame, inputs)

    def _run_batch(self, tasks: list[TaskRequest]) -> list[Outcome]:
        rows = [{port: self.views.decode(body) for port, body in task.inputs.items()} for task in tasks]
        results = self.node.run([*map(self._frame, tasks)], rows)
        return [(messages.OK, self._encode(outputs)) for outputs in results]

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
