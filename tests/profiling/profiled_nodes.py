"""Nodes whose time goes to one known line each. The tests find those lines by their comments."""

import asyncio
import time
from pathlib import Path

import numpy as np

import flowdet


class Numbers(flowdet.Source):
    outputs = ("value",)
    count: int = 150

    def items(self):
        return {f"picture-{index}": index for index in range(self.count)}

    def load(self, frame, item):
        return {"value": item}


def count_slowly():
    return sum([number * number for number in range(80_000)])  # hot: python


def python(value):
    count_slowly()
    return value


class OnThreads(flowdet.Node):
    inputs, stateless = ("value",), True

    def process(self, frame, value):
        time.sleep(0.04)  # hot: OnThreads


class Awaiting(flowdet.Node):
    inputs, stateless = ("value",), True

    async def process(self, frame, value):
        await asyncio.sleep(0.04)  # hot: Awaiting


class OnTheLoop(Awaiting):
    async def process(self, frame, value):
        await asyncio.sleep(0)
        sum([number * number for number in range(80_000)])  # hot: OnTheLoop


class UnsafeOnThreads(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True

    def process(self, frame, value):
        self.scratch = value
        time.sleep(0.02)
        return {"value": self.scratch}


class Native(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True

    def setup(self):
        self.matrix = np.ones((500, 500))

    def process(self, frame, value):
        product = self.matrix @ self.matrix  # hot: native
        return {"value": value + 0 * len(product)}

    def time_parts(self):
        return {"<b>multiply</b>": 3.0, "add": 1.0}


class Leaky(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True

    def setup(self):
        self.kept = []
        names = [Path(f"/proc/self/{file}").read_text() for file in ("comm", "cmdline")]
        (self.out_dir / "names").write_text("".join(names))

    def process(self, frame, value):
        self.kept.append(np.ones(1_000_000, np.uint8))
        time.sleep(0.03)  # hot: leaky
        if frame.index == 120:
            raise flowdet.BadFrame("it is <b>smudged</b>")
        return {"value": value}

    def time_parts(self):
        raise ValueError("no parts today")
