"""Hands ready tasks to workers that have credit, in batches where the node asks for them."""

import contextlib
import heapq
import itertools
from collections.abc import Callable

from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.state import READY, RUNNING, Line, Slots, Stage, Task, Worker
from flowdet.errors import FlowdetError

ENOUGH_TOGETHER = 32  # calls in a message, at which its own cost no longer counts

Sends = dict[Worker, list[list[Task]]]


def _head(stage: Stage, lines: list[Line]) -> Task | None:
    """The task that the stage must take next, if it is ready. A stateful one takes it from these lines."""
    if not stage.queued:
        return None
    if lines:
        oldest = None
        for line in lines:
            for task in line.values():  # only the first
                if task.state == READY and (oldest is None or task.flight.order < oldest.flight.order):
                    oldest = task
                break
        return oldest
    while stage.ready[0][2].state != READY:  # cancelled while it queued
        heapq.heappop(stage.ready)
    return stage.ready[0][2]


def _take(stage: Stage, head: Task) -> Task:
    stage.queued -= 1
    if (line := head.step.line) is None:
        heapq.heappop(stage.ready)
    else:
        line.popitem(last=False)
    return head


def has_credit(worker: Worker, credit: int, topping_up: bool = False) -> bool:
    """A deep queue is topped up only once it has room for many calls, so that they travel together."""
    room = credit - len(worker.calls)
    return worker.ready and room > 0 and (topping_up or 2 * room >= credit or room >= ENOUGH_TOGETHER)


def _least_busy(stage: Stage, share: int, credit: int, sends: Sends) -> Worker | None:
    """Of equally busy workers, the one that was given work longest ago is likely to be free first."""
    best, least = None, (float("inf"), 0.0)
    for worker in stage.workers:
        calls = worker.calls
        load = (len(calls), calls[-1][0].sent_at if calls else 0.0)
        if load >= least or (stage.node.per_source and worker.replica != share):
            continue
        if has_credit(worker, credit, worker in sends) and not (calls and calls[0][0].alone):
            best, least = worker, load
            if not calls:
                break
    return best


class Dispatcher:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._filling: dict[Stage, float] = {}  # stages with a part of a batch, and when they must send it

    @property
    def wake_at(self) -> float:
        return min(self._filling.values(), default=float("inf"))

    def dispatch(self, now: float, exhausted: Callable[[], bool], sends: Sends) -> None:
        """Looks only at stages that something has happened to, so a hop costs the same in any graph."""
        runnable, self.flow.runnable = self.flow.runnable, {}
        if self._filling:
            runnable |= dict.fromkeys(self._filling)
            self._filling = {}
        devices: dict[Slots, None] = {}
        for stage in runnable:
            if stage.slots:
                devices[stage.slots] = None
            else:
                for share in range(len(stage.lines)):
                    while stage.queued and self._send_next(
                        stage, share, stage.prefetch, now, exhausted, sends
                    ):
                        pass
        for slots in devices:
            while slots.free:
                heads = [
                    (task.flight.order, stage, share)
                    for stage in slots.stages
                    for share, lines in enumerate(stage.lines)
                    if (task := _head(stage, lines))
                ]
                heads.sort(key=lambda head: head[0])
                if not any(self._send_next(*head[1:], 1, now, exhausted, sends) for head in heads):
                    break

    def _send_next(
        self, stage: Stage, share: int, credit: int, now: float, exhausted: Callable[[], bool], sends: Sends
    ) -> bool:
        lines = stage.lines[share]
        head = _head(stage, lines)
        worker = head and _least_busy(stage, share, 1 if head.alone else credit, sends)
        if not head or not worker:
            return False
        size = 1 if head.alone else stage.node.batch
        if size > 1 and stage.node.per_source:  # a batch is for one instance
            lines = [line for line in lines if line is head.step.line]
        if size > 1 and not _has_full_batch(stage, lines):
            if worker.calls:
                return False  # it may fill while the worker is busy
            due = head.ready_at + stage.node.batch_wait_ms / 1000
            if now < due and (stage.waiting or not exhausted()):
                self._filling[stage] = min(due, self._filling.get(stage, due))
                return False
            if stage.node.map:  # idle replicas share out a batch that is short anyway
                size = -(-stage.queued // sum(one.ready and not one.calls for one in stage.workers))
        call = [_take(stage, head)]
        while len(call) < size and (following := _head(stage, lines)) and not following.alone:
            call.append(_take(stage, following))
        self.send(worker, call, now, sends)
        return True

    def send(self, worker: Worker, call: list[Task], now: float, sends: Sends) -> None:
        stage = worker.stage
        for task in call:
            task.state, task.sent_at = RUNNING, now
            # Lent on the guess that it needs what the last one did, which saves it a round trip.
            for nbytes in stage.sizes:
                if (buffer := self._guess(nbytes)) is not None:
                    task.loans.append(buffer)
        if stage.slots:
            stage.slots.free -= 1
        worker.calls.append(call)
        sends.setdefault(worker, []).append(call)

    def _guess(self, nbytes: int) -> int | None:
        pool = self.flow.pool
        if pool.has_free(nbytes):
            return pool.take(nbytes)
        # A wrong guess must not use up memory that a task really needs. If it was right, the task will ask.
        if pool.resident + nbytes <= pool.cap // 2:
            with contextlib.suppress(FlowdetError):
                return pool.take(nbytes)
        return None


def _has_full_batch(stage: Stage, lines: list[Line]) -> bool:
    size = stage.node.batch
    if stage.queued < size or not lines:
        return stage.queued >= size
    runs = (itertools.takewhile(lambda task: task.state == READY, line.values()) for line in lines)
    return sum(1 for _ in itertools.islice(itertools.chain.from_iterable(runs), size)) == size
