"""Nodes for the dashboard's tests. A test steers them by making files in the run folder."""

import itertools
import os
import threading
import time

import numpy as np

import flowdet
from flowdet.node import Traits

HOSTILE = "<img src=x onerror=alert(1)>"


class Cameras(flowdet.Source):
    outputs = ("rgb", "ir")
    live = True
    traits = Traits(warning_tallies={"dazzled": "is dazzled by the sun."})
    ms: float = 10

    def frames(self):
        flowdet.note(f"cannot reach rtsp://admin:hunter2@127.0.0.1/ir {HOSTILE}")
        flowdet.tally(f'{HOSTILE}"')
        for index in itertools.count():
            time.sleep(self.ms / 1000)
            if (self.out_dir / "end").exists():
                return
            if (self.out_dir / f"unplug-{self.node_name}").exists():
                yield None
                continue
            if (self.out_dir / "sun").exists():
                flowdet.tally("dazzled")
            self.next_frame().name = f"{HOSTILE} é{index}"
            red = np.full((120, 160, 3), (0, 0, 200), np.uint8)
            yield {"rgb": red, "ir": np.full((120, 160), 90, np.uint8)}


class Finder(flowdet.Node):
    inputs, outputs = ("rgb",), ("detections",)
    stateless = True
    ms: float = 50
    leak_bytes: int = 0
    smudged_at: int | None = 0

    def setup(self):
        self.kept = []

    def process(self, frame, rgb):
        time.sleep(self.ms / 1000)
        self.kept.append(b"x" * self.leak_bytes)
        while (self.out_dir / f"hang-{self.node_name}").exists():
            time.sleep(0.05)
        if (self.out_dir / "die").exists():
            (self.out_dir / "die").unlink()
            os._exit(1)
        if (self.out_dir / "raise").exists():
            raise ValueError(f"no good: {HOSTILE}")
        if frame.index == self.smudged_at or (self.out_dir / "smudge").exists():
            raise flowdet.BadFrame("it is smudged")
        return {"detections": {"box": np.float32([[40, 40, 100, 100]])}}


class Siren(flowdet.Node):
    """It is called for no frame, so only its own thread can tell of its trouble."""

    inputs = ("never",)

    def setup(self):
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        while True:
            self.set_trouble(f"no power at {HOSTILE}" if (self.out_dir / "power-cut").exists() else None)
            time.sleep(0.02)

    def process(self, frame, never):
        raise AssertionError


def nothing(rgb):
    return None


def passing(frame, rgb):
    return rgb
