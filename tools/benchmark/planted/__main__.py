"""Profiles each planted graph, pastes the command that the profile advises, and compares.

A case passes if the verdict names the planted cause, the advised run comes within 5% of the predicted rate,
or 7% where the graph computes, and the second profile takes no advice back. Use an idle machine. The cases
are made for two cores, so the runs are kept to two.
"""

import argparse
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from tools.benchmark import enlarged
from tools.benchmark.planted.cases import Case, cases

RECORDED = Path(__file__).parents[3] / "tests/profiling/report/recorded.jsonl"
_NOT_FOR_THE_VERDICT = ("by_replica", "functions", "lines", "parts", "flame", "counts")


def make_clip(path: Path, codec: str, times: int) -> str:
    """Coarse noise that pans, at 1080p."""
    scene = np.random.default_rng(0).integers(0, 256, (45, 90, 3), np.uint8).repeat(24, 0).repeat(24, 1)
    with av.open(short := path.with_stem("short"), "w") as file:
        stream = file.add_stream(codec, 30, {"g": "30", "preset": "veryfast"} if codec == "libx264" else {})
        stream.width, stream.height = 1920, 1080
        for left in range(0, 210, 7):
            picture = np.ascontiguousarray(scene[:, left : left + 1920])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        file.mux(stream.encode())
    return str(enlarged.looped(short, path, times))


@contextlib.contextmanager
def busy_programs(count: int) -> Iterator[None]:
    # Linux may share the cores out by session, and then the programs of one would count as one.
    command = [sys.executable, "-c", "while True: pass"]
    programs = [subprocess.Popen(command, start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def profiled(command: str, folder: Path, out: str) -> dict[str, Any]:
    arguments = [sys.executable, "-m", *shlex.split(command), "--out", out]
    ran = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=120)
    if not (written := folder / out / "profile.json").exists():
        sys.exit(f"{command} gave no profile:\n{ran.stderr}")
    return json.loads(written.read_text())


def takes_back(first: list[str], second: list[str]) -> bool:
    """Whether later advice lowers a number that the earlier raised, or regroups its processes."""
    earlier = dict(setting.split("=") for setting in first)
    for key, value in (setting.split("=") for setting in second):
        if key in earlier and not (value.isdecimal() and int(value) > int(earlier[key])):
            return True
    return False


def attempt(case: Case, folder: Path) -> tuple[dict[str, Any], list[str], bool]:
    """The first profile, the table's row, and whether the case has passed."""
    (folder / "graph.yaml").write_text(json.dumps(case.graph))
    with busy_programs(case.rivals):
        first = profiled("flowdet profile graph.yaml", folder, "first")
    verdict, advice = first["verdict"], first["advice"]
    passed = case.is_named_by(first)
    said = " ".join(filter(None, [verdict["cause"], verdict["detail"], first["bottleneck"]]))
    row = [
        case.name,
        said + ("" if passed else " (WRONG)"),
        " ".join(advice["settings"]),
        f"{first['fps']:.1f}",
    ]
    if not advice["command"]:
        return first, [*row, "", "", "", ""], passed
    second = profiled(advice["command"], folder, "second")
    error = advice["predicted_fps"] / second["fps"] - 1
    is_near = abs(error) <= (0.07 if case.computes else 0.05)
    later = second["advice"]["settings"]
    is_stable = not takes_back(advice["settings"], later)
    row += [
        f"{advice['predicted_fps']:.1f}",
        f"{second['fps']:.1f}",
        f"{error:+.1%}{'' if is_near else ' (FAR)'}",
    ]
    return (
        first,
        [*row, " ".join(later) + ("" if is_stable else " (REVERSED)")],
        passed and is_near and is_stable,
    )


def for_the_verdict(case: Case, profile: dict[str, Any]) -> str:
    keys = ("seconds", "fps", "dropped_per_s", "latency_ms", "cores", "cores_used", "supervisor", "window")
    nodes = {
        name: {key: value for key, value in node.items() if key not in _NOT_FOR_THE_VERDICT}
        for name, node in profile["nodes"].items()
    }
    error = profile["error"] and profile["error"].splitlines()[0]
    summary = {key: profile[key] for key in (*keys, "devices")} | {"nodes": nodes}
    return json.dumps({"case": case.name, "error": error, "summary": summary}, separators=(",", ":"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark.planted", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="WORDS", help="only the cases whose names contain these")
    parser.add_argument("--record", action="store_true", help="store the figures, for the tests to judge")
    given = parser.parse_args()
    if given.record and given.only:
        parser.error("--record needs all the cases.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(
        "| Case | Verdict | Advice | Frames/s | Predicted | Measured | Error | Next advice |",
        "|---" * 8 + "|",
        sep="\n",
    )
    records, outcomes = [], []
    with tempfile.TemporaryDirectory(prefix="planted") as scratch:
        clips = [make_clip(Path(scratch, f"{codec}.mp4"), codec, 50) for codec in ("libx264", "mpeg2video")]
        for case in cases(*clips):
            if not given.only or any(words in case.name for words in given.only):
                profile, row, passed = attempt(case, Path(tempfile.mkdtemp(dir=scratch)))
                print(f"| {' | '.join(row)} |", flush=True)
                records.append(for_the_verdict(case, profile))
                outcomes.append(passed)
    if given.record:
        RECORDED.write_text("\n".join(records) + "\n")
    print(f"\n{sum(outcomes)} of {len(outcomes)} cases passed.")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
