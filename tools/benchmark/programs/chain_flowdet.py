"""Messages through a chain of flowdet nodes, with every setting left at its default."""

import json
from pathlib import Path

import numpy as np

import flowdet
from tools.benchmark.programs import messages
from tools.benchmark.programs.job import answer, job

HERE = "tools.benchmark.programs.chain_flowdet"


class Send(flowdet.Source):
    outputs = ("value",)

    def frames(self):
        orders = job()
        for turn in messages.turns():
            empty = self.next_frame().empty if orders.in_place else np.empty
            yield {"value": messages.write(empty(orders.size, np.uint8), *turn)}


class Receive(flowdet.Node):
    inputs = ("value",)

    def setup(self):
        self.arrivals = messages.Arrivals()

    def process(self, frame, value):
        self.arrivals.add(value)

    def close(self):
        self.arrivals.answer()


def chain(processes: int) -> flowdet.Graph:
    graph, keys = flowdet.Graph(), getattr(job(), "keys", {})
    before = graph.add("send", f"{HERE}:Send", **keys)
    for number in range(processes - 2):
        before = graph.add(f"pass{number}", "delay", inputs={"value": before}, **keys)
    graph.add("receive", f"{HERE}:Receive", inputs={"value": before}, **keys)
    return graph


def with_memory(graph: flowdet.Graph) -> None:
    """Adds the most that the run's processes held together, each shared page counted once."""
    import psutil

    from flowdet.api.executors import open_executor
    from flowdet.api.running import Run
    from flowdet.graph.load import load_plan

    me, samples = psutil.Process(), []

    def sample(run: Run, now: float) -> None:
        samples.append(sum(one.memory_full_info().pss for one in (me, *me.children(recursive=True))))

    with open_executor() as executor:
        Run(load_plan(graph), executor).execute([sample])
    answer(**json.loads(Path(job().answer).read_text()), mib=max(samples) / (1 << 20))


if __name__ == "__main__":
    (with_memory if getattr(job(), "memory", False) else flowdet.run)(chain(job().processes))
