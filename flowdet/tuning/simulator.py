"""The real scheduler, driven by a virtual clock and a table of timings.

Windows, credit, batches, slots, drops and automatic replicas are therefore the engine's own. Only the workers
and the supervisor's loop are modelled, as activities that compete for the cores.
"""

import itertools
import math
import random
import statistics
from collections import deque
from dataclasses import replace

from flowdet import machine
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.layout import device_of, threads_for
from flowdet.engine.scheduling.scheduler import REVIEW_S, Scheduler
from flowdet.engine.scheduling.state import Stage, Task, Worker
from flowdet.engine.supervisor import TICK_S
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.errors import FlowdetError
from flowdet.graph.listing import Entry
from flowdet.graph.plan import Plan
from flowdet.observe.report.summary import Summary, per, summarise
from flowdet.tuning.timings import PARALLEL, Timings
from flowdet.tuning.virtual_clock import Activity, VirtualClock, Work

MEMORY = 1 << 40
LEAST_S = 1e-5  # of a task, so that the clock moves even if nothing is said to take time
# Most of a lone signal's cost is waking up. Another read along with it is taken to cost this at most.
QUEUED_SIGNAL_S = 0.00005
SETTLE_S = 0.5  # automatic replicas are taken as settled after this long without a new one
LEAST_FRAMES = 160
MOST_EVENTS = 250_000  # in the warm-up, and again in the measurement, to bound their time


def simulate(plan: Plan, timings: Timings, cores: int | None = None, frames: int | None = None) -> Summary:
    """The steady state; or with `frames`, a whole run of that many from each source."""
    devices = {
        name: replace(device, slots=device.slots or timings.devices[name].slots)
        if name in timings.devices
        else device
        for name, device in plan.devices.items()
    }
    plan = replace(plan, devices=devices, listings={}, limit=frames, tallies={})
    simulation = _Simulation(plan, timings, cores or timings.cores or machine.cores())
    return simulation.steady() if frames is None else simulation.whole()


class _Costs:
    """One node's timing, as it works out with its threads, its device and its neighbours'."""

    def __init__(self, stage: Stage, plan: Plan, timings: Timings, cores: int) -> None:
        node = stage.node
        timing = timings.of(node)
        if timing is None:
            raise FlowdetError(f'the timings have nothing for node "{node.name}".')
        self.timing = timing
        self.cpus = device_of(plan, node).cpus
        self.cpu_s = timing.computing_ms / 1000
        self.wait_s = max(0.0, max(LEAST_S, timing.ms / 1000) - self.cpu_s)
        self.once = min(1.0, timing.call_ms / timing.ms) if timing.ms else 0.0
        parallel = PARALLEL * node.multithreaded if timing.parallel is None else timing.parallel
        own_threads = max(1.0, timing.computing_ms / timing.ms) if timing.ms else 1.0
        self.width = own_threads / (1 - parallel + parallel / threads_for(plan, node, cores))
        self.copies_s = {
            port: max(
                timings.copy_ms(sender.device, node.device, _bytes(timings, plan, one.node, one.name)) / 1000
                for one in ports
                for sender in [plan.nodes[one.node]]
            )
            for port, ports in node.inputs.items()
            if ports
        }
        self.outputs = {
            port: (
                _bytes(timings, plan, node.name, port),
                timing.outputs[port].share if port in timing.outputs else 1,
            )
            for port in plan.outputs_read[node.name]
        }
        self.sizes = [nbytes for nbytes, _ in self.outputs.values() if nbytes >= 4096]
        self.factors = itertools.cycle(_factors(timing.spread, node.name))
        self.made = 0

    def give(self) -> dict[str, messages.Payload]:
        """An output that only some frames have is spread evenly over them."""
        self.made += 1
        return {
            port: messages.Payload(b"", [], nbytes)
            for port, (nbytes, share) in self.outputs.items()
            if math.ceil(self.made * share) > math.ceil((self.made - 1) * share)
        }


def _bytes(timings: Timings, plan: Plan, node: str, port: str) -> int:
    timing = timings.of(plan.nodes[node])
    return timing.outputs[port].bytes if timing and port in timing.outputs else 0


def _factors(spread: float, seed: str, count: int = 31) -> list[float]:
    """Evenly spaced quantiles of a log-normal, whose mean is exactly 1: variety without sampling error."""
    sigma = math.sqrt(math.log1p(spread**2))
    factors = [math.exp(sigma * statistics.NormalDist().inv_cdf((n + 0.5) / count)) for n in range(count)]
    random.Random(seed).shuffle(factors)
    mean = statistics.fmean(factors)
    return [factor / mean for factor in factors]


class _Simulation:
    def __init__(self, plan: Plan, timings: Timings, cores: int) -> None:
        self.scheduler = scheduler = Scheduler(plan, Pool(plan.memory or MEMORY), cores)
        self.clock = VirtualClock(cores)
        self.signal_s = timings.signal_ms / 1000
        self.costs = {stage: _Costs(stage, plan, timings, cores) for stage in scheduler.stages.values()}
        self.calls: dict[Worker, deque[list[Task]]] = {}  # of the workers that are at work
        self.answers: list[tuple[Worker, list[TaskResult]]] = []
        self.supervising = False
        self.alarm_at = math.inf
        self.grown_at = (self.clock.now, 0)
        self.done_at: list[float] = []
        self.first_frame_at = self.clock.now
        self.pulled: dict[Stage, int] = {}  # the camera's number for each paced source's last frame
        for name, feed in scheduler.feeds.items():
            if feed.stage.node.kind == "listing":
                entries = zip(itertools.count(), itertools.repeat(Entry("", None, None)))
                scheduler.feeding.extend(name, itertools.islice(entries, plan.limit))
        self.step()
        self.step()

    def whole(self) -> Summary:
        while not self.scheduler.finished and self.clock.advance():
            pass
        return summarise(self.scheduler.statistics())

    def steady(self) -> Summary:
        scheduler, clock, meter = self.scheduler, self.clock, self.scheduler.meter
        for _ in range(MOST_EVENTS):
            when, frames = self.grown_at
            filled = meter.frames - frames >= 2 * self.window()
            settled = clock.now - when > (SETTLE_S if self.may_grow() else 2 * REVIEW_S)
            if (filled and settled) or not clock.advance():
                break
        warm_up, self.done_at = scheduler.statistics(clock.now), []
        wanted = max(LEAST_FRAMES, 6 * self.window())
        for _ in range(MOST_EVENTS):
            if len(self.done_at) >= wanted or not clock.advance():
                break
        summary = summarise(scheduler.statistics(clock.now).since(warm_up))
        # Replicas finish in bursts. Averaging many spans of half the frames takes the bursts out of the rate.
        half = len(self.done_at) // 2
        spans = [later - earlier for earlier, later in zip(self.done_at, self.done_at[half:], strict=False)]
        return summary | {"fps": per(half, statistics.fmean(spans))} if half > 10 else summary

    def window(self) -> int:
        return sum(feed.window for feed in self.scheduler.feeds.values())

    def may_grow(self) -> bool:
        return any(stage.replicas < stage.most_replicas for stage in self.costs)

    # The supervisor

    def wake(self) -> None:
        if not self.supervising:
            self.supervising = True
            self.clock.start(self.supervise())

    def supervise(self) -> Activity:
        scheduler, meter = self.scheduler, self.scheduler.meter
        while True:
            answers, self.answers = self.answers, []
            tasks = sum(len(results) for _, results in answers)
            cost = self.signal_s + min(self.signal_s, QUEUED_SIGNAL_S) * (tasks - 1) if tasks else 0.0
            yield Work(cost)
            meter.own_cpu += cost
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
            self.grown_at = (now, scheduler.meter.frames)
        for worker, calls in sends.items():
            if worker not in self.calls:
                self.clock.start(self.work(worker))
            self.calls.setdefault(worker, deque()).extend(calls)
        due = scheduler.wake_at
        if self.calls and self.may_grow():  # the real loop's tick, thinned out while nothing changes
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

    def work(self, worker: Worker) -> Activity:
        stage, clock, calls = worker.stage, self.clock, self.calls[worker]
        costs = self.costs[stage]
        while calls:
            call = calls.popleft()
            overhead = costs.timing.overhead_ms / 1000 * len(call)
            yield Work(overhead, 1.0, costs.cpus)
            start = clock.now
            if costs.timing.fps and stage.node.is_source:
                yield self.until_next_frame(stage, costs.timing.fps)
            amount = next(costs.factors) * (costs.once + (1 - costs.once) * len(call))
            cpu, began = costs.cpu_s * amount, clock.now
            yield Work(cpu, costs.width, costs.cpus)
            self.scheduler.meter.add_usage(worker, cpu + overhead, clock.now - began - cpu / costs.width)
            yield costs.wait_s * amount + sum(
                costs.copies_s.get(port, 0) for task in call for port in task.inputs
            )
            each = (clock.now - start) / len(call)
            results = [
                TaskResult(
                    task.id,
                    messages.OK,
                    costs.give(),
                    start + n * each,
                    start + (n + 1) * each,
                    cpu / len(call),
                )
                for n, task in enumerate(call)
            ]
            results[-1] = results[-1]._replace(sizes=costs.sizes)
            if stage.node.kind == "stream":
                results[-1] = results[-1]._replace(identity=[costs.made - 1, "", None])
            self.answers.append((worker, results))
            self.wake()
        del self.calls[worker]

    def until_next_frame(self, stage: Stage, fps: float) -> float:
        """A camera does not keep the frames that nobody came for; a paced file does."""
        elapsed = self.clock.now - self.first_frame_at
        number = self.pulled.get(stage, -1) + 1
        self.pulled[stage] = number = max(number, int(elapsed * fps)) if stage.node.live else number
        return number / fps - elapsed
