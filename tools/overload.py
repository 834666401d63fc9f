"""Does latency stay flat when a camera is three times too fast for the graph?

    python tools/overload.py [--minutes 10]

The stages only sleep, so this needs almost no CPU and shows the queueing alone. Latency runs from the
moment a frame was due at the camera to its arrival at the last node. Exits 1 if the target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import flowdet

STAGES_MS = {"pre": 10, "npu": 100, "post": 10}
CAPACITY = 1000 / max(STAGES_MS.values())


class Camera(flowdet.Source):
    outputs = ("value",)
    live = True
    rate: float = 30
    seconds: float = 1

    def frames(self):
        start = time.monotonic()
        for index in range(round(self.rate * self.seconds)):
            due = start + index / self.rate
            time.sleep(max(0, due - time.monotonic()))
            frame = self.next_frame()
            frame.time = due
            yield {"value": frame.empty((480, 640, 3), "uint8")}


class Stopwatch(flowdet.Node):
    inputs = ("value",)

    def process(self, frame, value):
        with open(self.out_dir / "latency.txt", "a") as file:
            print(frame.time, 1000 * (time.monotonic() - frame.time), file=file)


def measure(rate, seconds):
    """The run's frame account, and for each frame its second within the run and its latency in ms."""
    here = Path(__file__).resolve()
    nodes = {"camera": {"type": f"{here}:Camera", "options": {"rate": rate, "seconds": seconds}}}
    for name, ms in STAGES_MS.items():
        nodes[name] = {"type": "delay", "inputs": {"value": [*nodes][-1]}, "options": {"ms": ms}}
    nodes["stopwatch"] = {"type": f"{here}:Stopwatch", "inputs": {"value": [*nodes][-1]}}
    with tempfile.TemporaryDirectory() as folder:
        report = flowdet.run({"version": 1, "nodes": nodes}, out=folder)
        rows = [
            tuple(map(float, line.split())) for line in Path(folder, "latency.txt").read_text().splitlines()
        ]
    return report["frames"], [(due - rows[0][0], ms) for due, ms in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=10)
    seconds = parser.parse_args().minutes * 60

    lone = statistics.median(ms for _, ms in measure(rate=2, seconds=min(10, seconds))[1])
    frames, rows = measure(3 * CAPACITY, seconds)
    print(f"A lone frame takes {lone:.0f} ms. Frames at {3 * CAPACITY:g}/s into {CAPACITY:g}/s: {frames}")
    print("until s  p50 ms  p99 ms  max ms")
    medians, tails = [], []
    for tenth in range(10):
        part = sorted(ms for at, ms in rows if int(10 * at / seconds) == tenth)
        medians.append(statistics.median(part))
        tails.append(part[int(0.99 * len(part))])
        print(f"{seconds * (tenth + 1) / 10:7.0f} {medians[-1]:7.0f} {tails[-1]:7.0f} {part[-1]:7.0f}")
    drift = medians[-1] / medians[0] - 1
    print(
        f"The worst p99 is {max(tails) / lone:.2f} lone frames (target: under 3); p50 drifted {drift:+.1%}."
    )
    return 0 if max(tails) < 3 * lone and drift < 0.1 else 1


if __name__ == "__main__":
    sys.exit(main())
