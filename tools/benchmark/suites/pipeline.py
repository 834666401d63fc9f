"""A warm Pipeline, behind a service and in a training loop. These need no data."""

import tempfile
from collections.abc import Iterator

import cv2

from flowdet.media.synthetic.scenes import scene
from tools.benchmark.contest import Contest, Entrant, Setup, Target, ratio
from tools.benchmark.launch import Program

SERVING = Program("serving", tuned_malloc=False)  # the caller's process is the user's, as it comes
MAP = Program("loading_flowdet", tuned_malloc=False)
DATA_LOADER = Program("loading_torch", ("torch", "cv2", "psutil"), outside=True)
BATCH = 8


def serving(setup: Setup) -> Iterator[Contest]:
    """A Pipeline's requests: the cost of one, batches, and memory."""
    job = {"executor": "process", "shape": [480, 640, 3]}
    yield Contest(
        "One request at a time: a 640x480 picture to a node that does nothing, and its answer back",
        job | {"measure": "cost", "seconds": setup.sized(2, 0.2)},
        [
            Entrant("flowdet", SERVING),
            Entrant("flowdet, 1920x1080", SERVING, {"shape": [1080, 1920, 3]}),
            Entrant("flowdet, inline", SERVING, {"executor": "inline"}),
        ],
        [
            Target("a request", lambda median: median("flowdet"), at_most=1.5, unit=" ms"),
            Target("one of 1920x1080", lambda median: median("flowdet, 1920x1080"), at_most=1.5, unit=" ms"),
        ],
        figure="p50_ms",
        unit="p50_ms",
        also=["p99_ms"],
    )
    yield Contest(
        f"16 threads, each with one request at a time, to a node with batch: {BATCH}",
        job | {"measure": "batches", "clients": 16, "batch": BATCH, "count": setup.sized(1600, 80)},
        [Entrant("flowdet", SERVING)],
        [Target("the mean batch", lambda median: median("flowdet"), at_least=0.9 * BATCH, unit="")],
        figure="batch",
        unit="frames a batch",
    )
    count = setup.sized(100_000, 1000)
    yield Contest(
        f"Resident memory of all processes after {count:,} requests of 12 kB, and after the first tenth",
        job | {"measure": "memory", "shape": [64, 64, 3], "count": count},
        [Entrant("flowdet", SERVING)],
        [Target("growth", lambda median: median("flowdet") / median("flowdet", "early_mib"), at_most=1.05)],
        figure="mib",
        unit="MiB",
        also=["early_mib"],
        once=True,
    )


def loading(setup: Setup) -> Iterator[Contest]:
    """Pipeline.map beside torch's DataLoader, on the same decoding and resizing."""
    # A worker makes a whole batch, or else sends its pictures singly, for the caller to stack.
    prefetches = [{"prefetch": depth} for depth in setup.sized((2, 8), (2,))]
    large, small = ((1280, 1024), 640, 16), ((500, 375), 224, 32)
    for (width, height), side, batch in setup.sized([large, small], [small]):
        with tempfile.TemporaryDirectory(prefix="bench") as folder:
            for index in range(setup.sized(16, 2)):
                cv2.imwrite(f"{folder}/{index}.jpg", scene(index, size=(width, height)).rgb)
            yield Contest(
                f"JPEGs of {width}x{height} to batches of {batch} at {side}x{side}, {setup.cores} workers",
                {"folder": folder, "side": side, "batch": batch, "workers": setup.cores}
                | {"count": batch * setup.sized(16 * setup.cores, 1), "seconds": setup.sized(3, 0.01)},
                [
                    Entrant("flowdet", MAP, {"whole": True}),
                    Entrant("DataLoader", DATA_LOADER, {"whole": True}, prefetches),
                    Entrant("flowdet, singly", MAP, {"whole": False}),
                    Entrant("DataLoader, singly", DATA_LOADER, {"whole": False}, prefetches),
                ],
                [
                    ratio("flowdet", "DataLoader", at_least=1),
                    ratio("flowdet, singly", "DataLoader, singly", at_least=1),
                    ratio("flowdet, singly", "DataLoader"),
                ],
                unit="pictures/s",
                also=["cpu_ms"],
            )
