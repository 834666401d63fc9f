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
from flowdet.engine.scheduling.progress import Progress
from flowdet.engine.scheduling.state import (
    OVER,
    READY,
    RUNNING,
    WAITING,
    BranchState,
    Edge,
    FrameState,
    Gather,
    ItemTask,
    SourceState,
    Station,
    Task,
)
from flowdet.engine.wire.messages import ITEM, STOPPED, Payload, make_payload
from flowdet.engine.wire.values import pack_any, pack_value
from flowdet.errors import FlowdetError
from flowdet.node.caller import RUN, SKIP, Action, action_for
from flowdet.node.listing import Entry
from flowdet.redaction import hide_secrets

MAX_REASON = 2000

Inputs = dict[str, Payload]
Ending = tuple[Task, dict[str, Payload] | None]  # a task, and its outputs


class Flow:
    def __init__(self, pool: Pool, progress: Progress, meter: Meter) -> None:
        self.pool = pool
        self.progress = progress
        self.meter = meter
        self.runnable: dict[Station, None] = {}  # stations that may have something to send
        self.on_failure: Callable[[str, FrameState, str], None] = lambda node, frame, reason: None
        self._in_flight: dict[FrameState, None] = {}
        self._admissions = itertools.count()
        self._ids = itertools.count(1)

    @property
    def idle(self) -> bool:
        return not self._in_flight

    def source_task(self, source: SourceState, now: float) -> Task:
        """The first task of a frame that is not admitted yet."""
        frame = FrameState(source, -1, -1, "", None, now, now)
        return Task(next(self._ids), source.route[0], source.station, frame, 0, RUNNING, ready_at=now)

    def admit_entry(self, source: SourceState, index: int, entry: Entry, now: float) -> Task:
        """Admits a frame of a listing, and gives the task that is to load it."""
        task = self.source_task(source, now)
        frame = task.frame
        frame.index, frame.name, frame.time = index, entry.name, entry.time
        try:
            task.inputs[ITEM] = make_payload((pack_any(entry.item), [], 0))
        except FlowdetError as error:
            raise FlowdetError(f'node "{source.name}", item "{frame.name}": {error}') from None
        source.next_index = index + 1
        self.admit(task)
        return task

    def admit(self, first: Task) -> None:
        frame = first.frame
        frame.order = next(self._admissions)
        frame.source.in_flight += 1
        frame.open = 1
        tasks = frame.tasks = [first]
        if first.visit.queue is not None and first.inputs.get(ITEM):  # a listing in a stateful node's process
            first.visit.queue[frame.order] = first
        for visit in frame.source.route[1:]:
            task = Task(next(self._ids), visit, visit.station, frame, visit.inputs)
            tasks.append(task)
            station = visit.station
            station.waiting += 1
            if visit.queue is not None:
                visit.queue[frame.order] = task
            if not station.side:
                frame.open += 1
            for branch in visit.branches:
                frame.branches = frame.branches or {}
                frame.branches.setdefault(branch, BranchState()).unfinished += 1
        frame.unfinished, self._in_flight[frame] = len(tasks), None
        self.progress.admit(frame)

    def enqueue(self, task: Task) -> None:
        station = task.station
        task.state = READY
        station.queued += 1
        if station.node.stateless:
            heapq.heappush(station.ready, (task.frame.order, task.id, task))
        self.runnable[station] = None

    def requeue(self, tasks: list[Task]) -> None:
        """Puts a dead worker's tasks back, ahead of those that were never sent."""
        for task in reversed(tasks):
            if (queue := task.visit.queue) is not None:
                queue[task.frame.order] = task
                queue.move_to_end(task.frame.order, last=False)
            self.enqueue(task)

    def finish(self, task: Task, outputs: dict[str, Payload] | None, now: float) -> None:
        """Ends a task and hands on its outputs. With None, the frame stops for every node after this one."""
        if task.state == RUNNING:
            task.state = OVER
        else:
            self._leave_queue(task)
        if type(task) is ItemTask:
            return self._finish_item(task, outputs, now)
        tasks = task.frame.tasks
        ending: list[Ending] = [(task, outputs)]
        while ending:
            task, outputs = ending.pop()
            for edge in task.visit.edges:
                reader = tasks[edge.reader]
                if reader.state != WAITING:
                    continue
                payload = STOPPED if outputs is None else outputs.get(edge.output)
                reader.missing -= 1
                if payload is None:
                    pass  # the node gave nothing on this output
                elif payload.body is not None:
                    reader.inputs[edge.input] = payload
                    if payload.buffers:
                        self.pool.retain(payload.buffers)
                    edge.bytes += payload.nbytes
                    edge.frames += 1
                elif not _runs_after_upstream_failure(reader, edge):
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
        station, frame = task.station, task.frame
        if frame.ending_node:
            action = _action_for_closing_frame(task, frame.ending_node)
        else:
            action = action_for(station.node.name, station.required, task.inputs.keys())
        if action is SKIP or (task.visit.written_until and self._already_written(task)):
            return task, {}
        if station.node.lossy and action is RUN and not self._enter_branch(task):
            return task, None
        if station.node.map:
            return self._begin_items(task, now)
        station.waiting -= 1
        task.ready_at = now
        self.enqueue(task)
        return None

    def _already_written(self, task: Task) -> bool:
        """Whether a resumed sink has had this frame. A shared process runs anyway, without that sink."""
        frame = task.frame
        sinks = [name for name, index in task.visit.written_until.items() if frame.index < index]
        if not sinks:
            return False
        if failure := self.progress.earlier_failure(frame):
            frame.failure = frame.failure or (failure["node"], failure["reason"])
        task.instruct(already_written=sinks)
        return not task.station.shared

    def _begin_items(self, task: Task, now: float) -> Ending | None:
        each_inputs = _split_into_items(task)
        unmappable = each_inputs is None
        if each_inputs is None:  # only a worker can look inside the values, and say what is wrong with them
            each_inputs = [dict(task.inputs)]
        gather = Gather(task, [{} for _ in each_inputs])
        for position, inputs in enumerate(each_inputs):
            if inputs is not None:
                item = ItemTask(
                    next(self._ids), task.visit, task.station, task.frame, 0, gather=gather, position=position
                )
                item.inputs, item.ready_at, item.alone = inputs, now, unmappable
                if unmappable:
                    item.instruct(unmappable=True)
                for payload in inputs.values():
                    self.pool.retain(payload.buffers)
                gather.items.append(item)
                self.enqueue(item)
        gather.open = len(gather.items)
        self.meter.items(task, gather.open)
        if not gather.open:
            return task, self._join(gather)
        task.frame.tasks += gather.items
        task.station.waiting -= 1
        task.state = RUNNING
        return None

    def _finish_item(self, item: ItemTask, outputs: dict[str, Payload] | None, now: float) -> None:
        gather, pool = item.gather, self.pool
        gather.outputs[item.position] = outputs or {}
        for payload in gather.outputs[item.position].values():
            pool.retain(payload.buffers)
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
        outputs = _join_items(gather.outputs, gather.task.station.node.outputs)
        self.meter.joined(gather.task, outputs)
        return outputs

    def record_failure(self, task: Task, node: str, reason: str) -> None:
        reason = hide_secrets(reason.split("\nTraceback")[0])[:MAX_REASON]
        if type(task) is ItemTask:
            reason = task.explain(reason)
        if task.station.side:  # the frame may have retired already
            self.meter.nodes[node].tallies["failed"] += 1
        elif not task.frame.failure:
            task.frame.failure = (node, reason)
            self.progress.fail(task.frame)
        self.on_failure(node, task.frame, reason)

    def cancel(self, task: Task, now: float) -> None:
        if not task.station.side:
            task.frame.dropped = True
            self.progress.halted_at = min(self.progress.halted_at, task.frame.order)
        self.finish(task, None, now)

    def frames_in_flight(self) -> list[FrameState]:
        """The frames that still have a task, on a side branch too."""
        return list(self._in_flight)

    def _enter_branch(self, task: Task) -> bool:
        station = task.station
        if station.in_branch >= station.capacity * station.node.batch:
            self.meter.nodes[station.node.name].tallies["skipped"] += 1
            return False
        station.in_branch += 1
        assert task.frame.branches is not None
        task.frame.branches[station].entered = True
        return True

    def _leave_queue(self, task: Task) -> None:
        station = task.station
        if task.state <= READY:
            if task.state == WAITING:
                station.waiting -= 1
            else:
                station.queued -= 1
            if task.visit.queue:
                task.visit.queue.pop(task.frame.order, None)
            self.runnable[station] = None  # the task behind it may be ready
        task.state = OVER

    def _close(self, task: Task, now: float) -> None:
        for payload in task.inputs.values():
            if payload.buffers:
                self.pool.release(payload.buffers)
        task.inputs.clear()
        frame = task.frame
        frame.unfinished -= 1
        if not frame.unfinished:
            del self._in_flight[frame]
            frame.tasks = []  # they refer to each other, and need not wait for the collector
        if frame.branches is not None:
            for branch in task.visit.branches:
                in_branch = frame.branches[branch]
                in_branch.unfinished -= 1
                if in_branch.entered and not in_branch.unfinished:
                    branch.in_branch -= 1
        if not task.station.side:
            frame.open -= 1
            if not frame.open:
                frame.source.in_flight -= 1
                frame.source.measured = True
                self.progress.retire(frame)
                if not frame.ending_node:
                    self.meter.frame(frame, now)


def _action_for_closing_frame(task: Task, ending_node: str) -> Action:
    """Also tells the worker of the closing frame, if it has to know."""
    station = task.station
    ends_here = any(member.name == ending_node for member in station.members)
    if ends_here or station.shared:
        source = task.frame.source
        task.instruct(ending_node=ending_node, paused=source.station.node.live and not source.complete)
        task.alone = True
    name = ending_node if ends_here else station.node.name
    return action_for(name, station.required, task.inputs.keys(), ending_node)


def _runs_after_upstream_failure(task: Task, edge: Edge) -> bool:
    """Whether a task runs though the frame has stopped before one of its inputs, and is told so there."""
    station, frame = task.station, task.frame
    if frame.dropped:
        return False
    if station.shared:  # some of its nodes may not follow from that input
        task.inputs[edge.input] = STOPPED
        return True
    if (port := station.node.traits.failure_input) is None or frame.failure is None:
        return False
    task.inputs[port] = Payload(pack_value(f'node "{frame.failure[0]}": {frame.failure[1]}'), [], 0)
    return True


def _split_into_items(task: Task) -> list[Inputs | None] | None:
    """The inputs of each item, or None for a skipped item. None, too, unless the lists are of one length."""
    node = task.station.node
    lists = {
        port: payload.body.get("items") if isinstance(payload.body, dict) else None
        for port, payload in task.inputs.items()
        if port in node.map
    }
    if None in lists.values() or len({len(items or ()) for items in lists.values()}) > 1:
        return None
    whole = {port: payload for port, payload in task.inputs.items() if port not in lists}
    items: list[Inputs | None] = []
    for parts in zip(*(items or () for items in lists.values()), strict=True):
        inputs = whole | {port: make_payload(part) for port, part in zip(lists, parts, strict=True) if part}
        items.append(inputs if action_for(node.name, task.station.required, inputs.keys()) is RUN else None)
    return items


def _join_items(outputs: list[Inputs], ports: Iterable[str]) -> Inputs:
    """A list for each port, with None for an item that gave nothing on it."""
    joined = {}
    for port in ports:
        parts = [own.get(port) for own in outputs]
        buffers = {buffer for part in parts if part for buffer in part.buffers}
        joined[port] = Payload({"items": parts}, list(buffers), sum(part.nbytes for part in parts if part))
    return joined
