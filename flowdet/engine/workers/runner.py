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
from flowdet.engine.workers.instances import QUICK_S, Answer, NodeInstances, Outcome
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
        self.is_stream = self.node.config.kind == "stream"
        self.takes_snapshots = self.node.config.snapshots and not self.fused  # fused nodes take their own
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
        first_failure: tuple[int, BaseException] | None = None
        for position, node in enumerate(self.nodes):
            self.enter(position, time.monotonic())
            try:
                node.close()
            except (Exception, SystemExit) as error:
                first_failure = first_failure or (position, error)
        if first_failure:
            self.enter(first_failure[0], time.monotonic())
            raise first_failure[1]

    def allocate(self, shape: Any, dtype: Any) -> np.ndarray:
        if self.task and threading.get_ident() == self.thread:
            return self.views.empty(shape, dtype)
        return np.empty(shape, dtype)  # there is no task to lend to; it is copied when it is sent

    def call(self, tasks: list[TaskRequest]) -> list[TaskResult]:
        """One task, or a batch. A batch's time is shared out, and its last result speaks for its buffers."""
        views, first, count = self.views, tasks[0], len(tasks)
        views.loans = first.loans[:] if count == 1 else [loan for task in tasks for loan in task.loans]
        views.sizes, self.task = [], first.id
        cpu, start = time.process_time(), time.monotonic()
        generator = None
        if self.broken:
            answers = [Answer(messages.CANCELLED, None) for _ in tasks]
        elif self.is_stream:
            answers = [self._pull(first, start, cpu)]
            generator = self.node.callers[first.source].generator
        elif count == 1:
            answers = [self._run_one(first, start, cpu)]
        else:
            answers = self._run_batch(tasks, start, cpu)
        if views.outputs_exposed(generator) or self.sent_as_items:
            for answer in answers:
                self._make_sendable(answer)
        self.task, last = 0, answers[-1]
        if self.takes_snapshots:
            self._snapshot(first.source, answers)
        # Frames queued behind an error must not reach a node that relies on their order.
        if not self.stateless:
            for answer in answers:
                self.broken |= answer.status == messages.ERROR or answer.member_raised
        each = (time.monotonic() - start) / count
        cpu = (time.process_time() - cpu) / count if each > QUICK_S else each
        results = []
        if count > 1:
            views.sizes = views.sizes[: len(views.sizes) // count]
            for task, one in zip(tasks[:-1], answers, strict=False):
                results.append(
                    TaskResult(task.id, one.status, one.value, start, start + each, cpu, members=one.members)
                )
                start += each
        timed = (tasks[-1].id, last.status, last.value, start, start + each, cpu, views.sizes)
        results.append(make_result(timed + views.settle() + (last.snapshots, last.identity, last.members)))
        return results

    def _pull(self, task: TaskRequest, start: float, cpu: float) -> Answer:
        index = self.next_index
        frame = Frame(task.source, index, str(index), None, self.allocate)
        if self.fused:
            answer: Answer = self.fused.pull(Passage(task, frame), start, cpu)
        else:
            answer = Answer(*self.node.pull(frame, self._encode))
        answer.identity = (index, frame.name, frame.time)
        self.next_index += answer.status <= messages.FAILED
        return answer

    def _run_one(self, task: TaskRequest, start: float, cpu: float) -> Answer:
        if self.fused:
            return self.fused.run(Passage(task, self._frame(task)), start, cpu)
        try:
            if messages.ORDERS in task.inputs:  # such a task is never in a batch
                outputs = self._obey(task)
            else:
                outputs = self.node.run_one(self._frame(task), self._inputs(task))
            return Answer(messages.OK, self._encode(outputs))
        except (Exception, SystemExit) as error:
            return Answer(*self.node.failure(error))

    def _run_batch(self, tasks: list[TaskRequest], start: float, cpu: float) -> list[Answer]:
        if self.fused:
            return self.fused.run_batch([Passage(task, self._frame(task)) for task in tasks], start, cpu)

        def work(batch: list[TaskRequest]) -> list[Outcome]:
            results = self.node.run([*map(self._frame, batch)], [*map(self._inputs, batch)])
            return [(messages.OK, self._encode(outputs)) for outputs in results]

        return [Answer(*outcome) for outcome in self.node.attempt(work, tasks)]

    def _frame(self, task: TaskRequest) -> Frame:
        return Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)

    def _inputs(self, task: TaskRequest) -> dict[str, Any]:
        return {port: self.views.decode(body) for port, body in task.inputs.items()}

    def _snapshot(self, source: str, answers: list[Answer]) -> None:
        if answers[0].status <= messages.FAILED:
            try:
                answers[-1].snapshots = {self.node.config.state_keys[source]: self.node.snapshot(source)}
            except Exception as error:
                for answer in answers:
                    answer.status, answer.value = messages.ERROR, explain(error)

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

    def _make_sendable(self, answer: Answer) -> None:
        """Copies what the node could still write to, and splits what a `map` takes into items."""
        if answer.status != messages.OK:
            return
        try:
            for port, payload in answer.value.items():
                if payload.body is not None:
                    safe = self.views.copy_if_exposed(payload)
                    answer.value[port] = self.views.with_items(safe) if port in self.sent_as_items else safe
        except FlowdetError as error:  # no shared memory is left
            answer.status, answer.value = self.node.error_status, str(error)
