"""Repeats a measurement during which other programs used the machine. It never looks at the result."""

import os
import sys
import time
from pathlib import Path

OTHERS_MAY_USE = 0.08  # cores


def _others_cpu_s():
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def undisturbed(measure, *arguments):
    """`measure` must wait for its child processes, so that their time counts as its own."""
    for _ in range(20):
        began, before = time.monotonic(), _others_cpu_s()
        result = measure(*arguments)
        others = (_others_cpu_s() - before) / (time.monotonic() - began)
        if others <= OTHERS_MAY_USE:
            return result
        print(f"Other programs used {others:.2f} cores, so that run is repeated.", file=sys.stderr)
    sys.exit("The machine is too busy to measure on.")
