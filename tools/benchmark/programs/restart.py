"""Restarts the graph site as a service manager would, each time with a zone of one camera edited.

A camera is blind from when its last frame leaves `track` until the first of the next run does. A new
connection must wait for a key frame, so the restarts are spread evenly over the time between two of those.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tests.media.films import Server, wait_for
from tools.benchmark.programs.job import answer, job

EDITED, OTHERS = "gate", ("yard", "shed")
SETTLING_S = 1  # at the least, for a restart to make its false events in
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
    cameras: dict = {name: {port: server.url(port) for port in job().films} for name in (EDITED, *OTHERS)}
    cameras[EDITED]["zones"] = {"fence": {"line": [0.01 * (number + 1), 0, 0.01, 0.1]}}
    graph = {"extends": "site", "params": {"cameras": cameras}, "nodes": {"witness": NODE | {"device": "ps"}}}
    Path("farm.yaml").write_text(json.dumps(graph))
    command = [sys.executable, "-m", "flowdet", "run", "farm.yaml", "--out", "run", "--resume", "--quiet"]
    with subprocess.Popen(["env", f"RUN_NUMBER={number}", *command, "--dashboard", "0"]) as run:
        try:
            wait_for(lambda: run.poll() is not None or all(seen(number, name) for name in cameras))
            if run.poll() is not None:
                sys.exit("The run has failed.")
            yield
        finally:
            run.terminate()


def measure(server: Server) -> None:
    restarts, key_every_s = job().restarts, job().key_every_s
    stopping = []
    for number in range(restarts + 1):
        with running(server, number):
            if not number:
                wait_for(events)  # what is parked has entered the view
                time.sleep(key_every_s)
                before = events()
            time.sleep(SETTLING_S)
            time.sleep((key_every_s * number / restarts - time.monotonic()) % key_every_s)
            stopped_at = time.monotonic()
        stopping.append(time.monotonic() - stopped_at)
    blind = [
        seen(number + 1, name)[0] - seen(number, name)[-1] for number in range(restarts) for name in OTHERS
    ]
    answer(
        sent=restarts,
        arrived=restarts,
        longest_s=max(blind),
        median_s=statistics.median(blind),
        shortest_s=min(blind),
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
        rtsp.loop(job().films)
        measure(rtsp)
    finally:
        rtsp.stop()
