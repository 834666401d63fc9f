"""The real scheduler, driven by a virtual clock and a table of timings.

Windows, credit, batches, slots, drops and automatic replicas are therefore the engine's own. Only the workers
and the supervisor's loop are modelled, as activities that compete for the cores.
"""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.scheduler import REVIEW_S, Scheduler
from flowdet.engine.scheduling.state import Station, Task, Worker
from flowdet.engine.statistics import MemoryUse
from flowdet.engine.supervisor import TICK_S
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import STOPPED, MemberResult, Payload, TaskResult
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node.caller import SKIP, action_for
from flowdet.node.listing import Entry
from flowdet.platform import machine
from flowdet.profiling.report.summary import Summary, per, summarise
from flowdet.profiling.report.units import MB
from flowdet.profiling.simulation.costs import LEAST_S, NodeCosts
from flowdet.profiling.simulation.timings import Timings, signal_weight
from flowdet.profiling.simulation.virtual_clock import Activity, Lock, VirtualClock, Work

MEMORY = 1 << 40
# Most of a lone signal's cost is waking up. Another read along with it is taken to cost this at most.
QUEUED_SIGNAL_S = 0.00005
SOCKET_SHARE = 0.5  # of a worker's overhead, which ZeroMQ's own thread does while the nodes go on
SETTLE_S = 0.5  # automatic replicas are taken as settled after this long without a new one
LEAST_FRAMES = 160
RAREST_SHARE = 0.1
WIDE_WINDOW = 300  # Fewer of these are measured, to bound the time.
MOST_EVENTS = 250_000  # in the warm-up, and again in the measurement, to bound their time


def simulate(plan: Plan, timings: Timings, cores: int | None = None, frames: int | None = None) -> Summary:
    """The steady state; or with `frames`, a whole run of that many from each source."""
    devices = {
        name: replace(device, slots=device.slots or timings.devices[name].slots)
        if name in timings.devices
        else device
        for name, device in plan.devices.items()
    }
    # Only a video's entries matter, as its key frames decide how far its readers can work apart.
    entries = {name: itertools.cycle(one) for name, one in plan.listings.items() if plan.nodes[name].seekable}
    plan = replace(plan, devices=devices, listings={}, limit=frames, tallies={})
    simulation = _Simulation(plan, timings, cores or timings.cores or machine.cores(), entries)
    return simulation.steady() if frames is None else simulation.whole()


@dataclass(slots=True)
class _Work:
    """One task on its way through a worker's nodes."""

    task: Task
    outputs: dict[Port, Payload] = field(default_factory=dict)
    members: list[MemberResult] = field(default_factory=list)


@dataclass(slots=True)
class _Process:
    """A worker's state."""

    # Sent and not begun, each with how long its result may be kept back for the next of its message.
    calls: deque[tuple[list[Task], float]] = field(default_factory=deque)
    in_hand: int = 0
    interpreter: Lock = field(default_factory=Lock)  # its calls wait together, but compute in turn


class _Simulation:
    def __init__(
        self, plan: Plan, timings: Timings, cores: int, entries: Mapping[str, Iterator[Entry]]
    ) -> None:
        self.scheduler = scheduler = Scheduler(plan, Pool(plan.memory or MEMORY), cores)
        self.clock = VirtualClock(cores - timings.upkeep_cores)
        self.upkeep_cores, self.upkeep_since = timings.upkeep_cores, self.clock.now
        self.signal_s = timings.signal_ms / 1000
        if timings.memory_mb is not None:
            scheduler.meter.available_memory = round(timings.memory_mb * MB)
        self.costs = {
            station: [NodeCosts(node, scheduler.plan, timings, cores) for node in station.members]
            for station in dict.fromkeys(scheduler.stations.values())
        }
        # Frames that a filter drops are soon done, so the window is slower to fill with the others.
        shares = (share for own in self.costs.values() for one in own for _, share, _ in one.outputs.values())
        self.rarest_share = max(RAREST_SHARE, min(filter(None, shares), default=1))
        self.at_work: dict[Worker, _Process] = {}
        self.answers: list[tuple[Worker, list[TaskResult]]] = []
        self.supervising = False
        self.alarm_at = math.inf
        self.grown_at = (self.clock.now, 0)
        self.widest_window = 0
        self.is_steady = False
        self.staggered: set[Worker] = set()
        self.done_at: list[float] = []
        self.first_frame_at = self.clock.now
        self.pulled: dict[Station, int] = {}  # the camera's number for each paced source's last frame
        for name, source in scheduler.sources.items():
            if source.station.node.kind == "listing":
                endless = entries.get(name) or itertools.repeat(Entry("", None, None))
                scheduler.extend(name, itertools.islice(enumerate(endless), plan.limit))
        self.step()
        self.step()

    def whole(self) -> Summary:
        while not self.scheduler.finished and self.clock.advance():
            pass
        return summarise(self.scheduler.statistics())

    def steady(self) -> Summary:
        scheduler, clock, meter = self.scheduler, self.clock, self.scheduler.meter
        self.is_steady = True
        scheduler.pacing.expect_long_run()
        for _ in range(MOST_EVENTS):
            when, frames = self.grown_at
            filled = meter.frames - frames >= 2 * self.window() / self.rarest_share
            settled = clock.now - when > (SETTLE_S if self.may_grow() else 2 * REVIEW_S)
            if (filled and settled) or not clock.advance():
                break
        warm_up, self.done_at = scheduler.statistics(clock.now), []
        windows = 6 if self.window() < WIDE_WINDOW else 2
        wanted = max(LEAST_FRAMES, windows * self.window() / self.rarest_share)
        for _ in range(MOST_EVENTS):
            if len(self.done_at) >= wanted or not clock.advance():
                break
        summary = summarise(scheduler.statistics(clock.now).since(warm_up))
        # Replicas finish in bursts. Averaging many spans of half the frames takes the bursts out of the rate.
        half = len(self.done_at) // 2
        spans = [later - earlier for earlier, later in zip(self.done_at, self.done_at[half:], strict=False)]
        return summary | {"fps": per(half, statistics.fmean(spans))} if half > 10 else summary

    def window(self) -> int:
        return sum(max(source.window, source.read_ahead) for source in self.scheduler.sources.values())

    def may_grow(self) -> bool:
        return any(station.replicas < station.most_replicas for station in self.costs)

    # The supervisor

    def wake(self) -> None:
        if not self.supervising:
            self.supervising = True
            self.clock.start(self.supervise())

    def supervise(self) -> Activity:
        scheduler, meter = self.scheduler, self.scheduler.meter
        while True:
            answers, self.answers = self.answers, []
            tasks = sum(len(results) * signal_weight(len(one.station.members)) for one, results in answers)
            cost = self.signal_s + min(self.signal_s, QUEUED_SIGNAL_S) * (tasks - 1) if tasks else 0.0
            yield Work(cost)
            upkeep = self.upkeep_cores * (self.clock.now - self.upkeep_since)
            self.upkeep_since = self.clock.now
            meter.own_cpu += cost + upkeep
            meter.upkeep_cpu += upkeep
            before = meter.frames
            for worker, results in answers:
                scheduler.results(worker, results, self.clock.now)
            self.done_at += [self.clock.now] * (meter.frames - before)
            self.step()
            if not self.answers:
                self.supervising = False
                return

    def step(self) -> None:
        scheduler, now = self.scheduler, self.clock.now
        starts, sends = scheduler.step(now)
        for worker in starts:
            scheduler.worker_ready(worker, None)
            self.take_memory(worker)
            self.grown_at = (now, scheduler.meter.frames)
        if (window := self.window()) > self.widest_window:  # It takes a while to fill.
            self.widest_window, self.grown_at = window, (now, scheduler.meter.frames)
        for worker, calls in sends.items():
            process = self.at_work.get(worker) or self.at_work.setdefault(worker, _Process())
            defer_s = worker.station.defer_s if worker.station.node.concurrency == 1 else 0.0
            process.calls.extend((call, 0.0 if call is calls[-1] else defer_s) for call in calls)
            for _ in range(min(len(calls), worker.station.node.concurrency - process.in_hand)):
                process.in_hand += 1
                self.clock.start(self.work(worker))
        due = scheduler.wake_at
        if self.at_work and self.may_grow():  # the real loop's tick, thinned out while nothing changes
            due = min(due, now + max(TICK_S, (now - self.grown_at[0]) / 4))
        if due < self.alarm_at:
            self.alarm_at = due
            self.clock.start(self.alarm(due), due - now + LEAST_S)

    def alarm(self, due: float) -> Activity:
        if due == self.alarm_at:
            self.alarm_at = math.inf
            self.wake()
        yield from ()

    # A worker

    def take_memory(self, worker: Worker) -> None:
        timings = [costs.timing for costs in self.costs[worker.station]]
        nbytes = round(MB * sum(timing.memory_mb for timing in timings))
        use = MemoryUse(nbytes, nbytes, leaking=any(timing.leaking for timing in timings))
        self.scheduler.meter.nodes[worker.station.node.name].memory[worker.replica] = use

    def work(self, worker: Worker) -> Activity:
        """Answers calls one after another. A worker with `concurrency` has that many of these activities."""
        station, process, members = worker.station, self.at_work[worker], self.costs[worker.station]
        if self.is_steady and worker not in self.staggered:
            # Replicas that compute and wait would stay in step here, where a real core takes them in turn.
            self.staggered.add(worker)
            if (wait_s := sum(costs.wait_s for costs in members)) > LEAST_S:
                yield (wait_s + sum(costs.cpu_s for costs in members)) * worker.replica / station.replicas
        deferred: list[TaskResult] = []
        answered_at = self.clock.now
        while process.calls:
            call, defer_s = process.calls.popleft()
            batch = [_Work(task) for task in call]
            overhead = max(costs.overhead_s for costs in members)
            if deferred:  # It came in the message of the call before, and goes back in the same.
                overhead = min(overhead, QUEUED_SIGNAL_S / 2)
            overhead *= len(batch)
            self.clock.start(iter([Work(SOCKET_SHARE * overhead, 1.0, members[0].cpus)]))
            yield Work((1 - SOCKET_SHARE) * overhead, 1.0, members[0].cpus)
            self.scheduler.meter.add_usage(worker.station.node.name, worker.replica, overhead, 0.0)
            start = self.clock.now
            for position, node in enumerate(station.members):
                due = [one for one in batch if not station.shared or self.is_due(station, node, one)]
                for at in range(0, len(due), node.batch):
                    yield from self.run(worker, position, due[at : at + node.batch])
            each = (self.clock.now - start) / len(batch)
            results = [
                TaskResult(
                    one.task.id,
                    messages.OK,
                    {station.port_key(*port): sent for port, sent in one.outputs.items()},
                    start + n * each,
                    start + (n + 1) * each,
                    sum(member[-1] for member in one.members),
                    members=one.members if station.shared else None,
                )
                for n, one in enumerate(batch)
            ]
            results[-1] = results[-1]._replace(sizes=[size for costs in members for size in costs.sizes])
            if station.node.kind == "stream":
                results[-1] = results[-1]._replace(identity=[members[0].made - 1, "", None])
            deferred += results
            if self.clock.now - answered_at >= defer_s:
                self.answers.append((worker, deferred))
                deferred, answered_at = [], self.clock.now
                self.wake()
        process.in_hand -= 1
        if not process.in_hand:
            del self.at_work[worker]

    def is_due(self, station: Station, node: NodePlan, work: _Work) -> bool:
        frame, sent = work.task.frame, work.task.inputs
        if frame.source.name not in self.scheduler.plan.sources_of[node.name]:
            return False
        arrived = {
            port
            for port, outputs in node.inputs.items()
            if sent.get(station.port_key(node.name, port), STOPPED).body is not None
            or not work.outputs.keys().isdisjoint(outputs)
        }
        return node.is_source or action_for(node.name, node.required, arrived, frame.ending_node) is not SKIP

    def run(self, worker: Worker, position: int, batch: list[_Work]) -> Activity:
        """One call of one node."""
        station, clock = worker.station, self.clock
        costs, start = self.costs[station][position], clock.now
        node = costs.node
        if costs.timing.fps and node.is_source:
            yield self.until_next_frame(station, costs.timing.fps)
        amount = next(costs.factors) * (costs.once + (1 - costs.once) * len(batch))
        process = self.at_work[worker]
        yield process.interpreter
        cpu, began = costs.cpu_s * amount, clock.now
        width = max(costs.width, min(costs.timing.replica_cores, process.in_hand))
        yield Work(cpu, width, costs.cpus)
        clock.release(process.interpreter)
        self.scheduler.meter.add_usage(
            worker.station.node.name, worker.replica, cpu, clock.now - began - cpu / width
        )
        copies = (
            s
            for port, s in costs.copies_s.items()
            for one in batch
            if station.port_key(node.name, port) in one.task.inputs
        )
        yield costs.wait_s * amount + sum(copies)
        each = (clock.now - start) / len(batch)
        for n, one in enumerate(batch):
            frame = one.task.frame
            # A stream's frame gets its index only when the scheduler hears of it.
            index = costs.made if station.node.kind == "stream" else frame.index
            one.outputs |= costs.give(index, closing=frame.ending_node == node.name)
            one.members.append(
                (position, messages.OK, None, start + n * each, start + (n + 1) * each, cpu / len(batch))
            )

    def until_next_frame(self, station: Station, fps: float) -> float:
        """A camera does not keep the frames that nobody came for; a paced file does."""
        elapsed = self.clock.now - self.first_frame_at
        number = self.pulled.get(station, -1) + 1
        self.pulled[station] = number = max(number, int(elapsed * fps)) if station.node.live else number
        return number / fps - elapsed
