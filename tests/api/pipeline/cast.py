"""The nodes and helpers of the Pipeline's tests."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

import flowdet

BOTH = pytest.mark.parametrize("executor", ["process", "inline"])


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


def double(image):
    """A string is an order to misbehave, and a path is a file to wait for."""
    if isinstance(image, Path):
        image.with_suffix(".begun").touch()
        while not image.exists():
            time.sleep(0.005)
        return -1
    if isinstance(image, str):
        if image == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if image == "unreadable":
            return Unreadable()
        return {"pid": os.getpid, "unsendable": threading.Lock, "exit": sys.exit}[image]()
    return image * 2


class Batches(flowdet.Node):
    inputs, outputs, stateless = ("image",), ("size",), True

    def process_batch(self, frames, image):
        return [{"size": len(image) + 0 // number} for number in image]


class Stateful(flowdet.Node):
    inputs, outputs = ("image",), ("value",)
    fails_in: str = ""

    def setup(self):
        assert self.fails_in != "setup", "no licence"

    def process(self, frame, image):
        return {"value": double(image)}

    def close(self):
        assert self.fails_in != "close", "the upload was refused"


def graph(node=double, **keys):
    built = flowdet.Graph()
    built.add("work", node, inputs={"image": "feed"}, **keys)
    return built


def until(condition):
    while not condition():
        time.sleep(0.005)


def held(pipeline, gate):
    """A request that is in its node until the file `gate` exists."""
    future = pipeline.submit(image=gate)
    until(gate.with_suffix(".begun").exists)
    return future
