"""Nodes for the tests of `map`, `per_source`, `process` and `on_source_end`."""

import json
import os
import time

import numpy as np

import flowdet
from tests.cast import Faults


class Crops(flowdet.Source):
    outputs = ("crops", "names")
    counts: list[int]

    def items(self):
        return list(enumerate(self.counts))

    def load(self, frame, item):
        index, count = item
        crops = np.arange(count)[:, None, None] + np.full((count, 32, 32), 10 * index)
        return {"crops": crops, "names": [f"{index}-{number}" for number in range(count)]}


class Embed(Faults):
    inputs = ("crop", "name")
    outputs = ("row",)
    stateless = True
    meet: int = 0  # each item waits until this many have begun

    def process_batch(self, frames, crop, name):
        flowdet.tally(f"batches of {len(frames)}")
        for one, own in zip(crop, name, strict=True):
            assert one.shape == (32, 32)
            self.perhaps(int(one[0, 0]))
            (self.out_dir / f"begun-{own}").touch()
            while len(list(self.out_dir.glob("begun-*"))) < self.meet:
                time.sleep(0.005)
        return [{"row": [own, int(one[0, 0])]} for one, own in zip(crop, name, strict=True)]


class Count(Faults):
    """Written for one camera."""

    inputs = outputs = ("image",)
    per_source = True

    def setup(self):
        self.count = 0

    def process(self, frame, image):
        self.perhaps(frame.index)
        self.count += 1
        return {"image": np.full((2, 2), self.count)}

    def snapshot(self):
        return self.count

    def restore(self, state):
        self.count = state

    def close(self):
        (self.out_dir / f"{self.source_name}.json").write_text(json.dumps([self.count, os.getpid()]))


class Clips(Count):
    """Sums windows of four frames."""

    def setup(self):
        self.count = []

    def process(self, frame, image):
        self.count.append(int(image[0, 0]))
        return self.on_source_end(frame) if len(self.count) == 4 else None

    def on_source_end(self, frame):
        window, self.count = self.count, []
        if self.how == "bad":
            raise flowdet.BadFrame("too short")
        return {"image": np.full((2, 2), sum(window))} if window else None


class Where(flowdet.Node):
    """Records its process and its input's address, and passes on a fresh array."""

    inputs = outputs = ("image",)
    reuses: bool = False
    keeps: bool = False

    def setup(self):
        self.own, self.kept = np.empty((48, 48), np.int32), []

    def process(self, frame, image):
        assert not image.flags.writeable
        self.kept += [(image[1:], int(image[1, 0]))] * self.keeps
        assert all(view[0, 0] == was for view, was in self.kept)
        out = np.add(image, 1, out=self.own if self.reuses else None)
        flowdet.tally("calls")
        with (self.out_dir / f"{self.node_name}.jsonl").open("a") as file:
            print(json.dumps([os.getpid(), image.ctypes.data, out.ctypes.data]), file=file)
        return {"image": out}
