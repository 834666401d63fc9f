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
from dataclasses import replace
from typing import NamedTuple

from flowdet.engine.layout import with_replicas_settled
from flowdet.engine.memory.arena import Buffer
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.admission import Admission
from flowdet.engine.scheduling.collect import collect_statistics
from flowdet.engine.scheduling.dispatch import Dispatcher, Sends
from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.growth import Growth
from flowdet.engine.scheduling.meter import Meter
from flowdet.engine.scheduling.pacing import Pacing
from flowdet.engine.scheduling.progress import Checkpoint, Progress
from flowdet.engine.scheduling.recovery import count_try, explain_shortage, why_fatal
from flowdet.engine.scheduling.routes import make_sources, make_stations
from flowdet.engine.scheduling.state import READY, SMOOTHING, FrameState, SourceState, Station, Task, Worker
from flowdet.engine.statistics import Mishap, RunStatistics, Span
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.errors import FlowdetError
from flowdet.graph.plan import Device, Plan
from flowdet.node.listing import Entry
from flowdet.redaction import hide_secrets

REVIEW_S = 0.02  # how often the pacing and the automatic replicas are looked at
LIVE_REVIEW_S = 0.1  # the same with cameras alone, or there would be a review for each of their frames
OUTLIER = 10


class Commands(NamedTuple):
    starts: list[Worker]
    sends: Sends


class RemoteTask(NamedTuple):
    """Which replica had a task on another machine, and when, by this machine's clock."""

    replica: int
    ready_at: float
    sent_at: float
    frame_admitted: float


class Scheduler:
    def __init__(
        self, plan: Plan, pool: Pool, cores: int, start: Checkpoint | None = None, trace: bool = False
    ) -> None:
        start = start or Checkpoint()
        self.plan = plan = with_replicas_settled(plan, cores)
        self.pool = pool
        self.cores = cores
        self.stations = make_stations(plan, cores)
        self.sources = make_sources(plan, self.stations, start)
        self.progress = Progress(
            plan, {name: source.order_group for name, source in self.sources.items()}, start
        )
        self.meter = Meter(list(plan.nodes), trace)
        self.flow = Flow(pool, self.progress, self.meter)
        self.admission = Admission(plan, self.sources, self.flow, start, self._end_task)
        self.dispatcher = Dispatcher(self.flow)
        self.pacing = Pacing(plan, list(self.sources.values()), cores, pool.cap)
        self.growth = Growth(self.sources.values(), cores, self.pacing.all_can_wait)
        self.workers: dict[int, Worker] = {}
        self.error: str | None = None  # why the run is stopping
        self.aborted = False
        self._stops_at_errors = True
        self._serving = False
        self.started = False  # nothing is admitted until the first workers are all set up
        self._on_note: Callable[[str], None] = lambda text: None
        self._ids = itertools.count(1)
        self._starts: list[Worker] = []
        self._review_at = 0.0
        for station in dict.fromkeys(self.stations.values()):
            for replica in range(station.replicas):
                self._add_worker(station, replica)

    def report_to(
        self, on_note: Callable[[str], None], on_failure: Callable[[str, FrameState, str], None]
    ) -> None:
        """`on_failure` is called with the node, the frame that it failed, and the reason."""
        self._on_note, self.flow.on_failure = on_note, on_failure

    def serve_requests(self) -> None:
        """Frames are requests, so deaths that each have a frame to blame never stop the run."""
        self._serving = True

    def record_error(self, error: str) -> None:
        """The run's first error stands. This alone stops nothing."""
        self.error = self.error or error

    # Commands

    def step(self, now: float) -> Commands:
        """What to do now. Call it after any events, and again by `wake_at`."""
        sends: Sends = {}
        if self.started:
            if now >= self._review_at and (now >= self._review_at + REVIEW_S or not self._has_work_to_send()):
                self._review(now)
            for worker, request in self.admission.admit(now):
                self.dispatcher.send(worker, [request], now, sends)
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
        waited_for = (w for w in self.workers.values() if not (self.started and w.station.node.stateless))
        return self.admission.stopped or all(
            worker.ready or worker.station.node.live for worker in waited_for
        )

    def _has_work_to_send(self) -> bool:
        """A review takes as long as passing a frame on, so it waits while a frame is ready to be sent."""
        return any(station.queued for station in self.flow.runnable)

    def _review(self, now: float) -> None:
        # Its cost grows with the sources.
        every_s = LIVE_REVIEW_S if self.pacing.all_are_live else REVIEW_S
        self._review_at = now + every_s * max(1, len(self.sources) // 8)
        if not self.admission.exhausted():
            for station, replicas in self.growth.wanted(now):
                for replica in range(station.replicas, replicas):
                    self._add_worker(station, replica)
                station.replicas = replicas
        self.pacing.update()

    def _add_worker(self, station: Station, replica: int) -> None:
        worker = Worker(next(self._ids), station, replica)
        self.workers[worker.id] = worker
        station.workers.append(worker)
        self._starts.append(worker)

    # For a cluster, whose machines each run a part of the graph, and whose driver replays their results

    def act_as_machine(self, meter: Meter) -> None:
        """Reports each task to that meter, and leaves stopping to the driver, which knows the order."""
        self.meter = self.flow.meter = meter
        self._stops_at_errors = False

    def extend(self, source: str, entries: Iterable[tuple[int, Entry]]) -> None:
        """Gives a listing more to read, as (index, entry) pairs."""
        self.admission.extend(source, entries)

    def stand_in_for(self, node: str) -> Worker:
        """The worker whose calls the driver answers for a node that runs elsewhere, on devices there."""
        station = self.stations[node]
        station.slots = None
        return station.workers[0]

    def replay(self, worker: Worker, result: TaskResult, elsewhere: RemoteTask | None, now: float) -> None:
        """Answers a stand-in's oldest call. The task is measured as it went on its machine."""
        own_number, task = worker.replica, worker.calls[0][0]
        if elsewhere:
            worker.replica, task.ready_at, task.sent_at, task.frame.admitted = elsewhere
        self.results(worker, [result], now)
        worker.replica = own_number

    def set_remote_replicas(self, node: str, replicas: int) -> None:
        self.stations[node].replicas = replicas

    def set_capacity(self, cores: int, devices: Mapping[str, Device]) -> None:
        """The cores and devices of all the machines together, against which loads are judged."""
        self.cores = self.pacing.cores = cores
        self.plan = replace(self.plan, devices=devices)

    # What observers read

    def statistics(self, now: float | None = None) -> RunStatistics:
        """From the first frame read until `now`, or else until the last frame done."""
        return collect_statistics(self, now)

    @property
    def spans(self) -> list[Span]:
        """The trace so far. It is too long to copy with the statistics, and the caller may shorten it."""
        return [] if self.meter.spans is None else self.meter.spans

    def take_mishaps(self) -> tuple[list[Mishap], set[tuple[str, int]]]:
        """A trace's failures and crashes since the last call, and the frames in flight, which may fail."""
        mishaps, self.meter.mishaps = self.meter.mishaps, []
        return mishaps, {(frame.source.name, frame.index) for frame in self.flow.frames_in_flight()}

    # Events from workers

    def worker_ready(self, worker: Worker, snapshots: Mapping[str, bytes] | None) -> None:
        station = worker.station
        self.progress.first_snapshots(snapshots or {})
        worker.ready = station.was_ready = True
        # One camera that is slow to open does not hold up the others.
        if not self.started and all(
            other.ready or other.station.node.live for other in self.workers.values()
        ):
            self.started = True
        self.flow.runnable[station] = None

    def borrow(self, worker: Worker, task_id: int, nbytes: int) -> Buffer:
        buffer = self.pool.take(nbytes)
        if buffer is None:
            raise FlowdetError(
                explain_shortage(nbytes, self.pool, self.workers.values(), self.flow.frames_in_flight())
            )
        next(call for call in worker.calls if call[0].id == task_id)[-1].loans.append(buffer)
        return buffer

    def results(self, worker: Worker, results: Iterable[TaskResult], now: float) -> None:
        """The results of a worker's calls. They come oldest first, unless the node has `concurrency`."""
        station, pool = worker.station, self.pool
        pending = iter(results)
        for first in pending:
            if worker.calls[0][0].id == first.task:
                call = worker.calls.popleft()
            else:
                call = next(call for call in worker.calls if call[0].id == first.task)
                worker.calls.remove(call)
            outcomes = [first] if len(call) == 1 else [first, *itertools.islice(pending, len(call) - 1)]
            last = outcomes[-1]
            assert last.task == call[-1].id
            if last.kept:
                pool.retain(last.kept)
                worker.kept.update(last.kept)
            if last.snapshots:
                self.progress.snapshots(call, last.snapshots)
            if len(call) == 1:
                held = call[0].loans
                self._result(worker, call[0], first, now)
            else:  # one task's output may lie in a buffer that another was given or lent
                held = [buffer for task in call for given in task.inputs.values() for buffer in given.buffers]
                pool.retain(held)
                for task, result in zip(call, outcomes, strict=True):
                    held += task.loans
                    self._result(worker, task, result, now)
            if held:
                pool.release(held)
            if last.released:
                pool.release(last.released)
                for buffer in last.released:
                    worker.kept[buffer] -= 1
                    if not worker.kept[buffer]:
                        del worker.kept[buffer]
            if last.status == messages.OK:
                station.sizes = last.sizes or (station.sizes if not last.value else ())
            if station.slots:
                station.slots.free += 1
        self.flow.runnable[station] = None

    def _result(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        station, status, frame = worker.station, result.status, task.frame
        kind = station.node.kind
        if status <= messages.FAILED:
            station.deaths = 0
            _learn_times(station, result)
        if kind == "stream":
            self._stream_result(worker, task, result, now)
            return
        if kind == "listing":
            frame.read_at = result.start
        if status == messages.CANCELLED:
            self.flow.cancel(task, now)
            return
        self.meter.task(task, worker, result)
        if status == messages.OK and not result.members:
            self.flow.finish(task, result.value, now)
        else:
            self._end_task(task, result, now)

    def _end_task(self, task: Task, result: TaskResult, now: float) -> None:
        members = task.station.members
        for position, status, reason, _, _, _ in result.members or ():
            if status != messages.OK:
                self._node_failed(task, members[position].name, status, str(reason), now)
        if result.status != messages.OK:
            self._node_failed(task, members[0].name, result.status, result.value, now)
        self.flow.finish(task, result.value if result.status == messages.OK else None, now)

    def _node_failed(self, task: Task, node: str, status: int, reason: str, now: float) -> None:
        if status == messages.ERROR and self._stops_at_errors:
            self.error = self.error or f"{_at(node, task.frame)}: {reason}"
            self._halt(task.frame.order, now)
        self.flow.record_failure(task, node, reason)

    def _stream_result(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        self.admission.answered(worker, task, result, now)
        source, status = task.frame.source, result.status
        if status == messages.OK and not source.down:
            return
        if status == messages.DOWN and (source.station.node.on_error == "skip" or not source.frames_read):
            self._source_down(source, result.value)
        elif status in (messages.ERROR, messages.DOWN):
            self.error = self.error or f"{_at(source.name, task.frame)}: {result.value}"
            self.admission.closing.due.clear()
            self.drain()
        elif source.down and status <= messages.FAILED:
            source.down, source.failed_starts = None, 0
            self._on_note(f'the source "{source.name}" is back{self._which_outage(source)}.')

    def _source_down(self, source: SourceState, reason: str) -> None:
        """Marks a source as down. The others go on, and the run stops only when all are down."""
        if not source.down:
            self.meter.nodes[source.name].tallies["outages"] += 1
        source.down = hide_secrets(reason.split("\nTraceback")[0])
        source.failed_starts += 1
        if all(other.down for other in self.sources.values()) and self.admission.exhausted():
            self.error = self.error or f'the source "{source.name}" is down: {reason}'
            self.drain()
        else:
            self._on_note(f'the source "{source.name}" is down{self._which_outage(source)}: {source.down}')

    def _which_outage(self, source: SourceState) -> str:
        """The same note is told only once, so later outages are numbered."""
        outages = self.meter.nodes[source.name].tallies["outages"]
        return f" (outage {outages})" if outages > 1 else ""

    def worker_died(self, worker: Worker, in_hand: int, cause: str, now: float, member: int = 0) -> None:
        """Call it once the worker's exit is confirmed.

        `in_hand` is the task that the worker had begun and not ended, or 0. In a shared process, `member` is
        the node that was at work.
        """
        station, node = worker.station, worker.station.members[member]
        del self.workers[worker.id]
        station.workers.remove(worker)
        lost = [task for call in worker.calls for task in call]
        # With several frames in hand nobody knows which was at fault, until each has been tried alone.
        if station.node.concurrency > 1 and len(lost) > 1:
            in_hand = 0
        blamed = next((call[0] for call in worker.calls if call[0].id == in_hand and len(call) == 1), None)
        self.pool.release(worker.kept.elements())
        for task in lost:
            self.pool.release(task.loans)
            task.loans, task.alone = [], True
        if station.slots:
            station.slots.free += len(worker.calls)
        self.flow.runnable[station] = None
        # A worker with nothing to do cannot finish a frame, so its death does not count towards giving up.
        was_idle = worker.ready and not lost and not station.queued and not self.admission.idle()
        if station.node.kind == "stream":
            source = self.sources[station.node.name]
            was_idle &= source.ended
            if blamed and member and blamed is lost[0]:  # only the oldest request's frame is known
                source.crashed = blamed
                count_try(blamed, node, cause)
            source.requests, lost, blamed = 0, [], None
        self.flow.requeue(lost)
        station.deaths = 0 if was_idle or (blamed and self._serving) else station.deaths + 1

        if not self.aborted:
            self.meter.crash(node.name, worker.replica, cause, blamed, now)
        fatal = None if self.aborted else why_fatal(station, node, cause, blamed)
        if blamed and not self.aborted:
            if fatal:
                self._halt(blamed.frame.order, now)
            reason = count_try(blamed, node, cause, last=bool(fatal))
            if reason and (fatal or not station.shared) and blamed.state == READY:
                self.flow.record_failure(blamed, node.name, reason)
                self.flow.finish(blamed, None, now)
        if fatal and node.live and len(self.sources) > 1:
            self.sources[node.name].ended = True
            self._source_down(self.sources[node.name], fatal)
        elif fatal or self.aborted:
            self.abort(fatal, now)
        else:
            self.meter.add_restarts(node.name)  # once, however many nodes share the process
            for one in station.members:
                self.meter.end_troubles(one.name, worker.replica)
            self._add_worker(station, worker.replica)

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
        """Cancels the tasks that have not begun of each frame admitted later than `after`."""
        self.admission.stop(for_good=True)
        self.progress.halted_at = min(self.progress.halted_at, after)
        for frame in self.flow.frames_in_flight():
            if frame.order > after:
                for task in frame.tasks:
                    if task.state <= READY:
                        self.flow.cancel(task, now)


def _learn_times(station: Station, result: TaskResult) -> None:
    seconds, cpu = (result.end - result.start) * station.items, result.cpu * station.items
    if not station.mean_s:
        station.mean_s, station.cpu_s = max(seconds, 1e-6), cpu
        return
    # A quick task that lost its core for a whole time slice says little about the node.
    most = OUTLIER * station.mean_s + 1e-5
    station.mean_s += SMOOTHING * ((seconds if seconds < most else most) - station.mean_s)
    station.cpu_s += SMOOTHING * (cpu - station.cpu_s)


def _at(node: str, frame: FrameState) -> str:
    index = "" if frame.name == str(frame.index) else f" (index {frame.index})"
    return f'node "{node}" failed on frame "{frame.name}"{index}'
