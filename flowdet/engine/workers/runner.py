"""Takes each task through a worker's nodes, and turns whatever happens into a result.

Every executor calls nodes through this. A worker has the nodes that share a `process`, and a lone node is a
group of one, so there is one path for both. After each call of a node its outputs are made safe from it by
the rule in `ownership`, whether their readers are in this process or in another.
"""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from flowdet.engine.memory.arena import Arena, Buffer
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import (
    STOPPED,
    Instructions,
    MemberResult,
    Payload,
    TaskRequest,
    TaskResult,
    make_result,
)
from flowdet.engine.workers.config import WorkerConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.instances import NodeInstances, Outcome
from flowdet.engine.workers.ownership import LocalValue
from flowdet.engine.workers.views import Views, items_of
from flowdet.errors import FlowdetError
from flowdet.node import Frame, Outputs
from flowdet.node.caller import RUN, SKIP, STOP, Action, action_for

# Work this quick has not slept, so its time is taken for its CPU time, whose clock is a system call.
QUICK_S = 20e-6


class _Work:
    """One task on its way through the nodes."""

    def __init__(self, task: TaskRequest) -> None:
        self.task, self.source, self.index, self.name, self.time, inputs, _, told = task
        self.instructions = Instructions(*told) if told else None
        self.inputs: list[dict[str, Any]] = [inputs]  # for each node, the encoded value on each port
        self.sent: dict[str, Payload] = {}  # what leaves the process
        self.stopped: tuple[int, ...] = ()  # the nodes before which the frame has stopped, by position
        self.results: list[MemberResult] = []
        self.snapshots: dict[str, bytes] | None = None


class Runner:
    def __init__(
        self,
        config: WorkerConfig,
        arena: Arena,
        borrow: Callable[[int, int], Buffer],
        enter: Callable[[int, float], None] = lambda position, now: None,
    ) -> None:
        """`borrow(task, bytes)` asks the supervisor for a buffer. `enter(position, now)` is told whenever
        another of the nodes begins to work."""
        self.views = Views(arena, lambda nbytes: borrow(self.task, nbytes))
        self.nodes = [NodeInstances(position, node, config) for position, node in enumerate(config.nodes)]
        self.task = 0  # the one in hand, or 0 between calls
        self.cancelling = False  # further tasks are answered without being run
        self._config = config
        self._is_shared = len(config.nodes) > 1
        self._begin = self._begin_in_shared_process if self._is_shared else _Work
        self._enter = enter
        self._position = 0  # of the node that `enter` was last told of
        self._stateless = all(node.stateless for node in config.nodes)
        self._stream = self.nodes[0] if config.nodes[0].kind == "stream" else None
        self._after_stream = self.nodes[1:] if self._stream else self.nodes
        self._input_places = {
            key: (node.position, port) for node in self.nodes for key, port in node.input_keys.items()
        }
        self._unsecured: list[LocalValue] = []  # outputs of the node in hand that hold large arrays
        self._next_index = config.next_index
        self._thread = threading.get_ident()
        self._now = self._cpu = 0.0  # the clocks when the last node ended, which is when the next begins

    def sibling(self, borrow: Callable[[int, int], Buffer]) -> "Runner":
        """A runner of the same node objects for the calling thread, so that calls can overlap."""
        sibling = type(self)(self._config, self.views.arena, borrow)
        sibling.nodes[:] = self.nodes
        return sibling

    def start(self) -> dict[str, bytes]:
        """Sets the nodes up, and gives their first snapshots."""
        snapshots: dict[str, bytes] = {}
        for node in self.nodes:
            self._switch_to(node, time.monotonic())
            snapshots |= node.start()
        return snapshots

    def close(self) -> None:
        """Closes every node, even if one raises. `enter` is then told of the first that did."""
        first_failure: tuple[NodeInstances, BaseException] | None = None
        for node in self.nodes:
            self._switch_to(node, time.monotonic())
            try:
                node.close()
            except (Exception, SystemExit) as error:
                first_failure = first_failure or (node, error)
        if first_failure:
            self._switch_to(first_failure[0], time.monotonic())
            raise first_failure[1]

    def call(self, tasks: list[TaskRequest], straight_on: bool = False) -> list[TaskResult]:
        """Runs one task, or a batch.

        `straight_on` says that nothing has happened since the last call, so the clocks need no reading.
        """
        if not straight_on:
            self._cpu, self._now = time.process_time(), time.monotonic()
        views, first, start, cpu = self.views, tasks[0], self._now, self._cpu
        if self.cancelling:
            return [TaskResult(task.id, messages.CANCELLED, None, start, start) for task in tasks]
        views.sizes, self.task = [], first.id
        try:
            if len(tasks) > 1:
                return self._call_batch(tasks, start, cpu)
            views.loans = first.loans[:]
            work = self._begin(first)
            if self._stream and (no_frame := self._pull(self._stream, work)):
                return [self._result_without_frame(work, *no_frame, start)]
            for node in self._after_stream:
                self._run_frame(node, work)
            return [self._result(work, start, self._now, self._cpu - cpu)]
        finally:
            self.task = 0

    def _call_batch(self, tasks: list[TaskRequest], start: float, cpu: float) -> list[TaskResult]:
        """The tasks share the time evenly, and the last result speaks for the buffers of all."""
        views, count = self.views, len(tasks)
        views.loans = [loan for task in tasks for loan in task.loans]
        batch = [*map(self._begin, tasks)]
        for node in self.nodes:
            size = node.config.batch
            if size == 1:
                self._run_one_by_one(node, batch)
                continue
            due = [work for work in batch if self._decide(node, work) is RUN]
            for at in range(0, len(due), size):
                self._run_batch(node, due[at : at + size])
        views.sizes = views.sizes[: len(views.sizes) // count]
        each, cpu = (self._now - start) / count, (self._cpu - cpu) / count
        return [
            self._result(work, start + n * each, start + (n + 1) * each, cpu, last=work is batch[-1])
            for n, work in enumerate(batch)
        ]

    def _begin_in_shared_process(self, task: TaskRequest) -> _Work:
        """Deals the task's inputs out to the nodes. A lone node's ports have their own names in the task."""
        work = _Work(task)
        work.inputs = [{} for _ in self.nodes]
        for key, body in task.inputs.items():
            position, port = self._input_places[key]
            if body is None:
                work.stopped += (position,)
            else:
                work.inputs[position][port] = body
        return work

    # One node's part

    def _decide(self, node: NodeInstances, work: _Work) -> Action:
        """What the node does with the frame. A frame that stops or fails here is dealt with at once."""
        if work.source not in node.callers:
            return SKIP
        name, inputs, told = node.name, work.inputs[node.position], work.instructions
        ending_node = told.ending_node if told else None
        action = action_for(name, node.required, inputs.keys(), ending_node, node.position in work.stopped)
        if action is STOP:
            self._stop_frame(node, work)
        elif told and name in told.crashed:
            self._record(node, work, messages.FAILED, told.crashed[name])
            return STOP
        elif told and name in told.already_written:
            return SKIP
        return action

    def _run_frame(self, node: NodeInstances, work: _Work) -> None:
        # The scheduler has decided for a lone node already, unless the task comes with instructions.
        action = self._decide(node, work) if self._is_shared or work.instructions else RUN
        if action is SKIP or action is STOP:
            return
        if node.position != self._position:
            self._position = node.position
            self._enter(node.position, self._now)
        frame = Frame(work.source, work.index, work.name, work.time, self._allocate)
        status, reason = messages.OK, None
        try:
            # The outputs are never returned to here, or the node would seem to have kept them.
            pass_on, caller = functools.partial(self._pass_on, node, work), node.callers[work.source]
            if action is RUN and node.calls_process:
                caller.process(frame, self._decoded(node, work), pass_on)
            elif action is not RUN:
                frame.paused = bool(work.instructions and work.instructions.paused)
                caller.end_source(frame, pass_on)
            elif node.config.batch > 1:
                caller.process_batch([frame], [self._decoded(node, work)], lambda each: pass_on(each[0]))
            else:
                caller.load(frame, self._decoded(node, work)[messages.ITEM], pass_on)
            if self.views.sent_writable or self._unsecured or node.config.sent_as_items:
                self._secure(node, [work])
        except (Exception, SystemExit) as error:
            status, reason = node.failure(error)
        if node.config.snapshots:
            status, reason = self._take_snapshot(node, work, status, reason)
        self._record(node, work, status, reason)

    def _run_one_by_one(self, node: NodeInstances, batch: list[_Work]) -> None:
        for work in batch:
            self._switch_to(node, self._now)  # so that each frame gets the whole of the node's `timeout_s`
            self._run_frame(node, work)

    def _run_batch(self, node: NodeInstances, batch: list[_Work]) -> None:
        self._switch_to(node, self._now)
        status, reason = messages.OK, None
        try:
            frames = [Frame(work.source, work.index, work.name, work.time, self._allocate) for work in batch]
            caller = node.callers[batch[0].source]  # with `per_source`, a batch is of one source
            pass_on = functools.partial(self._pass_each_on, node, batch)
            caller.process_batch(frames, [self._decoded(node, work) for work in batch], pass_on)
            self._secure(node, batch)
        except (Exception, SystemExit) as error:
            status, reason = node.failure(error)
        if status == messages.FAILED and len(batch) > 1 and node.config.stateless:
            for work in batch:  # only the frame at fault should fail
                self._withdraw_outputs(node, work)
            self._run_one_by_one(node, batch)
        else:
            if node.config.snapshots:
                status, reason = self._take_snapshot(node, batch[-1], status, reason)
            self._record_batch(node, batch, status, reason)

    def _pull(self, node: NodeInstances, work: _Work) -> Outcome | None:
        """Asks a stream for its next frame. If none comes, gives the status and the reason."""
        if self._position:
            self._switch_to(node, self._now)
        index = self._next_index
        frame = Frame(work.source, index, str(index), None, self._allocate)
        status, reason = node.pull(frame, functools.partial(self._pass_on, node, work))
        work.index, work.name, work.time = index, frame.name, frame.time
        if status > messages.FAILED:
            return status, reason
        self._next_index += 1
        if self.views.sent_writable or self._unsecured or node.config.sent_as_items:
            try:
                self._secure(node, [work], node.callers[work.source].generator)
            except FlowdetError as error:  # no shared memory is left
                status, reason = node.failure(error)
        if node.config.snapshots:
            status, reason = self._take_snapshot(node, work, status, reason)
        self._record(node, work, status, reason)
        return None

    def _switch_to(self, node: NodeInstances, now: float) -> None:
        self._position = node.position
        self._enter(node.position, now)

    def _allocate(self, shape: Any, dtype: Any) -> np.ndarray:
        if self.task and threading.get_ident() == self._thread:
            return self.views.empty(shape, dtype)
        return np.empty(shape, dtype)  # there is no task to lend to, so it is copied when it is sent

    def _decoded(self, node: NodeInstances, work: _Work) -> dict[str, Any]:
        inputs = {}
        for port, body in work.inputs[node.position].items():
            inputs[port] = body.read() if type(body) is LocalValue else self.views.decode(body)
        if work.instructions and work.instructions.unmappable:
            raise FlowdetError(
                _why_unmappable({port: inputs[port] for port in node.config.map if port in inputs})
            )
        return inputs

    # Its outputs

    def _pass_on(self, node: NodeInstances, work: _Work, outputs: Outputs) -> None:
        """Encodes the outputs for their readers. They may not be read until `_secure` has run."""
        if not outputs:
            return
        for port, key, readers in node.routes:
            if (value := outputs.get(port)) is None:
                continue
            try:
                if key is None:
                    body = LocalValue(value)
                    if body.large_arrays:
                        self._unsecured.append(body)
                else:
                    payload = work.sent[key] = self.views.encode(value)
                    body = payload.body
            except FlowdetError as error:
                raise FlowdetError(f'output "{port}": {error}') from None
            for position, name in readers:
                work.inputs[position][name] = body

    def _pass_each_on(self, node: NodeInstances, batch: list[_Work], results: list[Outputs]) -> None:
        for work, outputs in zip(batch, results, strict=True):
            self._pass_on(node, work, outputs)

    def _secure(self, node: NodeInstances, batch: list[_Work], generator: Any = None) -> None:
        """Copies each output that the node could still write to, and splits what a `map` takes into items."""
        views, as_items = self.views, node.config.sent_as_items
        while self._unsecured:
            self._unsecured.pop().secure(views, generator)
        if not views.find_still_writable(generator) and not as_items:
            return
        for work in batch:
            for port, key, readers in node.routes:
                if key in work.sent:
                    payload = views.copy_if_still_writable(work.sent[key])
                    for position, name in readers:
                        work.inputs[position][name] = payload.body
                    work.sent[key] = views.with_items(payload) if port in as_items else payload

    def _withdraw_outputs(self, node: NodeInstances, work: _Work) -> None:
        for _, key, readers in node.routes:
            work.sent.pop(key or "", None)
            for position, name in readers:
                work.inputs[position].pop(name, None)

    def _stop_frame(self, node: NodeInstances, work: _Work) -> None:
        """Tells each reader of the node, here or in another process, that the frame has stopped."""
        self._unsecured.clear()
        for _, key, readers in node.routes:
            if key is not None:
                work.sent[key] = STOPPED
            work.stopped += tuple(position for position, _ in readers)

    # Results

    def _take_snapshot(self, node: NodeInstances, work: _Work, status: int, reason: str | None) -> Outcome:
        if status != messages.ERROR:
            try:
                work.snapshots = (work.snapshots or {}) | node.snapshot(work.source)
            except Exception as error:
                return messages.ERROR, explain(error)
        return status, reason

    def _record(self, node: NodeInstances, work: _Work, status: int, reason: str | None) -> None:
        """Notes what came of the node's call, and how long it has taken."""
        start = self._now
        self._now = end = time.monotonic()
        if (cpu := end - start) > QUICK_S:
            cpu = max(0.0, time.process_time() - self._cpu)
        self._cpu += cpu
        work.results.append((node.position, status, reason, start, end, cpu))
        if status != messages.OK:
            self._stop_frame(node, work)
            # Frames queued behind an error must not reach a node that relies on their order.
            self.cancelling |= status == messages.ERROR and not self._stateless

    def _record_batch(self, node: NodeInstances, batch: list[_Work], status: int, reason: str | None) -> None:
        """The frames share the call's time evenly."""
        start, cpu = self._now, self._cpu
        for work in batch:
            self._record(node, work, status, reason)
        each, cpu = (self._now - start) / len(batch), (self._cpu - cpu) / len(batch)
        for n, work in enumerate(batch):
            work.results[-1] = (node.position, status, reason, start + n * each, start + (n + 1) * each, cpu)

    def _result(self, work: _Work, start: float, end: float, cpu: float, last: bool = True) -> TaskResult:
        status, members = messages.OK, work.results or None
        value: Any = work.sent
        if members and not self._is_shared:  # the task's own fields say it all, in a shorter message
            if (status := members[0][1]) != messages.OK:
                value = members[0][2]
            members = None
        work.inputs.clear()  # or the arrays that passed between the nodes would seem to be kept
        sizes = self.views.sizes if last else ()
        kept, released = self.views.settle() if last else ((), ())
        identity = (work.index, work.name, work.time) if self._stream else None
        timed = (work.task, status, value, start, end, cpu)
        return make_result(timed + (sizes, kept, released, work.snapshots, identity, members))  # noqa: RUF005

    def _result_without_frame(self, work: _Work, status: int, reason: str | None, start: float) -> TaskResult:
        self.cancelling |= status == messages.ERROR
        kept, released = self.views.settle()
        self._now = end = time.monotonic()
        identity = (work.index, work.name, work.time)
        return TaskResult(work.task, status, reason, start, end, 0.0, (), kept, released, None, identity)


def _why_unmappable(mapped: dict[str, Any]) -> str:
    lengths = {}
    for port, value in mapped.items():
        if (items := items_of(value)) is None:
            return (
                f'its "map" needs a list or a stacked array on "{port}", but that is a '
                f'{type(value).__name__}. Send a list, or take "{port}" out of "map".'
            )
        lengths[port] = len(items)
    listed = " and ".join(f'{length} on "{port}"' for port, length in lengths.items())
    return f'its "map" needs as many items on each input, but there are {listed}.'
