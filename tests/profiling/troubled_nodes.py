"""Nodes that map, fail and crash, for the tests of profile.html."""

import os
import time
from pathlib import Path

import flowdet


class Files(flowdet.Source):
    outputs = ("value",)
    count: int = 80

    def items(self):
        return [Path(f"day/shot_{1000 + index}.jpg") for index in range(self.count)]

    def load(self, frame, item):
        return {"value": frame.index}


def split(value):
    return [value] * 3


def each_of_the_three_parts(value):
    time.sleep(0.004)
    return value


class Check(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True
    fails_from: int = 10**9
    crashes_at: int = -1
    raises_at: int = -1

    def process(self, frame, value):
        if frame.index == self.crashes_at:
            os._exit(3)
        if frame.index == self.raises_at:
            raise ValueError("a <b>bug</b>")
        if frame.index >= self.fails_from and frame.index % 2:
            raise flowdet.BadFrame("it is smudged")
        return {"value": value}
