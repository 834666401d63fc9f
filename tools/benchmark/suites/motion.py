"""What `motion` saves on still cameras. They are emulated by generated video, so this needs no data."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from flowdet.media.synthetic.still_camera import PASSING_FRAMES, RATE
from tools.benchmark.contest import Contest, Entrant, Setup, Target, ratio
from tools.benchmark.launch import Program
from tools.still_films import film_street

SITE = Program("still_cameras")
WITH, WITHOUT = "flowdet with motion", "flowdet without"


def motion(setup: Setup) -> Iterator[Contest]:
    """How many still cameras a core serves with `motion` and without, and whether the events are the same."""
    frames, count = setup.sized(10 * PASSING_FRAMES, 30), setup.sized(2, 1)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        # With these seeds a person passes one camera, and a car the other.
        cameras = {f"camera{n}": film_street(Path(folder), 2 * n, frames, frames) for n in range(count)}
        for model in setup.sized(["dod-n-int8", "dod-t-int8"], ["dod-t-int8"]):
            yield Contest(
                f"site with {model} on {count} H.264 pair(s) of 640x480, active a tenth of the time",
                {
                    "cameras": cameras,
                    "model": model,
                    "rate": RATE,
                    "events": str(Path(folder, f"{model}.json")),
                },
                [Entrant(WITHOUT, SITE, {"motion": False}), Entrant(WITH, SITE, {"motion": True})],
                [
                    ratio(WITH, WITHOUT, at_least=3),
                    Target("events that differ", lambda of: of(WITH, "other_events"), at_most=0, unit=""),
                ],
                unit="cameras a core",
                also=["cpu_ms_a_frame", "detected_%", "events"],
                once=True,
            )
