"""One frame at a time, as for a robot: what the processes cost when nothing can overlap."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.contest import Contest, Entrant, Setup, ratio
from tools.benchmark.launch import ROOT
from tools.benchmark.suites.detection import GRAPH, pairs_job


def lone(setup: Setup) -> Iterator[Contest]:
    """A lone frame through `dod`, tuned for latency, against the inline executor with the same threads."""
    job = pairs_job(setup, 80) | {"steady_at": "write"}
    job["settings"] += [f"npu.threads={setup.cores}", "window=1"]
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        tuned = Path(folder, "tuned.yaml")
        tune = ["tune", "dod", *job["settings"], "--goal", "latency", "--seconds", setup.sized("3", "0.1")]
        subprocess.run(
            [sys.executable, "-m", "flowdet", *tune, "-o", tuned],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=sys.stderr,
            check=True,
        )
        as_tuned = {"graph": str(tuned), "settings": []}  # the inline executor takes its threads too
        yield Contest(
            "One frame at a time through dod, no drawing",
            job,
            [
                Entrant("tuned", GRAPH, as_tuned),
                Entrant("inline", GRAPH, as_tuned | {"executor": "inline"}),
                Entrant("a process for each node", GRAPH),
            ],
            [ratio("inline", "tuned", at_most=1.05), ratio("inline", "a process for each node")],
            also=["boxes"],
        )
