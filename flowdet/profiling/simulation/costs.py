"""A node's timing as it works out in one plan: with its threads, its device, its items and its readers."""

import itertools
import math
import random
import statistics

from flowdet.engine.layout import device_of, threads_for
from flowdet.engine.wire.messages import Payload
from flowdet.errors import FlowdetError
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.profiling.simulation.timings import PARALLEL, Output, Timings

LEAST_S = 1e-5  # the shortest task, so that the clock moves even if every timing is 0


class NodeCosts:
    """Times and bytes are for one task: a frame, or with `map` an item."""

    def __init__(self, node: NodePlan, plan: Plan, timings: Timings, cores: int) -> None:
        timing = timings.of(node)
        if timing is None:
            raise FlowdetError(f'the timings have nothing for node "{node.name}".')
        self.node, self.timing = node, timing
        self.cpus = device_of(plan, node).cpus
        tasks = timings.tasks_a_frame(plan, node) or 1
        self.cpu_s = timing.computing_ms / 1000 / tasks
        self.wait_s = max(0.0, max(LEAST_S, timing.ms / 1000 / tasks) - self.cpu_s)
        if len(plan.process_of(node.name)) > 1:
            self.cpu_s = max(min(LEAST_S / 2, self.cpu_s), self.cpu_s - timing.passing_ms / 1000)
        self.overhead_s = timing.overhead_ms / 1000 / tasks
        if node.concurrency > 1:  # the process has one CPU clock, and all its time is charged to the calls
            self.cpu_s, self.overhead_s = self.cpu_s + self.overhead_s, 0.0
        # The share of the time that a batch pays only once.
        self.once = min(1.0, timing.call_ms / timing.ms) if timing.ms else 0.0
        uses_threads = node.multithreaded or node.traits.useful_threads > 1
        parallel = PARALLEL * uses_threads if timing.parallel is None else timing.parallel
        own_threads = max(1.0, timing.computing_ms / timing.ms) if timing.ms else 1.0
        # How many cores a task keeps busy, by Amdahl's law.
        self.width = own_threads / (1 - parallel + parallel / threads_for(plan, node, cores))

        def copy_s(output: Port, parts: float) -> float:
            nbytes = round(_output(timings, plan, output).bytes / parts)
            return timings.copy_ms(plan.nodes[output.node].device, node.device, nbytes) / 1000

        self.copies_s = {
            port: max((copy_s(one, tasks if port in node.map else 1) for one in outputs), default=0.0)
            for port, outputs in node.inputs.items()
        }
        # For each output: its bytes, the share of frames that have it, and its items if a `map` reads it.
        self.outputs: dict[Port, tuple[int, float, float | None]] = {}
        for port in (Port(node.name, name) for name in plan.outputs_read[node.name]):
            output, items = _output(timings, plan, port), None if node.map else timings.items_on(plan, port)
            self.outputs[port] = (round(output.bytes / tasks), output.share, items)
        sent = {
            Port(node.name, name)
            for name, reader in plan.readers[node.name]
            if not node.process or plan.nodes[reader.node].process != node.process
        }
        # The outputs that leave the process and are large enough to need a shared buffer.
        self.sizes = [size for port, (size, _, _) in self.outputs.items() if port in sent and size >= 4096]
        self.factors = itertools.cycle(_factors(timing.spread, node.name))
        self.made = 0

    def give(self, index: int, closing: bool) -> dict[Port, Payload]:
        """Stand-ins for the outputs of one task.

        An output that only some frames have is spread evenly over the frames, and so are a `map`'s items.
        """
        given = {}
        for port, (nbytes, share, items) in self.outputs.items():
            if closing or _evenly(share, self.made):
                count = _evenly(items or 0, index)
                body = b"" if items is None else {"items": [(b"", [], nbytes // (count or 1))] * count}
                given[port] = Payload(body, [], nbytes)
        self.made += 1
        return given


def _evenly(mean: float, number: int) -> int:
    """The entry at `number` in a series of whole numbers that has this mean."""
    return math.ceil((number + 1) * mean) - math.ceil(number * mean)


def _output(timings: Timings, plan: Plan, port: Port) -> Output:
    timing = timings.of(plan.nodes[port.node])
    return (timing and timing.outputs.get(port.name)) or Output()


def _factors(spread: float, seed: str, count: int = 31) -> list[float]:
    """Factors by which tasks differ from the mean time.

    They are evenly spaced quantiles of a log-normal distribution, so their mean is exactly 1. Random samples
    would add an error to the predicted rate.
    """
    sigma = math.sqrt(math.log1p(spread**2))
    factors = [math.exp(sigma * statistics.NormalDist().inv_cdf((n + 0.5) / count)) for n in range(count)]
    random.Random(seed).shuffle(factors)
    mean = statistics.fmean(factors)
    return [factor / mean for factor in factors]
