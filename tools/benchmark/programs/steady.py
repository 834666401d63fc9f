"""The steady rate of a graph that reads its input over and over, as `flowdet tune` measures it."""

import flowdet
from flowdet.graph.load import load_plan
from flowdet.profiling.tuning.tuner import timed_run
from tools.benchmark.programs.job import answer, job


class Numbers(flowdet.Source):
    outputs = ("value",)

    def items(self):
        return range(1000)

    def load(self, frame, item):
        return {"value": item}


if __name__ == "__main__":
    orders = job()
    run = timed_run(load_plan(orders.graph, [*orders.settings, *orders.layout]), orders.seconds)
    answer(
        sent=run["frames"]["read"],
        arrived=run["frames"]["done"],
        rate=run["fps"],
        tasks_per_s=sum(node["fps"] for node in run["nodes"].values()),
        cores_used=run["cores_used"],
        supervisor_cores=run["supervisor"]["cores_used"],
        **orders.expected,
    )
