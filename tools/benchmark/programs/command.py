"""Seconds from starting the `flowdet` command to its end, or to its first line of results."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tools.benchmark.programs.job import answer, job

RESULTS = Path("run/detections.jsonl")


def has_result() -> bool:
    return RESULTS.exists() and RESULTS.stat().st_size > 0


def seconds(arguments: list[str], cache: Path) -> float:
    began = time.monotonic()
    environment = os.environ | {"XDG_CACHE_HOME": str(cache.absolute())}
    with subprocess.Popen([sys.executable, "-m", "flowdet", *arguments], env=environment) as process:
        while process.poll() is None and not has_result():
            time.sleep(0.004)
        taken = time.monotonic() - began
    if process.returncode or (arguments[0] == "run" and not has_result()):
        sys.exit("the command failed")
    return taken


if __name__ == "__main__":
    orders, cache = job(), Path("cache")
    if orders.warm:
        seconds(["check", "dod"], cache)
    answer(sent=1, arrived=1, seconds=seconds(orders.arguments, cache))
