"""Nodes for tests of several sources."""

import os
import time

import numpy as np

import flowdet


class Camera(flowdet.Source):
    outputs = ("value",)
    live = True
    count: int = 10**9
    ms: float = 5
    raises_at: int | None = None
    unplugged: bool = False
    silent: bool = False

    def setup(self):
        if self.unplugged:
            raise OSError("no such device")

    def frames(self):
        for index in range(self.count):
            time.sleep(self.ms / 1000)
            if self.silent:
                yield None
                continue
            if index == self.raises_at:
                raise OSError("camera unplugged")
            self.next_frame().time = time.time()
            yield {"value": np.zeros((16, 16), np.uint8)}


def detect(frame, value, score: float = 0.5, hang: str = ""):
    while hang and frame.index >= 3 and os.environ.get(hang):
        time.sleep(0.1)
    return {
        "box": np.float32([[1, 2, 9, 9]]),
        "score": np.float32([score]),
        "class": np.int64([0]),
        "label": ["x"],
    }
