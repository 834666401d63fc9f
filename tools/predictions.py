"""Predicted against measured rates, on five unlike graphs.

    python tools/predictions.py RGB_FOLDER IR_FOLDER

Each graph is profiled in one layout. The simulator predicts another layout from that profile alone, and then
that layout is run. Use an idle machine.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import flowdet

HERE = Path(__file__).resolve()


class Count(flowdet.Source):
    outputs = ("value",)

    def items(self):
        return range(1000)

    def load(self, frame, item):
        return {"value": item}


class Compute(flowdet.Node):
    """A fixed amount of arithmetic, and perhaps a wait. With `every`, it passes on only some frames."""

    inputs = outputs = ("value",)
    stateless = True
    rounds: int = 0
    wait_ms: float = 0
    every: int = 1

    def process(self, frame, value):
        for _ in range(self.rounds):
            np.sin(np.arange(20_000.0))
        time.sleep(self.wait_ms / 1000)
        return None if frame.index % self.every else {"value": value}


def compute(reads, device=None, **options):
    return {"type": f"{HERE}:Compute", "inputs": {"value": reads}, "options": options, "device": device}


def cases(rgb, ir):
    """A name, the graph, its input, the layout that is profiled, and the one that is predicted."""
    pairs = [f"rgb={rgb}", f"ir={ir}"]
    source = {"read": {"type": f"{HERE}:Count"}}
    shared_device = {
        "devices": {"npu": {"slots": 1}},
        "nodes": source
        | {
            "first": compute("read", "npu", wait_ms=12),
            "between": compute("first", rounds=20),
            "second": compute("between", "npu", wait_ms=8),
        },
    }
    filtered = {
        "nodes": source
        | {"gate": compute("read", rounds=5, every=4), "remote": compute("gate", rounds=30, wait_ms=40)}
    }
    one_each = ["*.replicas=1", "npu.threads=1"]
    return [
        ("dod, float model", "dod", [*pairs, "model=dod-n", "draw=false"], one_each, []),
        ("single, drawing", "single", [f"source={rgb}"], [*one_each, "window=1"], []),
        ("dod-board", "dod-board", pairs, ["window=1"], []),
        ("two stages on one device", shared_device, [], [], ["devices.npu.slots=3", "first.replicas=2"]),
        ("a filter before a slow call", filtered, [], [], ["remote.replicas=3"]),
    ]


def main():
    from undisturbed import undisturbed

    from flowdet.cli.tables import table
    from flowdet.graph.load import load_plan
    from flowdet.tuning.simulator import simulate
    from flowdet.tuning.timings import measured_timings
    from flowdet.tuning.tuner import timed_run

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rgb")
    parser.add_argument("ir")
    parser.add_argument("--seconds", type=float, default=4, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    rows = []
    for name, graph, given, profiled, wanted in cases(arguments.rgb, arguments.ir):
        before, after = load_plan(graph, given + profiled), load_plan(graph, given + wanted)
        rounds = []
        for _ in range(arguments.rounds):
            profile = undisturbed(timed_run, before, arguments.seconds)
            predicted = simulate(after, measured_timings(profile))["fps"]
            rounds.append(
                (profile["fps"], predicted, undisturbed(timed_run, after, arguments.seconds)["fps"])
            )
        errors = [predicted / measured - 1 for _, predicted, measured in rounds]
        medians = [f"{statistics.median(column):.1f}" for column in zip(*rounds, strict=True)]
        rows.append((name, *medians, f"{statistics.median(errors):+.1%}", f"{max(errors, key=abs):+.1%}"))
    print(table(("graph", "profiled/s", "predicted/s", "measured/s", "median error", "worst"), rows))


if __name__ == "__main__":
    main()
