"""A graph that ships, run by flowdet."""

import json
from pathlib import Path

from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.graph.load import load_plan
from tools.benchmark.programs.job import answer, job

WARM_UP = 0.1


def steady_rate(run: Run, node: str) -> float:
    """The rate at which a node finishes frames, once the pipeline has filled."""
    ends = sorted(span.end for span in run.scheduler.spans if span.node == node)
    ends = ends[int(WARM_UP * len(ends)) :]
    return (len(ends) - 1) / (ends[-1] - ends[0])


def map50(frames: list[dict], labels: str) -> float:
    from flowdet.media.labels import load_labels
    from flowdet.workshop.evaluation.scoring import score

    return 100 * score(frames, load_labels(labels)).map50


if __name__ == "__main__":
    orders = job()
    steady_at, labels = getattr(orders, "steady_at", None), getattr(orders, "labels", None)
    with open_executor(getattr(orders, "executor", "process")) as executor:
        plan = load_plan(orders.graph, [*orders.settings, *getattr(orders, "more", [])])
        run = Run(plan, executor, Path("run"), trace=bool(steady_at))
        report = run.execute()
    run.raise_if_cut_short(report)
    figures = {"sent": plan.total, "arrived": report["frames"]["done"], "rate": report["fps"]}
    figures["startup_s"] = report["startup_s"]
    if (written := Path("run/detections.jsonl")).exists():
        frames = [json.loads(line) for line in written.read_text().splitlines()]
        figures |= {"arrived": len(frames), "boxes": sum(len(frame["detections"]) for frame in frames)}
    if steady_at:
        figures["rate"] = steady_rate(run, steady_at)
    if labels:
        figures["map50"] = map50(frames, labels)
    answer(**figures)
