"""Nodes that compute, wait, fail, crash or leak as they are told."""

import itertools
import os
import time

import flowdet

ADDITIONS_A_MS = 60_000  # roughly. The work is fixed, so its time follows the machine's speed.


def spend(compute_ms: float = 0, wait_ms: float = 0) -> None:
    sum(range(round(compute_ms * ADDITIONS_A_MS)))
    if wait_ms:
        time.sleep(wait_ms / 1000)


class Frames(flowdet.Source):
    """Gives frames for some seconds, so that every layout is timed for as long."""

    outputs = ("value",)
    seconds: float = 2.5
    fps: float | None = None
    compute_ms: float = 0
    wait_ms: float = 0
    each_of: int = 0
    """Gives a list of this many, for a `map`."""

    def frames(self):
        began = time.monotonic()
        for index in itertools.count():
            if self.fps:
                time.sleep(max(0, began + index / self.fps - time.monotonic()))
                self.next_frame().time = index / self.fps
            if time.monotonic() - began > self.seconds:
                return
            spend(self.compute_ms, self.wait_ms)
            yield {"value": [index] * self.each_of or index}


class Paced(Frames):
    traits = flowdet.Traits(paced=True)


class Polling(Frames):
    """Answers "not yet" until a frame is due."""

    def frames(self):
        began = time.monotonic()
        for index in range(round(self.seconds * self.fps)):
            while time.monotonic() < began + index / self.fps:
                time.sleep(0.002)
                yield None
            yield {"value": index}


class Camera(Frames):
    live = True


class Work(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True
    compute_ms: float = 0
    wait_ms: float = 0
    every: int = 1
    """Only one frame in this many gets the work, the failure or the crash."""
    fault: str | None = None
    leak_kb: int = 0

    def setup(self):
        self.leaked = []

    def process(self, frame, value):
        self.leaked.append(b"x" * (self.leak_kb << 10) or None)
        if frame.index % self.every == self.every - 1:
            spend(self.compute_ms, self.wait_ms)
            self.misbehave(frame)
        return {"value": value}

    def misbehave(self, frame):
        if self.fault == "fail":
            raise flowdet.BadFrame("planted")
        if self.fault == "raise":
            raise ValueError("planted")
        if self.fault == "crash" and not (mark := self.out_dir / f"crashed-{frame.index}").exists():
            mark.touch()
            os._exit(1)


class SlowToStart(Work):
    def setup(self):
        super().setup()
        time.sleep(0.5)


class InOrder(Work):
    stateless = False


class Batched(Work):
    """Its work is for each call, however many frames that has."""

    def process_batch(self, frames, value):
        spend(self.compute_ms, self.wait_ms)
        return [{"value": one} for one in value]
