"""How a frame moves through its route: joins, skips, failures and side branches.

- A task waits until each of its inputs has arrived or is known to be absent.
- A task holds its inputs' buffers until it is over, so it can be tried again.
- A failure stops only what follows from it. Other branches finish whatever the timing, so the outputs of
  a run do not depend on its executor or replicas.
- A frame retires when its tasks are over, side branches apart. A buffer returns when its last holder lets
  go. The two are independent.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable

from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.meter import Meter
from flowdet.engine.scheduling.progress import Ledger
from flowdet.engine.scheduling.state import (
    OVER,
    READY,
    RUNNING,
    WAITING,
    Edge,
    Feed,
    Flight,
    Gather,
    ItemTask,
    Stage,
    Task,
)
from flowdet.engine.wire.messages import ITEM, ORDERS, STOPPED, Payload, make_payload
from flowdet.engine.wire.values import pack_value
from flowdet.errors import hide_passwords

MAX_REASON = 2000

Inputs = dict[str, Payload]
Ending = tuple[Task, dict[str, Payload] | None]  # a task, and its outputs


class Flow:
    def __init__(self, pool: Pool, ledger: Ledger, meter: Meter) -> None:
        self.pool = pool
        self.ledger = ledger
        self.meter = meter
        self.runnable: dict[Stage, None] = {}  # stages that may have something to send
        self.on_failure: Callable[[str, str, str], None] = lambda node, frame, reason: None
        self._flights: dict[Flight, None] = {}
        self._orders = itertools.count()
        self._ids = itertools.count(1)

    @property
    def idle(self) -> bool:
        return not self._flights

    def source_task(self, feed: Feed, now: float) -> Task:
        """The first task of a frame that is not admitted yet."""
        flight = Flight(feed, -1, -1, "", None, now, now)
        return Task(next(self._ids), feed.route[0], flight, 0, RUNNING, ready_at=now)

    def admit(self, first: Task) -> None:
        flight = first.flight
        flight.order = next(self._orders)
        flight.feed.in_flight += 1
        flight.open = 1
        tasks = flight.tasks = [first]
        if first.step.line is not None and first.inputs.get(ITEM):  # a listing in a stateful node's process
            first.step.line[flight.order] = first
        for step in flight.feed.route[1:]:
            task = Task(next(self._ids), step, flight, step.inputs)
            tasks.append(task)
            stage = step.stage
            stage.waiting += 1
            if step.line is not None:
                step.line[flight.order] = task
            if not stage.side:
                flight.open += 1
            for branch in step.branches:
                flight.branches = flight.branches or {}
                flight.branches.setdefault(branch, [0, False])[0] += 1
        flight.unfinished, self._flights[flight] = len(tasks), None
        self.ledger.admit(flight)

    def enqueue(self, task: Task) -> None:
        stage = task.step.stage
        task.state = READY
        stage.queued += 1
        if stage.node.stateless:
            heapq.heappush(stage.ready, (task.flight.order, task.id, task))
        self.runnable[stage] = None

    def requeue(self, tasks: list[Task]) -> None:
        """Puts a dead worker's tasks back, ahead of those that were never sent."""
        for task in reversed(tasks):
            if (line := task.step.line) is not None:
                line[task.flight.order] = task
                line.move_to_end(task.flight.order, last=False)
            self.enqueue(task)

    def finish(self, task: Task, outputs: dict[str, Payload] | None, now: float) -> None:
        """Ends a task and hands on its outputs. With None, all after it is skipped, optional or not."""
        if task.state == RUNNING:
            task.state = OVER
        else:
            self._leave_queue(task)
        if type(task) is ItemTask:
            return self._finish_item(task, outputs, now)
        tasks = task.flight.tasks
        ending: list[Ending] = [(task, outputs)]
        while ending:
            task, outputs = ending.pop()
            for edge in task.step.edges:
                reader = tasks[edge.reader]
                if reader.state != WAITING:
                    continue
                payload = STOPPED if outputs is None else outputs.get(edge.output)
                reader.missing -= 1
                if payload is None:
                    reader.skipped |= edge.required
                elif payload.body is not None:
                    reader.inputs[edge.input] = payload
                    if payload.buffers:
                        self.pool.hold(payload.buffers)
                    edge.bytes += payload.nbytes
                    edge.frames += 1
                elif not _hears_of_stop(reader, edge):
                    self._leave_queue(reader)
                    ending.append((reader, None))
                    continue
                # Even a task that is sure to be skipped waits for its other inputs, as one may yet fail.
                if not reader.missing and (ended := self._begin(reader, now)):
                    self._leave_queue(reader)
                    ending.append(ended)
            self._close(task, now)
        return None

    def _begin(self, task: Task, now: float) -> Ending | None:
        """Queues a task whose inputs are all in, unless it ends without running."""
        stage, flight = task.step.stage, task.flight
        closes = False
        if flight.closer:
            closes = any(member.name == flight.closer for member in stage.members)
            task.skipped = not closes and (task.skipped or not task.inputs)
            if closes or stage.fused:
                task.order("closer", flight.closer)
                task.alone = True
        if task.skipped or (task.step.had and self._was_had(task)):
            return task, {}
        if stage.node.lossy and not closes and not self._enter_branch(task):
            return task, None
        if stage.node.map:
            return self._begin_items(task, now)
        stage.waiting -= 1
        task.ready_at = now
        self.enqueue(task)
        return None

    def _was_had(self, task: Task) -> bool:
        """Whether a resumed sink has had this frame. A shared process runs anyway, without that sink."""
        flight = task.flight
        if had := [name for name, index in (task.step.had or {}).items() if flight.index < index]:
            if failure := self.ledger.earlier_failure(flight):
                flight.failure = flight.failure or (failure["node"], failure["reason"])
            task.order("had", had)
        return bool(had) and not task.step.stage.fused

    def _begin_items(self, task: Task, now: float) -> Ending | None:
        each_inputs = _split_into_items(task)
        gather = Gather(task, [{} for _ in each_inputs])
        for position, inputs in enumerate(each_inputs):
            if inputs is not None:
                item = ItemTask(next(self._ids), task.step, task.flight, 0, gather=gather, position=position)
                item.inputs, item.ready_at, item.alone = inputs, now, ORDERS in inputs
                for payload in inputs.values():
                    self.pool.hold(payload.buffers)
                gather.items.append(item)
                self.enqueue(item)
        gather.open = len(gather.items)
        self.meter.items(task, gather.open)
        if not gather.open:
            return task, self._join(gather)
        task.flight.tasks += gather.items
        task.step.stage.waiting -= 1
        task.state = RUNNING
        return None

    def _finish_item(self, item: ItemTask, outputs: dict[str, Payload] | None, now: float) -> None:
        gather, pool = item.gather, self.pool
        gather.outputs[item.position] = outputs or {}
        for payload in gather.outputs[item.position].values():
            pool.hold(payload.buffers)
        ended = [item]
        if outputs is None:  # the frame is lost, so its other items need not begin
            gather.failed = True
            ended += [other for other in gather.items if other.state == READY]
        for one in ended:
            self._leave_queue(one)
            for payload in one.inputs.values():
                pool.release(payload.buffers)
            one.inputs = {}
        gather.open -= len(ended)
        if not gather.open:
            self.finish(gather.task, None if gather.failed else self._join(gather), now)
            for own in gather.outputs:
                for payload in own.values():
                    pool.release(payload.buffers)
            gather.items.clear()

    def _join(self, gather: Gather) -> dict[str, Payload]:
        outputs = _join_items(gather.outputs, gather.task.step.stage.node.outputs)
        self.meter.joined(gather.task, outputs)
        return outputs

    def record_failure(self, task: Task, node: str, reason: str) -> None:
        reason = hide_passwords(reason.split("\nTraceback")[0])[:MAX_REASON]
        if type(task) is ItemTask and ORDERS not in task.inputs:
            reason = f"item {task.position}: {reason}"
        if task.step.stage.side:  # the frame may have retired already
            self.meter.nodes[node].tallies["failed"] += 1
        elif not task.flight.failure:
            task.flight.failure = (node, reason)
            self.ledger.fail(task.flight)
        self.on_failure(node, task.flight.name, reason)

    def cancel(self, task: Task, now: float) -> None:
        if not task.step.stage.side:
            task.flight.dropped = True
            self.ledger.halted_at = min(self.ledger.halted_at, task.flight.order)
        self.finish(task, None, now)

    def flights(self) -> list[Flight]:
        """The frames that still have a task, on a side branch too."""
        return list(self._flights)

    def _enter_branch(self, task: Task) -> bool:
        stage = task.step.stage
        if stage.in_branch >= stage.replicas * stage.node.batch:
            self.meter.nodes[stage.node.name].tallies["skipped"] += 1
            return False
        stage.in_branch += 1
        assert task.flight.branches is not None
        task.flight.branches[stage][1] = True
        return True

    def _leave_queue(self, task: Task) -> None:
        stage = task.step.stage
        if task.state <= READY:
            if task.state == WAITING:
                stage.waiting -= 1
            else:
                stage.queued -= 1
            if task.step.line:
                task.step.line.pop(task.flight.order, None)
            self.runnable[stage] = None  # the task behind it may be ready
        task.state = OVER

    def _close(self, task: Task, now: float) -> None:
        for payload in task.inputs.values():
            if payload.buffers:
                self.pool.release(payload.buffers)
        task.inputs.clear()
        flight = task.flight
        flight.unfinished -= 1
        if not flight.unfinished:
            del self._flights[flight]
            flight.tasks = []  # they refer to each other, and need not wait for the collector
        if flight.branches is not None:
            for branch in task.step.branches:
                progress = flight.branches[branch]
                progress[0] -= 1
                if not progress[0] and progress[1]:
                    branch.in_branch -= 1
        if not task.step.stage.side:
            flight.open -= 1
            if not flight.open:
                flight.feed.in_flight -= 1
                flight.feed.measured = True
                self.ledger.retire(flight)
                if not flight.closer:
                    self.meter.frame(flight, now)


def _hears_of_stop(task: Task, edge: Edge) -> bool:
    """Whether a task runs though the frame has stopped before one of its inputs. If so, it is told."""
    stage, flight = task.step.stage, task.flight
    if flight.dropped:
        return False
    if stage.fused:  # some of its nodes may not follow from that input
        task.inputs[edge.input] = STOPPED
        return True
    if (port := stage.node.traits.failure_input) is None or flight.failure is None:
        return False
    task.skipped |= edge.required
    task.inputs[port] = Payload(pack_value(f'node "{flight.failure[0]}": {flight.failure[1]}'), [], 0)
    return True


def _split_into_items(task: Task) -> list[Inputs | None]:
    """The inputs of each item, or None for one that lacks an input that the node needs."""
    node = task.step.stage.node
    lists = {
        port: payload.body.get("items") if isinstance(payload.body, dict) else None
        for port, payload in task.inputs.items()
        if port in node.map
    }
    if None in lists.values() or len({len(items or ()) for items in lists.values()}) > 1:
        return [task.inputs | {ORDERS: Payload({"not_items": True}, [], 0)}]
    shared = {port: payload for port, payload in task.inputs.items() if port not in lists}
    items: list[Inputs | None] = []
    for parts in zip(*(items or () for items in lists.values()), strict=True):
        own = {port: make_payload(part) for port, part in zip(lists, parts, strict=True) if part}
        items.append(shared | own if all(port in own or port in node.optional for port in lists) else None)
    return items


def _join_items(outputs: list[Inputs], ports: Iterable[str]) -> Inputs:
    """A list for each port, with None for an item that gave nothing on it."""
    joined = {}
    for port in ports:
        parts = [own.get(port) for own in outputs]
        buffers = {buffer for part in parts if part for buffer in part.buffers}
        joined[port] = Payload({"items": parts}, list(buffers), sum(part.nbytes for part in parts if part))
    return joined
