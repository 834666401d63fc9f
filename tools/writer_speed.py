"""Times the writer alone: python -m tools.writer_speed FORMAT EMBEDDING_LENGTH FRAMES."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from flowdet import Frame
from flowdet.nodes import Writer

BOXES = 20


def main(kind: str, length: int, frames: int) -> None:
    random, seconds = np.random.default_rng(0), []
    if kind == "parquet":  # it loads much at its first use, which is no cost of a frame
        import pyarrow.parquet

        pyarrow.array([1])
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(formats=[kind])
        writer.out_dir = Path(folder)
        writer.setup()
        for index in range(frames):
            boxes = {
                "box": random.random((BOXES, 4), np.float32) * 640,
                "score": random.random(BOXES, np.float32),
                "class": np.zeros(BOXES, int),
                "label": ["person"] * BOXES,
                **({"embedding": random.random((BOXES, length), np.float32)} if length else {}),
            }
            began = time.process_time()
            writer.process(Frame("read", index), boxes, {"width": 640, "height": 640})
            writer.snapshot()
            if index == frames - 1:
                writer.close()
            seconds.append(time.process_time() - began)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{np.mean(seconds) * 1e3:.2f} ms of CPU a frame, {max(seconds):.2f} s at most; "
        f"{size / 1e6:.1f} MB written; peak memory {peak:.0f} MiB"
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
