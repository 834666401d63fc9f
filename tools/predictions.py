"""Predicted against measured rates, on eight unlike graphs.

    python tools/predictions.py RGB_FOLDER IR_FOLDER

Each graph is profiled in one layout. The simulator predicts another layout from that profile alone, and then
that layout is run. Use an idle machine.

A machine's speed drifts from one run to the next, which a graph that computes would show as an error. So its
two layouts take several turns, and the means are compared. The last columns say where an error comes from: a
frame took more CPU time than in the profile, or the run got fewer cores than the simulator gave it.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import flowdet

HERE = Path(__file__).resolve()


class Count(flowdet.Source):
    outputs = ("value",)
    each_of: int = 0
    """Gives a list of this many, for a `map`."""

    def items(self):
        return range(1000)

    def load(self, frame, item):
        return {"value": [item] * self.each_of or item}


class Camera(flowdet.Source):
    outputs = ("value",)
    live = True

    def frames(self):
        began = time.monotonic()
        for index in itertools.count():
            time.sleep(max(0, began + index / 30 - time.monotonic()))
            yield {"value": index}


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
        if self.wait_ms:
            time.sleep(self.wait_ms / 1000)
        return None if frame.index % self.every else {"value": value}


class Case(NamedTuple):
    name: str
    graph: Any
    given: list[str]
    profiled: list[str]
    predicted: list[str]
    turns: int = 1


def compute(reads, device=None, **options):
    return {"type": f"{HERE}:Compute", "inputs": {"value": reads}, "options": options, "device": device}


def cases(rgb, ir):
    pairs, read = [f"rgb={rgb}", f"ir={ir}"], {"type": f"{HERE}:Count"}
    shared_device = {
        "devices": {"npu": {"slots": 1}},
        "nodes": {
            "read": read,
            "first": compute("read", "npu", wait_ms=12),
            "between": compute("first", rounds=20),
            "second": compute("between", "npu", wait_ms=8),
        },
    }
    filtered = {
        "read": read,
        "gate": compute("read", rounds=5, every=4),
        "remote": compute("gate", rounds=30, wait_ms=40),
    }
    mapped = {
        "read": read | {"options": {"each_of": 6}},
        "embed": compute("read", rounds=5, wait_ms=8) | {"map": "value"},
        "match": compute("embed", rounds=5),
    }
    chain = {"read": read} | {
        name: compute(before, rounds=4) for before, name in itertools.pairwise(["read", "a", "b", "c", "d"])
    }
    cameras = {
        "read": {"type": f"{HERE}:Camera", "each": {f"camera{number}": number for number in range(16)}},
        "detect": compute("read", rounds=8, wait_ms=15),
    }
    one_each = ["*.replicas=1", "npu.threads=1"]
    return [
        Case("dod, float model", "dod", [*pairs, "model=dod-n", "draw=false"], one_each, [], 3),
        Case(
            "single, drawing", "single", [f"source={rgb}", "model=dod-n-rgb"], [*one_each, "window=1"], [], 3
        ),
        Case("dod-board", "dod-board", pairs, ["window=1"], []),
        Case("two stages on one device", shared_device, [], [], ["devices.npu.slots=3", "first.replicas=2"]),
        Case("a filter before a slow call", {"nodes": filtered}, [], [], ["remote.replicas=3"]),
        Case("a map of six items", {"nodes": mapped}, [], [], ["embed.replicas=4"]),
        Case("five nodes into one process", {"nodes": chain}, [], [], ["*.process=all"], 2),
        Case("16 cameras", {"nodes": cameras}, [], [], ["detect.replicas=4"]),
    ]


def compare(case, seconds, turns):
    """The profiles, what each predicts, and the runs of the predicted layout."""
    from undisturbed import undisturbed

    from flowdet.graph.load import load_plan
    from flowdet.profiling.simulation.simulator import simulate
    from flowdet.profiling.simulation.timings import measured_timings
    from flowdet.profiling.tuning.tuner import timed_run

    before, after = (load_plan(case.graph, case.given + layout) for layout in (case.profiled, case.predicted))
    profiles, runs = [], []
    for turn in range(turns):  # A B B A A B, so that a steady drift falls on both alike
        for plan, results in [(before, profiles), (after, runs)][:: -1 if turn % 2 else 1]:
            results.append(undisturbed(timed_run, plan, seconds))
    return profiles, [simulate(after, measured_timings(profile)) for profile in profiles], runs


def row(name, profiles, predictions, runs):
    def mean(summaries, key="fps"):
        return statistics.fmean(summary[key] for summary in summaries)

    rates = [run["fps"] for run in runs]
    return (
        name,
        *(f"{mean(summaries):.1f}" for summaries in (profiles, predictions, runs)),
        f"{mean(predictions) / mean(runs) - 1:+.1%}",
        f"{max(rates) / min(rates) - 1:.1%}" if rates[1:] else "",
        " / ".join(f"{1000 * mean(each, 'cores_used') / mean(each):.2f}" for each in (predictions, runs)),
        " / ".join(f"{mean(each, 'cores_used'):.2f}" for each in (predictions, runs)),
    )


def main():
    from flowdet.cli.tables import table

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rgb")
    parser.add_argument("ir")
    parser.add_argument("--seconds", type=float, default=3, help="of each run")
    parser.add_argument("--rounds", type=int, help="turns of each layout; by default 3 for the detectors")
    parser.add_argument("--only", default="", metavar="NAME", help="only the graphs whose name contains this")
    given = parser.parse_args()
    rows = [
        row(case.name, *compare(case, given.seconds, given.rounds or case.turns))
        for case in cases(given.rgb, given.ir)
        if given.only in case.name
    ]
    header = ("graph", "profiled/s", "predicted/s", "measured/s", "error", "runs differ by")
    print(table((*header, "CPU ms a frame: predicted / measured", "cores: predicted / measured"), rows))


if __name__ == "__main__":
    main()
