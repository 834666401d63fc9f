"""A user's nodes, written from the manual."""

import os
import time

import numpy as np

import flowdet


def found(number):
    return {
        "box": np.array([[number, 0, number + 8, 16]], np.float32),
        "score": np.array([0.5], np.float32),
        "class": np.array([number % 2]),
        "label": [("cat", "dog")[number % 2]],
    }


class MovesAfter(flowdet.Source):
    """Moves its position after the yield."""

    outputs = ("detections",)
    first: int = 0
    count: int = 8

    def setup(self):
        self.position = 0

    def frames(self):
        while self.position < self.count:
            self.next_frame().name = f"frame{self.position}"
            yield {"detections": found(self.first + self.position)}
            self.position += 1

    def snapshot(self):
        return self.position

    def restore(self, state):
        self.position = state


class MovesBefore(MovesAfter):
    """Moves its position before the yield."""

    def frames(self):
        while self.position < self.count:
            self.next_frame().name = f"frame{self.position}"
            self.position += 1
            yield {"detections": found(self.first + self.position - 1)}


class Listed(flowdet.Source):
    """A listing whose second item is unreadable."""

    outputs = ("detections",)

    def items(self):
        return {f"item{number}": number for number in range(8)}

    def load(self, frame, item):
        if item == 1:
            raise flowdet.BadFrame("unreadable")
        return {"detections": found(item)}


class Camera(flowdet.Source):
    """Live, and so without a position. It gives too few frames to fill the window, so none is dropped."""

    outputs = ("detections",)
    live = True

    def frames(self):
        for number in range(3):
            time.sleep(0.02)
            yield {"detections": found(number)}


class Total(flowdet.Node):
    """Adds a column that depends on every frame before, with a snapshot of each kind of plain value."""

    inputs = outputs = ("detections",)

    def setup(self):
        self.state = {"sum": np.zeros(2, np.int64), "seen": set(), "last": (None, b"")}

    def process(self, frame, detections):
        self.state["sum"] = self.state["sum"] + [int(detections["box"][0, 0]), 1]
        self.state["seen"].add(detections["label"][0])
        (before, _), self.state["last"] = self.state["last"], (frame.index, b"\xff")
        total = f"{self.state['sum'].tolist()} {len(self.state['seen'])} {before}"
        return {"detections": {**detections, "total": [total]}}

    def snapshot(self):
        return self.state

    def restore(self, state):
        self.state = {**state, "seen": set(state["seen"])}


@flowdet.function(stateless=True)
def stall(frame, detections) -> None:
    """Holds the journal back while the writer goes on, in a run that is about to be killed."""
    if frame.index >= 3 and os.environ.get("STALL"):
        time.sleep(600)


def ticks():
    while True:
        time.sleep(0.02)
        flowdet.tally("ticks")
        yield np.full((32, 32, 3), 128, np.uint8)


def nothing(image):
    return found(0)
