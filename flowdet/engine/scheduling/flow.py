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
from collections.abc import Callable

from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.ledger import Ledger
from flowdet.engine.scheduling.meter import Meter
from flowdet.engine.scheduling.state import OVER, READY, RUNNING, WAITING, Feed, Flight, Stage, Task
from flowdet.engine.wire.messages import Payload
from flowdet.engine.wire.values import pack_value
from flowdet.errors import hide_passwords

MAX_REASON = 2000


class Flow:
    def __init__(self, pool: Pool, ledger: Ledger, meter: Meter) -> None:
        self.pool = pool
        self.ledger = ledger
        self.meter = meter
        self.runnable: dict[Stage, None] = {}  # stages that may have something to send
        self.on_failure: Callable[[str, str, str], None] = lambda node, frame, reason: None
        self._flights: dict[Flight, int] = {}  # how many tasks each has to go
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
        for step in itertools.islice(flight.feed.route, 1, None):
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
        self._flights[flight] = len(tasks)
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
        flight = task.flight
        tasks = flight.tasks
        self._leave_queue(task)
        ending = [(task, outputs)]
        while ending:
            task, outputs = ending.pop()
            for edge in task.step.edges:
                reader = tasks[edge.reader]
                if reader.state != WAITING:
                    continue
                payload = outputs.get(edge.output) if outputs else None
                reader.missing -= 1
                if payload is not None:
                    reader.inputs[edge.input] = payload
                    self.pool.hold(payload.buffers)
                    edge.bytes += payload.nbytes
                    edge.frames += 1
                elif edge.required:
                    reader.skipped = True
                stopped = outputs is None and not _tell_of_failure(reader)
                # Even a task that is sure to be skipped waits for its other inputs, as one may yet fail.
                if not stopped and reader.missing:
                    continue
                if stopped or reader.skipped:
                    self._leave_queue(reader)
                    ending.append((reader, None if stopped else {}))
                elif flight.index < reader.step.resumes_at:
                    if failure := self.ledger.earlier_failure(flight):
                        flight.failure = flight.failure or (failure["node"], failure["reason"])
                    self._leave_queue(reader)
                    ending.append((reader, {}))
                elif reader.step.stage.node.lossy and not self._enter_branch(reader):
                    self._leave_queue(reader)
                    ending.append((reader, None))
                else:
                    reader.step.stage.waiting -= 1
                    reader.ready_at = now
                    self.enqueue(reader)
            self._close(task, now)

    def fail(self, task: Task, reason: str, now: float) -> None:
        name = task.step.stage.node.name
        reason = hide_passwords(reason.split("\nTraceback")[0])[:MAX_REASON]
        if task.step.stage.side:  # the frame may have retired already
            self.meter.nodes[name].tallies["failed"] += 1
        elif not task.flight.failure:
            task.flight.failure = (name, reason)
            self.ledger.fail(task.flight)
        self.on_failure(name, task.flight.name, reason)
        self.finish(task, None, now)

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
            self.pool.release(payload.buffers)
        task.inputs = {}
        flight = task.flight
        self._flights[flight] -= 1
        if not self._flights[flight]:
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
                self.meter.frame(flight, now)


def _tell_of_failure(task: Task) -> bool:
    """Gives the reason to a node that asks for failed frames too, and says whether it does."""
    port, flight = task.step.stage.node.traits.failure_input, task.flight
    if port is None or flight.failure is None or flight.dropped:
        return False
    task.inputs[port] = Payload(pack_value(f'node "{flight.failure[0]}": {flight.failure[1]}'), [], 0)
    return True
