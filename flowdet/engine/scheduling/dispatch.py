"""Hands ready tasks to workers, in batches where the node asks for them.

A worker's *credit* is the number of calls that it may have unanswered at once. With `concurrency`, all the
calls that it can have in hand count as one.
"""

import contextlib
import heapq
import itertools
import math
from collections.abc import Callable

from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.state import READY, RUNNING, OrderedQueue, Slots, Station, Task, Worker
from flowdet.errors import FlowdetError

ENOUGH_TOGETHER = 32  # with this many calls in a message, the cost of the message no longer matters
LARGEST_GUESS = 1 / 16  # of the run's memory: no larger buffer is lent before a task asks for it

Sends = dict[Worker, list[list[Task]]]


def _head(station: Station, queues: list[OrderedQueue]) -> Task | None:
    """The task that the station must take next, if it is ready. A stateful station looks in `queues`."""
    if not station.queued:
        return None
    if queues:
        oldest = None
        for queue in queues:
            for task in queue.values():  # only the first
                if task.state == READY and (oldest is None or task.frame.order < oldest.frame.order):
                    oldest = task
                break
        return oldest
    while station.ready[0][2].state != READY:  # cancelled while it queued
        heapq.heappop(station.ready)
    return station.ready[0][2]


def _take(station: Station, head: Task) -> Task:
    station.queued -= 1
    if (queue := head.visit.queue) is None:
        heapq.heappop(station.ready)
    else:
        queue.popitem(last=False)
    return head


def _room(worker: Worker, credit: int) -> int:
    return credit + worker.station.node.concurrency - 1 - len(worker.calls)


def has_credit(worker: Worker, credit: int, topping_up: bool = False) -> bool:
    """A deep queue is topped up only once it has room for many calls, so that they travel together."""
    room = _room(worker, credit)
    return worker.ready and room > 0 and (topping_up or 2 * room >= credit or room >= ENOUGH_TOGETHER)


def _least_busy(station: Station, partition: int, credit: int, alone: bool, sends: Sends) -> Worker | None:
    """Of equally busy workers, the one that was given work longest ago is likely to be free first."""
    best, least = None, (math.inf, 0.0)
    for worker in station.workers:
        calls = worker.calls
        load = (len(calls), calls[-1][0].sent_at if calls else 0.0)
        if load >= least or (station.node.per_source and worker.replica != partition):
            continue
        if has_credit(worker, credit, worker in sends) and not (calls and (alone or calls[0][0].alone)):
            best, least = worker, load
            if not calls:
                break
    return best


class Dispatcher:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        # The stations that have a part of a batch, and when each must send it.
        self._filling: dict[Station, float] = {}

    @property
    def wake_at(self) -> float:
        return min(self._filling.values()) if self._filling else math.inf

    def dispatch(self, now: float, exhausted: Callable[[], bool], sends: Sends) -> None:
        """Looks only at stations that something has happened to, so a hop costs the same in any graph."""
        runnable, self.flow.runnable = self.flow.runnable, {}
        if self._filling:
            runnable |= dict.fromkeys(self._filling)
            self._filling = {}
        devices: dict[Slots, None] = {}
        for station in runnable:
            if station.slots:
                devices[station.slots] = None
            elif station.queued:
                for partition in range(len(station.queues)):
                    while station.queued and self._send_next(
                        station, partition, station.prefetch, now, exhausted, sends
                    ):
                        pass
        for slots in devices:
            while slots.free:
                heads = [
                    (task.frame.order, station, partition)
                    for station in slots.stations
                    for partition, queues in enumerate(station.queues)
                    if (task := _head(station, queues))
                ]
                heads.sort(key=lambda head: head[0])
                if not any(self._send_next(*head[1:], 1, now, exhausted, sends) for head in heads):
                    break

    def _send_next(
        self,
        station: Station,
        partition: int,
        credit: int,
        now: float,
        exhausted: Callable[[], bool],
        sends: Sends,
    ) -> bool:
        queues = station.queues[partition]
        head = _head(station, queues)
        worker = head and _least_busy(station, partition, credit, head.alone, sends)
        if not head or not worker:
            return False
        size = 1 if head.alone else station.node.batch
        if size > 1 and station.node.per_source:  # a batch goes to one source's instance
            queues = [queue for queue in queues if queue is head.visit.queue]
        if size > 1 and not _has_full_batch(station, queues):
            if len(worker.calls) >= station.node.concurrency:
                return False  # the batch may fill while the worker is busy
            due = head.ready_at + station.node.batch_wait_ms / 1000
            if now < due and (station.waiting or not exhausted()):
                self._filling[station] = min(due, self._filling.get(station, due))
                return False
            if station.node.map:  # idle replicas share out a batch that is short anyway
                size = -(-station.queued // _free_hands(station))
        call = [_take(station, head)]
        if size == 1 and len(station.workers) == 1 and not head.alone and not station.slots:
            self._fill_credit(worker, call, queues, credit, now, sends)
            return True
        while len(call) < size and (following := _head(station, queues)) and not following.alone:
            call.append(_take(station, following))
        self.send(worker, call, now, sends)
        return True

    def _fill_credit(
        self,
        worker: Worker,
        call: list[Task],
        queues: list[OrderedQueue],
        credit: int,
        now: float,
        sends: Sends,
    ) -> None:
        """With one worker and no batch there is nothing to choose, so the ready tasks go in one sweep."""
        station = worker.station
        self.send(worker, call, now, sends)
        for _ in range(_room(worker, credit)):
            head = _head(station, queues)
            if head is None or head.alone:
                break
            self.send(worker, [_take(station, head)], now, sends)

    def send(self, worker: Worker, call: list[Task], now: float, sends: Sends) -> None:
        station = worker.station
        for task in call:
            task.state, task.sent_at = RUNNING, now
            # A task probably needs the buffers that the last one did. Lending them now saves a round trip.
            for nbytes in station.sizes:
                if (buffer := self._guess(nbytes)) is not None:
                    task.loans.append(buffer)
        if station.slots:
            station.slots.free -= 1
        worker.calls.append(call)
        sends.setdefault(worker, []).append(call)

    def _guess(self, nbytes: int) -> int | None:
        pool = self.flow.pool
        # A wrong guess must not use up memory that a task really needs. If it was right, the task will ask.
        if nbytes > pool.cap * LARGEST_GUESS:
            return None
        if pool.has_free(nbytes):
            return pool.take(nbytes)
        if pool.resident + nbytes <= pool.cap // 2:
            with contextlib.suppress(FlowdetError):
                return pool.take(nbytes)
        return None


def _free_hands(station: Station) -> int:
    """How many more calls its workers could begin at once."""
    return sum(max(0, _room(worker, 1)) for worker in station.workers if worker.ready)


def _has_full_batch(station: Station, queues: list[OrderedQueue]) -> bool:
    size = station.node.batch
    if station.queued < size or not queues:
        return station.queued >= size
    runs = (itertools.takewhile(lambda task: task.state == READY, queue.values()) for queue in queues)
    return sum(1 for _ in itertools.islice(itertools.chain.from_iterable(runs), size)) == size
