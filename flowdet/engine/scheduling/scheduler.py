"""The scheduler: events in, commands out. It has no sockets, clock or processes.

Every executor and the simulator drive this one state machine, which keeps these invariants:

- Each frame read ends as done, dropped or failed, once.
- A node that is not stateless gets each source's frames in order.
- A source has at most its window of frames in flight. Room is taken for the whole route at admission, so a
  join cannot deadlock.
- Work goes only to a ready worker with credit, and on a device only with a free slot.
- A buffer is lent or held by a task, or kept by a worker. Those of a dead worker come back only when its exit
  is confirmed, and its tasks are tried again from the inputs that they still hold.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from flowdet.engine.layout import with_replicas_settled
from flowdet.engine.memory.arena import Buffer
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.admission import Admission
from flowdet.engine.scheduling.collect import collect_statistics
from flowdet.engine.scheduling.dispatch import Dispatcher, Sends
from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.meter import Meter
from flowdet.engine.scheduling.pacing import Growth, Pacing
from flowdet.engine.scheduling.progress import Cut, Ledger
from flowdet.engine.scheduling.recovery import count_try, explain_shortage, why_fatal
from flowdet.engine.scheduling.routes import make_feeds, make_stages
from flowdet.engine.scheduling.state import READY, SMOOTHING, Feed, Flight, Stage, Task, Worker
from flowdet.engine.statistics import RunStatistics, Span
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.errors import FlowdetError, hide_passwords
from flowdet.graph.plan import Plan

REVIEW_S = 0.02  # how often the pacing and the automatic replicas are looked at
OUTLIER = 10


class Commands(NamedTuple):
    starts: list[Worker]
    sends: Sends


class Scheduler:
    def __init__(
        self, plan: Plan, pool: Pool, cores: int, start: Cut | None = None, trace: bool = False
    ) -> None:
        start = start or Cut()
        self.plan = plan = with_replicas_settled(plan, cores)
        self.pool = pool
        self.cores = cores
        self.stages = make_stages(plan, cores)
        self.feeds = make_feeds(plan, self.stages, start)
        self.ledger = Ledger(plan, {name: feed.lane for name, feed in self.feeds.items()}, start)
        self.meter = Meter(list(plan.nodes), trace)
        self.flow = Flow(pool, self.ledger, self.meter)
        self.admission = Admission(plan, self.feeds, self.flow, start, self._end_task)
        self.dispatcher = Dispatcher(self.flow)
        self.pacing = Pacing(plan, list(self.feeds.values()), cores, pool.cap)
        self.growth = Growth(dict.fromkeys(self.stages.values()), cores)
        self.workers: dict[int, Worker] = {}
        self.error: str | None = None  # why the run is stopping
        self.aborted = False
        self.stops_at_errors = True  # a cluster's machine leaves that to the driver, which knows the order
        self.serving = False  # frames are requests: any number in a row may each kill their worker
        self.started = False  # nothing is admitted until the first workers are all set up
        self.on_note: Callable[[str], None] = lambda text: None
        self._ids = itertools.count(1)
        self._starts: list[Worker] = []
        self._review_at = 0.0
        for stage in dict.fromkeys(self.stages.values()):
            for replica in range(stage.replicas):
                self._add_worker(stage, replica)

    # Commands

    def step(self, now: float) -> Commands:
        """What to do now. Call it after any events, and again by `wake_at`."""
        sends: Sends = {}
        if self.started:
            if now >= self._review_at and (now >= self._review_at + REVIEW_S or not self._has_work_to_send()):
                self._review(now)
            for worker, pull in self.admission.admit(now):
                self.dispatcher.send(worker, [pull], now, sends)
            if self.admission.closing.due:
                self.admission.close_sources(now)
            self.dispatcher.dispatch(now, self.admission.exhausted, sends)
        starts, self._starts = self._starts, []
        return Commands(starts, sends)

    @property
    def wake_at(self) -> float:
        """When a batch's time limit runs out."""
        return self.dispatcher.wake_at

    @property
    def finished(self) -> bool:
        if not self.admission.idle() or (self.admission.closing.due and self.started):
            return False
        # A stateful node's replacement must be up, so that its close() sees the final state.
        waited_for = (w for w in self.workers.values() if not (self.started and w.stage.node.stateless))
        return self.admission.stopped or all(worker.ready or worker.stage.node.live for worker in waited_for)

    def _has_work_to_send(self) -> bool:
        """A review takes as long as the rest of a hop, so a frame goes first."""
        return any(stage.queued for stage in self.flow.runnable)

    def _review(self, now: float) -> None:
        self._review_at = now + REVIEW_S * max(1, len(self.feeds) // 8)  # its cost grows with the sources
        if not self.admission.exhausted():
            for stage, replicas in self.growth.wanted(now):
                for replica in range(stage.replicas, replicas):
                    self._add_worker(stage, replica)
                stage.replicas = replicas
        self.pacing.update()

    def _add_worker(self, stage: Stage, replica: int) -> None:
        worker = Worker(next(self._ids), stage, replica)
        self.workers[worker.id] = worker
        stage.workers.append(worker)
        self._starts.append(worker)

    # What observers read

    def statistics(self, now: float | None = None) -> RunStatistics:
        """From the first frame read until `now`, or else until the last frame done."""
        return collect_statistics(self, now)

    @property
    def spans(self) -> list[Span]:
        """The trace so far. It is too long to copy with the statistics, and is the caller's to shorten."""
        return [] if self.meter.spans is None else self.meter.spans

    # Events from workers

    def worker_ready(self, worker: Worker, snapshots: Mapping[str, bytes] | None) -> None:
        stage = worker.stage
        self.ledger.first_snapshots(snapshots or {})
        worker.ready = stage.was_ready = True
        # One camera that is slow to open does not hold up the others.
        if not self.started and all(other.ready or other.stage.node.live for other in self.workers.values()):
            self.started = True
        self.flow.runnable[stage] = None

    def borrow(self, worker: Worker, task_id: int, nbytes: int) -> Buffer:
        buffer = self.pool.take(nbytes)
        if buffer is None:
            raise FlowdetError(
                explain_shortage(nbytes, self.pool, self.workers.values(), self.flow.flights())
            )
        next(call for call in worker.calls if call[0].id == task_id)[-1].loans.append(buffer)
        return buffer

    def results(self, worker: Worker, results: Iterable[TaskResult], now: float) -> None:
        """The results of a worker's oldest calls, in order."""
        stage, pool = worker.stage, self.pool
        pending = iter(results)
        for first in pending:
            call = worker.calls.popleft()
            outcomes = [first] if len(call) == 1 else [first, *itertools.islice(pending, len(call) - 1)]
            last = outcomes[-1]
            assert last.task == call[-1].id
            if last.kept:
                pool.hold(last.kept)
                worker.kept.update(last.kept)
            if last.snapshots:
                self.ledger.snapshots(call, last.snapshots)
            if len(call) == 1:
                held = call[0].loans
                self._result(worker, call[0], first, now)
            else:  # one task's output may lie in a buffer that another was given or lent
                held = [buffer for task in call for given in task.inputs.values() for buffer in given.buffers]
                pool.hold(held)
                for task, result in zip(call, outcomes, strict=True):
                    held += task.loans
                    self._result(worker, task, result, now)
            if held:
                pool.release(held)
            if last.released:
                pool.release(last.released)
                worker.kept.difference_update(last.released)
            if last.status == messages.OK:
                stage.sizes = last.sizes or (stage.sizes if not last.value else ())
            if stage.slots:
                stage.slots.free += 1
        self.flow.runnable[stage] = None

    def _result(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        stage, status, flight = worker.stage, result.status, task.flight
        kind = stage.node.kind
        if status <= messages.FAILED:
            stage.deaths = 0
            _learn_times(stage, result)
        if kind == "stream":
            self._stream_result(worker, task, result, now)
            return
        if kind == "listing":
            flight.read_at = result.start
        if status == messages.CANCELLED:
            self.flow.cancel(task, now)
            return
        self.meter.task(task, worker, result)
        if status == messages.OK and not result.members:
            self.flow.finish(task, result.value, now)
        else:
            self._end_task(task, result, now)

    def _end_task(self, task: Task, result: TaskResult, now: float) -> None:
        members = task.step.stage.members
        for position, status, reason, _, _, _ in result.members or ():
            if status != messages.OK:
                self._node_failed(task, members[position].name, status, str(reason), now)
        if result.status != messages.OK:
            self._node_failed(task, members[0].name, result.status, result.value, now)
        self.flow.finish(task, result.value if result.status == messages.OK else None, now)

    def _node_failed(self, task: Task, node: str, status: int, reason: str, now: float) -> None:
        if status == messages.ERROR and self.stops_at_errors:
            self.error = self.error or f"{_at(node, task.flight)}: {reason}"
            self._halt(task.flight.order, now)
        self.flow.record_failure(task, node, reason)

    def _stream_result(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        self.admission.answered(worker, task, result, now)
        feed, status = task.flight.feed, result.status
        if status == messages.OK and not feed.down:
            return
        if status == messages.DOWN and (feed.stage.node.on_error == "skip" or not feed.frames_read):
            self._source_down(feed, result.value)
        elif status in (messages.ERROR, messages.DOWN):
            self.error = self.error or f"{_at(feed.name, task.flight)}: {result.value}"
            self.admission.closing.due.clear()
            self.drain()
        elif feed.down and status <= messages.FAILED:
            feed.down, feed.failed_starts = None, 0
            self.on_note(f'the source "{feed.name}" is back{self._which_outage(feed)}.')

    def _source_down(self, feed: Feed, reason: str) -> None:
        """The other sources go on. The run stops only when all are down."""
        if not feed.down:
            self.meter.nodes[feed.name].tallies["outages"] += 1
        feed.down = hide_passwords(reason.split("\nTraceback")[0])
        feed.failed_starts += 1
        if all(other.down for other in self.feeds.values()) and self.admission.exhausted():
            self.error = self.error or f'the source "{feed.name}" is down: {reason}'
            self.drain()
        else:
            self.on_note(f'the source "{feed.name}" is down{self._which_outage(feed)}: {feed.down}')

    def _which_outage(self, feed: Feed) -> str:
        """The same note is told only once, so later outages are numbered."""
        outages = self.meter.nodes[feed.name].tallies["outages"]
        return f" (outage {outages})" if outages > 1 else ""

    def worker_died(self, worker: Worker, in_hand: int, cause: str, now: float, member: int = 0) -> None:
        """Its exit is confirmed. `in_hand` is the task that it had begun and not ended, or 0. In a shared
        process, `member` is the node that was at work."""
        stage, node = worker.stage, worker.stage.members[member]
        del self.workers[worker.id]
        stage.workers.remove(worker)
        lost = [task for call in worker.calls for task in call]
        # In a batch nobody knows which frame was at fault, until each has been tried alone.
        blamed = next((call[0] for call in worker.calls if call[0].id == in_hand and len(call) == 1), None)
        self.pool.release(worker.kept)
        for task in lost:
            self.pool.release(task.loans)
            task.loans, task.alone = [], True
        if stage.slots:
            stage.slots.free += len(worker.calls)
        self.flow.runnable[stage] = None
        # It had set up and had nothing to do, as when its source has ended, so no frame could show progress.
        was_idle = worker.ready and not lost and not stage.queued and not self.admission.idle()
        if stage.node.kind == "stream":
            feed = self.feeds[stage.node.name]
            was_idle &= feed.ended
            if blamed and member and blamed is lost[0]:  # only the oldest request's frame is known
                feed.crashed = blamed
                count_try(blamed, node, cause)
            feed.pulls, lost, blamed = 0, [], None
        self.flow.requeue(lost)
        stage.deaths = 0 if was_idle or (blamed and self.serving) else stage.deaths + 1

        fatal = None if self.aborted else why_fatal(stage, node, cause, blamed)
        if blamed and not self.aborted:
            if fatal:
                self._halt(blamed.flight.order, now)
            reason = count_try(blamed, node, cause, last=bool(fatal))
            if reason and (fatal or not stage.fused) and blamed.state == READY:
                self.flow.record_failure(blamed, node.name, reason)
                self.flow.finish(blamed, None, now)
        if fatal and node.live and len(self.feeds) > 1:
            self.feeds[node.name].ended = True
            self._source_down(self.feeds[node.name], fatal)
        elif fatal or self.aborted:
            self.abort(fatal, now)
        else:
            for one in stage.members:
                self.meter.nodes[one.name].restarts += 1
            self._add_worker(stage, worker.replica)

    # Events from outside

    def drain(self) -> None:
        """Reads no more, and lets the frames in flight finish."""
        self.admission.stop()

    def abort(self, error: str | None, now: float) -> None:
        """Begins no more work. Frames in flight are dropped, unless their last task is already running."""
        self.error = self.error or error
        self.aborted = True
        self._halt(-1, now)

    def abandon(self, now: float) -> None:
        """Closes the account when the workers are gone."""
        self.abort(None, now)
        for worker in list(self.workers.values()):
            self.worker_died(worker, 0, "was stopped", now)

    def _halt(self, after: int, now: float) -> None:
        """Cancels what has not begun of the frames after one. A resume starts again from that one."""
        self.admission.stop(for_good=True)
        self.ledger.halted_at = min(self.ledger.halted_at, after)
        for flight in self.flow.flights():
            if flight.order > after:
                for task in flight.tasks:
                    if task.state <= READY:
                        self.flow.cancel(task, now)


def _learn_times(stage: Stage, result: TaskResult) -> None:
    seconds, cpu = (result.end - result.start) * stage.items, result.cpu * stage.items
    if not stage.mean_s:
        stage.mean_s, stage.cpu_s = max(seconds, 1e-6), cpu
        return
    # A quick task that lost its core for a whole time slice says little about the node.
    most = OUTLIER * stage.mean_s + 1e-5
    stage.mean_s += SMOOTHING * ((seconds if seconds < most else most) - stage.mean_s)
    stage.cpu_s += SMOOTHING * (cpu - stage.cpu_s)


def _at(node: str, flight: Flight) -> str:
    index = "" if flight.name == str(flight.index) else f" (index {flight.index})"
    return f'node "{node}" failed on frame "{flight.name}"{index}'
