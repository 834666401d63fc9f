"""The graph site on video files or live cameras: its CPU time for each second of video, and its events.

Files drop no frame, so the events of two runs can be compared. They keep no footage, as a file's would be
encoded where a camera's is only copied. Live cameras run with every default.
"""

import json
from pathlib import Path

import psutil

from flowdet.api.executors import open_executor
from tools.benchmark.programs.job import answer, job

WARM_UP_S = 2  # of live cameras, after the last of them has given a frame
SAME_MOMENT_S = 1


class CpuClock:
    """Counts all processes, from when every camera has a frame done, to the end or for `seconds`."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self.starts_at = seconds, None
        self.readings: list[tuple[float, int, float]] = []

    def read(self, run, now: float = 0) -> None:
        if len(self.readings) < 2:
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            cpu_s = sum(sum(one.cpu_times()[:2]) for one in processes)
            self.readings.append((cpu_s, run.scheduler.statistics().frames.done, now))

    def __call__(self, run, now: float) -> None:
        if self.starts_at is None:
            if all(source.frames.done for source in run.scheduler.statistics().sources.values()):
                self.starts_at = now + (WARM_UP_S if self.seconds else 0)
        elif not self.readings and now >= self.starts_at:
            self.read(run, now)
        elif self.seconds and len(self.readings) == 1 and now >= self.starts_at + self.seconds:
            self.read(run, now)
            run.supervisor.interrupt()


def differing(events: list[dict], others: list[dict]) -> int:
    """Those without a twin of the same camera, kind, zone, label and direction at about the same moment."""
    keys, unmatched, lone = ("source", "kind", "zone", "label", "direction"), list(others), 0
    for event in events:
        alike = (one for one in unmatched if all(one.get(key) == event.get(key) for key in keys))
        if twin := next((one for one in alike if abs(one["time"] - event["time"]) <= SAME_MOMENT_S), None):
            unmatched.remove(twin)
        else:
            lone += 1
    return lone + len(unmatched)


if __name__ == "__main__":
    orders = job()
    clock = CpuClock(orders.live_s)
    with open_executor() as executor:
        from flowdet.api.running import Run
        from flowdet.graph.load import load_plan

        settings = [] if orders.live_s else ["read.footage=false", "clips.when=false"]
        settings += ["*.replicas=1", "npu.threads=1"]
        plan = load_plan({"extends": "site"}, settings, {"cameras": orders.cameras, "model": "dod-t-int8"})
        run = Run(plan, executor, Path("run"))
        stop_workers = executor.stop_workers
        executor.stop_workers = lambda hurry: (clock.read(run), stop_workers(hurry))
        report = run.execute([clock])
    cpu_s, frames, seconds = (end - start for start, end in zip(*clock.readings, strict=True))
    # A live camera's frames count as served even if they were dropped, so see `done_%` too.
    video_s = seconds * len(orders.cameras) if orders.live_s else frames / orders.taken_rate
    events = [json.loads(line) for line in Path("run/events.jsonl").read_text().splitlines()]
    figures = {
        "rate": video_s / cpu_s,
        "cpu_ms_a_frame": 1000 * cpu_s / (video_s * orders.rate),
        "done_%": 100 * frames / (video_s * orders.taken_rate),
        "detected_%": 100 * report["nodes"]["npu"]["frames"] / report["frames"]["done"],
        "events": len(events),
    }
    if not orders.live_s:
        Path(orders.own_events).write_text(json.dumps(events))
        for figure, path in orders.compared_events.items():
            if Path(path).exists():
                figures[figure] = differing(events, json.loads(Path(path).read_text()))
    answer(sent=report["frames"]["read"], arrived=report["frames"]["done"], **figures)
