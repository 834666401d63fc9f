"""Many equal cameras into one detector: how soon all deliver, what they cost, and how they share it.

The cameras are emulated: readers that play generated scenes or an H.264 clip as a camera would.
"""

import statistics
import time
from pathlib import Path

import psutil

from flowdet.api.executors import open_executor
from tools.benchmark.programs.job import answer, job


def site(cameras: int, place: str) -> dict:
    read = {
        "type": "reader",
        "each": {f"camera{number}": place for number in range(cameras)},
        "options": {"paths": {"image": "${each}"}, "camera": True, "count": 10**6, "repeat": 1000},
    }
    return {
        "params": {"model": "dod-n-rgb"},
        "include": {"detector": {"image": "read.image"}},
        "nodes": {"read": read, "write": {"type": "writer", "inputs": {"detections": "nms"}}},
    }


def processes() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def own_mib(process: psutil.Process) -> float:
    """Its share of anonymous memory (PSS). That leaves out the shared buffers, and the libraries' files."""
    words = Path(f"/proc/{process.pid}/smaps_rollup").read_text().split()
    return int(words[words.index("Pss_Anon:") + 1]) / 1024


class Watcher:
    """Waits until each camera has given a frame, lets the run settle, and then counts for `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.began = time.monotonic() - (time.time() - psutil.Process().create_time())
        self.figures: dict[str, float] = {}
        self.before: list[dict] = []
        self.step, self.due = self.started, 0.0

    def __call__(self, run, now: float) -> None:
        if now >= self.due:
            self.step(run, now)

    def started(self, run, now: float) -> None:
        if all(source.frames_read for source in run.scheduler.sources.values()):
            self.figures["startup_s"] = now - self.began
            self.figures["cpu_s"] = sum(sum(one.cpu_times()[:2]) for one in processes())
            self.step = self.settled

    def settled(self, run, now: float) -> None:
        self.before = list(run.report()["sources"].values())
        if sum(source["done"] for source in self.before) >= 2:  # so the detector has taken its memory
            self.step, self.due = self.counted, now + self.seconds
        else:
            self.due = now + 0.5

    def counted(self, run, now: float) -> None:
        pairs = list(zip(self.before, run.report()["sources"].values(), strict=True))
        done, dropped = ([after[key] - before[key] for before, after in pairs] for key in ("done", "dropped"))
        mean = statistics.mean(done) or 1
        # The runtime's arena differs by tens of MiB from run to run, whatever the number of cameras.
        npu = {worker.pid for worker in run.scheduler.workers.values() if worker.station.node.name == "npu"}
        self.figures |= {
            "mib": sum(own_mib(one) for one in processes() if one.pid not in npu),
            "frames_each": mean,
            "off_mean_%": 100 * max(abs(one / mean - 1) for one in done),
            "dropped_%": 100 * sum(dropped) / (sum(dropped) + sum(done) or 1),
            "arrived": sum(after["read"] > 0 for _, after in pairs),
        }
        self.due = float("inf")
        run.supervisor.interrupt()


if __name__ == "__main__":
    orders = job()
    watcher = Watcher(orders.seconds)
    with open_executor() as executor:  # first, as in the command, so that the fork server imports meanwhile
        from flowdet.api.running import Run
        from flowdet.graph.load import load_plan

        plan = load_plan(site(orders.cameras, orders.place), orders.settings)
        Run(plan, executor, Path("run")).execute([watcher])
    answer(sent=orders.cameras, **watcher.figures)
