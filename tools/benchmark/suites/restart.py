"""How long a site is blind when it is restarted. Its cameras are emulated by mediamtx and generated video."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program
from tools.still_films import film_parked

NAME = "flowdet"


def _under_3_s(text: str, figure: str) -> Target:
    return Target(text, lambda of: of(NAME, figure), at_most=3, unit=" s")


def restart(setup: Setup) -> Iterator[Contest]:
    """How long the other cameras are blind when a site is restarted with one camera's zones edited."""
    missing = [program for program in ("mediamtx", "ffmpeg") if not shutil.which(program)]
    restarts = setup.sized(8, 1)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        yield Contest(
            f"{restarts} restart(s) of site on three RTSP pairs of 640x480",
            {"films": {apart: film_parked(Path(folder), apart) for apart in (1, 2)}, "restarts": restarts},
            [Entrant(NAME, Program("restart"), skipped=f"it needs {missing[0]}" if missing else None)],
            [
                _under_3_s("the longest, with key frames 1 s apart", "longest_keys_1_s"),
                _under_3_s("the median, with key frames 2 s apart", "median_keys_2_s"),
                _under_3_s("the longest, with key frames 2 s apart", "longest_keys_2_s"),
                Target("events made by restarts", lambda of: of(NAME, "new_events"), at_most=0, unit=""),
            ],
            figure="longest_keys_2_s",
            unit="longest s blind, keys 2 s apart",
            also=["median_keys_2_s", "longest_keys_1_s", "median_keys_1_s", "stopping_s", "events_before"],
            once=True,
        )
