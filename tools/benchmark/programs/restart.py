"""Restarts the graph site as a service manager would, each time with a zone of one camera edited.

A camera is blind from when its last frame leaves `track` until the first of the next run does. A new
connection must wait for a key frame, so the restarts are spread evenly over the time between two of those.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tests.media.films import Server, wait_for
from tools.benchmark.programs.job import answer, job

EDITED = "gate"
OTHERS = {"yard": 1, "shed": 2}  # each with the seconds between its key frames
SETTLING_S = 0.5
LAST_SETTLING_S = 4  # longer than a lost track is kept, so that a false `leave` would show
SEEN = Path("seen")
WITNESS = f"""
import os, time

def witness(frame, detections) -> None:
    with open({str(SEEN.absolute())!r}, "a") as file:
        print(os.environ["RUN_NUMBER"], frame.source, time.monotonic(), file=file)
"""
NODE = {"type": "witness.py:witness", "inputs": {"detections": "track.detections"}, "process": "events"}


def seen(number: int, camera: str) -> list[float]:
    lines = map(str.split, SEEN.read_text().split("\n")[:-1])
    return [float(at) for run, source, at in lines if (int(run), source) == (number, camera)]


def events() -> int:
    log = Path("run/events.jsonl")
    return log.read_text().count("\n") if log.exists() else 0


@contextlib.contextmanager
def running(server: Server, number: int) -> Iterator[None]:
    cameras: dict = {
        name: {port: server.url(f"{port}{key_every_s}") for port in ("rgb", "ir")}
        for name, key_every_s in ({EDITED: 1} | OTHERS).items()
    }
    right = 1 if number % 2 else 0.05  # so that the parked car is in the zone at every other run
    cameras[EDITED]["zones"] = {"drive": {"polygon": [[0, 0], [right, 0], [right, 1], [0, 1]]}}
    graph = {"extends": "site", "params": {"cameras": cameras}, "nodes": {"witness": NODE | {"device": "ps"}}}
    Path("farm.yaml").write_text(json.dumps(graph))
    command = [sys.executable, "-m", "flowdet", "run", "farm.yaml", "--out", "run", "--resume", "--quiet"]
    # An installed flowdet has its bytecode. Here the first run writes it.
    environment = os.environ | {"RUN_NUMBER": str(number), "PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen([*command, "--dashboard", "0"], env=environment) as run:
        try:
            wait_for(lambda: run.poll() is not None or all(seen(number, name) for name in cameras))
            if run.poll() is not None:
                sys.exit("The run has failed.")
            yield
        finally:
            run.terminate()


def measure(server: Server) -> None:
    restarts, key_every_s = job().restarts, max(OTHERS.values())
    stopping = []
    for number in range(restarts + 1):
        with running(server, number):
            if not number:
                wait_for(lambda: events() >= len(OTHERS))  # what is parked has entered their view
                before = events()
            time.sleep(LAST_SETTLING_S if number == restarts else SETTLING_S)
            time.sleep((key_every_s * number / restarts - time.monotonic()) % key_every_s)
            stopped_at = time.monotonic()
        stopping.append(time.monotonic() - stopped_at)
    figures = {}
    for name, apart_s in OTHERS.items():
        blind = [seen(number + 1, name)[0] - seen(number, name)[-1] for number in range(restarts)]
        figures[f"longest_keys_{apart_s}_s"] = max(blind)
        figures[f"median_keys_{apart_s}_s"] = statistics.median(blind)
    answer(
        sent=restarts,
        arrived=restarts,
        **figures,
        stopping_s=statistics.median(stopping),
        events_before=before,
        new_events=events() - before,
    )


if __name__ == "__main__":
    SEEN.touch()
    Path("witness.py").write_text(WITNESS)
    rtsp = Server(Path.cwd())
    try:
        rtsp.start()
        rtsp.loop(
            {f"{port}{apart}": film for apart, own in job().films.items() for port, film in own.items()}
        )
        measure(rtsp)
    finally:
        rtsp.stop()
