"""Runs `dod` on an emulated RK3588, whose three cores only sleep, and prints what more replicas give.

    python -m tools.device_scaling [--ms 37] [--seconds 6]

The `rknn` backend is the real one, over a mock of the board's runtime. So this shows flowdet's scheduling,
its verdict and its advice, and nothing of a board's speed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import flowdet
from flowdet.graph.load import load_plan
from flowdet.profiling.report.remedy import what_to_try
from tests.model.backends.mock_board import mock_board

CORES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ms", type=float, default=37, help="what a core takes for a pair")
    parser.add_argument("--seconds", type=float, default=6, help="about how long each run takes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder := Path(scratch))
        sys.path.insert(0, scratch)
        model = mock_board(folder, "480,640", sleep_ms=options.ms)
        for port in ("rgb", "ir"):
            cv2.imwrite(f"{port}.jpg", np.full((480, 640, 3), 90, np.uint8))
        for replicas in (1, 2, 3, 6):
            most = min(replicas, CORES) * 1000 / options.ms
            settings = [f"model={model}", "npu.backend=rknn", f"npu.replicas={replicas}", "draw=false"]
            settings += ["rgb=rgb.jpg", "ir=ir.jpg", f"read.repeat={round(most * options.seconds)}"]
            report = flowdet.run("dod", settings=settings, out=f"run{replicas}")
            rate = report["fps"]
            print(f"{replicas} replicas: {rate:.1f} frames/s, {rate / most:.0%} of the device's limit")
            print(f"  {report['verdict']['text']}\n  {what_to_try(load_plan('dod', settings), report)}")


if __name__ == "__main__":
    main()
