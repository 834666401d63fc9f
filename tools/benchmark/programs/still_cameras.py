"""The graph site on video files, with its motion nodes or without them: its CPU time, and its events.

Files drop no frame, so the events of two runs can be compared. No footage is kept: a file's would be encoded,
where a camera's is only copied.
"""

import json
from collections import Counter
from pathlib import Path

import psutil

from flowdet.api.executors import open_executor
from tools.benchmark.programs.job import answer, job

NO_MOTION = {
    "motion": None,
    "hold": None,
    "rgb": {"inputs": {"image": "read.rgb"}},
    "ir": {"inputs": {"image": "read.ir"}},
    "track": {"inputs": {"detections": "nms.detections"}},
}


class CpuClock:
    """Counts all the run's processes, from the first frame that is done until the last."""

    def __init__(self) -> None:
        self.first: tuple[float, int] | None = None

    def read(self, run) -> tuple[float, int]:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(one.cpu_times()[:2]) for one in processes), run.scheduler.statistics().frames.done

    def __call__(self, run, now: float) -> None:
        if self.first is None and run.scheduler.statistics().frames.done:
            self.first = self.read(run)


def differing(events: list[dict], others: list[dict]) -> int:
    """Those without a twin of the same frame, kind, zone, label and direction."""
    keys = ("source", "index", "kind", "zone", "label", "direction")
    ours, theirs = (Counter(tuple(map(one.get, keys)) for one in listed) for listed in (events, others))
    return (ours - theirs).total() + (theirs - ours).total()


if __name__ == "__main__":
    orders, clock = job(), CpuClock()
    with open_executor() as executor:
        from flowdet.api.running import Run
        from flowdet.graph.load import load_plan

        graph = {"extends": "site", "nodes": {} if orders.motion else NO_MOTION}
        settings = ["read.footage=false", "clips.when=false", "*.replicas=1", "npu.threads=1"]
        plan = load_plan(graph, settings, {"cameras": orders.cameras, "model": orders.model})
        run = Run(plan, executor, Path("run"))
        stop_workers, last = executor.stop_workers, []
        executor.stop_workers = lambda hurry: (last.append(clock.read(run)), stop_workers(hurry))
        report = run.execute([clock])
    cpu_s, frames = (end - start for start, end in zip(clock.first, last[0], strict=True))
    events = [json.loads(line) for line in Path("run/events.jsonl").read_text().splitlines()]
    if not orders.motion:
        Path(orders.events).write_text(json.dumps(events))
    figures = {
        "rate": frames / orders.rate / cpu_s,
        "cpu_ms_a_frame": 1000 * cpu_s / frames,
        "detected_%": 100 * report["nodes"]["npu"]["frames"] / report["frames"]["done"],
        "events": len(events),
    }
    if Path(orders.events).exists():
        figures["other_events"] = differing(events, json.loads(Path(orders.events).read_text()))
    answer(sent=report["frames"]["read"], arrived=report["frames"]["done"], **figures)
