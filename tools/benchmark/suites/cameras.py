"""Many cameras into one detector. They are emulated, so this needs no data."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program

CAMERAS = Program("cameras")
CLIP_RATE, CLIP_SECONDS = 5, 20


def _write_clip(path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", CLIP_RATE, {"preset": "ultrafast"}, width=320, height=240)
        ramp = np.tile(np.arange(320).astype(np.uint8), (240, 1))
        for index in range(CLIP_RATE * CLIP_SECONDS):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(ramp, index, 1), "gray")))
        container.mux(stream.encode())


def cameras(setup: Setup) -> Iterator[Contest]:
    """The start and the memory of 64 live sources, and how 16 share a detector."""
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        _write_clip(clip := Path(folder, "clip.mp4"))
        yield _many(setup, f"H.264 of 320x240 at {CLIP_RATE} frames/s", str(clip))
        if not setup.quick:
            yield _many(setup, "generated scenes of 640x480 at 30 frames/s", "synthetic")
    yield _sharing(setup)


def _many(setup: Setup, kind: str, place: str) -> Contest:
    count = setup.sized(64, 3)
    one, many = "1 camera", f"{count} cameras"
    return Contest(
        f"Cameras into one detector, {kind}: from the command until each has given a frame",
        # With automatic replicas, the detector's memory would be counted as the cameras'.
        {"place": place, "seconds": setup.sized(2, 0.2), "settings": ["*.replicas=1", "npu.threads=1"]},
        [Entrant(many, CAMERAS, {"cameras": count}), Entrant(one, CAMERAS, {"cameras": 1})],
        [
            Target(f"the start of {many}", lambda median: median(many), at_most=5, unit=" s"),
            Target(
                "each further camera, without shared buffers (anonymous PSS)",
                lambda median: (median(many, "mib") - median(one, "mib")) / (count - 1),
                at_most=10,
                unit=" MiB",
            ),
        ],
        figure="startup_s",
        unit="startup_s",
        also=["cpu_s", "mib"],
    )


def _sharing(setup: Setup) -> Contest:
    count = setup.sized(16, 2)
    return Contest(
        f"{count} equal cameras of 30 frames/s overload one detector: the furthest from the mean share",
        {"cameras": count, "place": "synthetic", "seconds": setup.sized(20, 0.5), "settings": ["size=320"]},
        [Entrant("flowdet", CAMERAS)],
        [Target("the furthest from the mean", lambda median: median("flowdet"), at_most=10, unit="%")],
        figure="off_mean_%",
        unit="off_mean_%",
        also=["frames_each", "dropped_%"],
    )
