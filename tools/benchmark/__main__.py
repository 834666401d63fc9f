"""Runs flowdet and its peers in turn on the same input, and prints medians, spread and ratios.

Tables go to stdout and each turn's figure to stderr. The exit status is 1 if a program failed or lost some of
its input; a missed target is only printed. The peers are in requirements.txt, beside this file.
"""

import argparse
import json
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from flowdet import __version__
from flowdet.platform import machine
from tools.benchmark import tables
from tools.benchmark.contest import Setup
from tools.benchmark.launch import Launcher
from tools.benchmark.suites import (
    bridge,
    cameras,
    cluster,
    concurrency,
    detection,
    engine,
    hd,
    lone,
    motion,
    pipeline,
    restart,
    scaling,
)

WITHOUT_DATA = [engine.transport, engine.latency, engine.overhead, engine.scale, detection.startup]
WITHOUT_DATA += [pipeline.serving, pipeline.loading, cameras.cameras, scaling.supervisor, scaling.sampling]
WITHOUT_DATA += [bridge.bridge, concurrency.concurrency, restart.restart]
WITH_DATA = [
    detection.board,
    detection.shipped,
    detection.video,
    detection.same,
    detection.single,
    hd.hd,
    lone.lone,
    motion.motion,
    cluster.ray,
    scaling.scaling,
]
SUITES = {suite.__name__: suite for suite in (*WITHOUT_DATA, *WITH_DATA)}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmark",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:11} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="all of them by default")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="the peers' interpreter")
    parser.add_argument("--rounds", type=int, metavar="N", help="3 by default")
    parser.add_argument("--only", metavar="NAME", help="only the entrants whose name contains this")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also runs that checkout's flowdet")
    parser.add_argument("--quick", action="store_true", help="one short round: shows only that it all runs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's figures there")
    parser.add_argument("--plots", type=Path, default=Path("runs"), metavar="DIR", help="runs by default")
    given = parser.parse_args()
    if unknown := [name for name in given.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]}. Choose from: {', '.join(SUITES)}.")
    if not (peers := shutil.which(given.peers)):
        parser.error(f"--peers: {given.peers} is not a program. Give the python of the peers' environment.")
    if given.against and not (given.against / "tools/benchmark").is_dir():
        parser.error(f"--against: {given.against} is no checkout of flowdet. Make one with git worktree add.")
    if given.rounds is not None and given.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    given.peers, given.rounds = os.path.abspath(peers), given.rounds or (1 if given.quick else 3)
    return given


def hardware(cores: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"flowdet {__version__}, Python {platform.python_version()}, {cores} cores of {processor}"


def main() -> int:
    given, began, data = arguments(), time.monotonic(), os.environ.get("FLOWDET_TEST_DATA")
    against = given.against and given.against.resolve()
    setup = Setup(Path(data).resolve() if data else None, machine.cores(), given.quick, given.plots, against)
    print(f"{hardware(setup.cores)}; load {os.getloadavg()[0]:.1f}; medians of {given.rounds} round(s).\n")
    outcomes, failed = {}, False
    with tempfile.TemporaryDirectory(prefix="bench") as cache:
        launcher = Launcher(given.peers, Path(cache))
        for name in given.suites or SUITES:
            if SUITES[name] in WITH_DATA and not (setup.data and setup.data.is_dir()):
                print(f"The suite {name} was skipped: set FLOWDET_TEST_DATA to the folder of real data.\n")
                continue
            for contest in SUITES[name](setup):
                print(f"{name}: {contest.title}", file=sys.stderr)
                if against:
                    contest.add_twins(against)
                for entrant in contest.entrants:
                    if given.only and given.only not in entrant.name:
                        entrant.skipped = "left out by --only"
                contest.hold(launcher, given.rounds)
                print(tables.markdown(contest), flush=True)
                outcomes.setdefault(name, []).append(tables.outcome(contest))
                failed |= any(entrant.failed for entrant in contest.entrants)
    if given.json:
        record = {"version": 1, "hardware": hardware(setup.cores), "quick": given.quick, "suites": outcomes}
        given.json.write_text(json.dumps(record, indent=2) + "\n")
    print(f"That took {time.monotonic() - began:.0f} s.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
