"""Stands in for the vendor's four modules, under Python 3.8. It logs the calls and gives planted records.

So it shows what flowdet asks and what it does with the answer, and nothing of how a board behaves.
"""

import json
from types import SimpleNamespace as Bag

import numpy as np

BuyiBackend, HostBackend, Layout = "BuyiBackend", "HostBackend", str


def logged(name, result=None):
    def call(*arguments):
        with open("calls.jsonl", "a") as log:
            print(json.dumps([name, *arguments], default=lambda one: "object"), file=log)
        return result

    return call


def value(shape=None, scale=None):
    dtype = Bag(getNormratio=lambda: Bag(data=[scale]))
    return Bag(tensorType=lambda: Bag(shape=shape, element_dtype=dtype))


def op(kind, inputs=(), outputs=()):
    return Bag(typeKey=lambda: kind, inputs=inputs, outputs=outputs)


def load_network(path):
    with open(path) as file:
        shapes = json.load(file)
    ops = [op("InputNode", outputs=[value(shape) for shape in shapes])]
    ops += [op("customop::ImageMakeNode") for _ in shapes]
    ops += [op("customop::DetPostNode", [value(scale=scale) for scale in (0.5, 0.25, 0.125)])]
    return Bag(ops=ops, lazyLoadParamsFromFile=logged("params"), view=lambda index: index)


class Tensor:
    def __init__(self, array, layout=None):
        self.array = array
        self.data = lambda: Bag(addr=lambda: 4096)
        self.waitForReady = lambda timeout: True

    def to(self, region):
        return self.array if region == "host" else self


def forward(tensors):
    logged("forward")(*([one.array.dtype.name, *one.array[0, 0, 0].tolist()] for one in tensors))
    # The middle head's first anchor at x 2, y 3: offsets of 0, objectness 8, and the second class at 12.
    row = [0, 0, 0, 0, 8, -99, 12, -99, 0, 0, 2, 0, 3, 0, 0, 0]
    return [Tensor(np.array(rows, np.int8).reshape(1, 1, -1, 16)) for rows in ([], [row], [])]


device = Bag(getMemRegion=str, defaultRegRegion=lambda: Bag(write=logged("write")), reset=logged("reset"))
Network = Bag(CreateFromJsonFile=load_network)
Device = Bag(Open=logged("Open", device), Close=logged("Close"))
HostDevice = Bag(Default=str, MemRegion=lambda: "host")
Session = Bag(Create=logged("Create", Bag(apply=logged("apply"), forward=forward)))
BuyiDevice = lambda device: Bag(mmuModeSwitch=logged("mmu"))  # noqa: E731
