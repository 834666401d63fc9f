"""What it costs to run the backend in another interpreter."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program

BRIDGE = Program("bridge")
HERE, THERE = "in the worker", "in another interpreter"


def bridge(setup: Setup) -> Iterator[Contest]:
    """What `npu.python` adds to a frame. The interpreter is FLOWDET_TEST_PYTHON38, or else this one."""
    python, frames = os.environ.get("FLOWDET_TEST_PYTHON38", sys.executable), setup.sized(500, 3)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        for port, grey in (("rgb", 60), ("ir", 120)):
            Path(folder, port).mkdir()
            for number in range(frames):
                cv2.imwrite(f"{folder}/{port}/{number}.jpg", np.full((640, 640, 3), grey, np.uint8))
        pictures = [f"rgb={folder}/rgb", f"ir={folder}/ir"]
        yield Contest(
            "The npu node on pairs of 640x640, one at a time, with a backend that does no work",
            {"frames": frames},
            [
                Entrant(HERE, BRIDGE, {"settings": pictures}),
                Entrant(THERE, BRIDGE, {"settings": [*pictures, f"npu.python={python}"]}),
            ],
            [Target("the cost", lambda median: median(THERE) - median(HERE), at_most=0.5, unit=" ms")],
            figure="ms",
            unit="ms a frame",
        )
