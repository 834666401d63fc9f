"""How long a site is blind when it is restarted. Its cameras are emulated by mediamtx and generated video."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from flowdet.media.synthetic.still_camera import RATE
from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program
from tools.still_films import film_parked

NAME = "flowdet"


def restart(setup: Setup) -> Iterator[Contest]:
    """How long the other cameras are blind when a site is restarted with one camera's zones edited."""
    missing = [program for program in ("mediamtx", "ffmpeg") if not shutil.which(program)]
    restarts = setup.sized(8, 1)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        yield Contest(
            f"{restarts} restart(s) of site on three RTSP pairs of 640x480, with a key frame every 2 s",
            {"films": film_parked(Path(folder), 4 * RATE), "restarts": restarts, "key_every_s": 2},
            [Entrant(NAME, Program("restart"), skipped=f"it needs {missing[0]}" if missing else None)],
            [
                Target("the longest blind time", lambda of: of(NAME), at_most=3, unit=" s"),
                Target("events made by restarts", lambda of: of(NAME, "new_events"), at_most=0, unit=""),
            ],
            figure="longest_s",
            unit="s blind, at the longest",
            also=["median_s", "shortest_s", "stopping_s", "events_before"],
            once=True,
        )
