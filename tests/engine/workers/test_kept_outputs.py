"""What a node writes after it has sent an array never reaches the nodes that read it."""

import contextlib
import ctypes
import json

import numpy as np
import pytest

import flowdet
from tests.support import need

SIZE = 5000

# How to make a view, which takes `view[index] = value`.
VIEWS = {
    "itself": lambda array: array,
    "slice": lambda array: array[:10],
    "view of a view": lambda array: array.reshape(50, -1).T[0],
    "memoryview": memoryview,
    "memoryview of a slice": lambda array: memoryview(array[:10]),
    "array of a memoryview": lambda array: np.asarray(memoryview(array)),
    "strided": lambda array: np.lib.stride_tricks.as_strided(array),
    "ctypes": (ctypes.c_uint8 * SIZE).from_buffer,
    "dlpack": np.from_dlpack,
    "torch": lambda array: __import__("torch").from_numpy(array),
}
FROZEN_IN_A_GENERATOR = ("itself", "slice", "view of a view")


def filled(frame):
    array = frame.empty(SIZE, np.uint8)
    array[:] = frame.index
    return array


def scribble(view):
    with contextlib.suppress(ValueError):  # read-only
        view[0] = 99


class KeepsInAVariable(flowdet.Source):
    outputs = ("value",)
    view: str = "itself"

    def frames(self):
        for _ in range(4):
            array = filled(self.next_frame())
            view = VIEWS[self.view](array)
            outputs = {"value": {"array": array}}
            again = outputs  # noqa: F841  a holder that is reached twice counts once
            yield outputs
            scribble(view)


class Delegates(KeepsInAVariable):
    def frames(self):
        yield from super().frames()


class KeepsInAnAttribute(flowdet.Source):
    outputs = ("value",)
    view: str = "itself"
    kept = None

    def items(self):
        return range(4)

    def load(self, frame, item):
        if self.kept is not None:
            scribble(self.kept)
        array = filled(frame)
        self.kept = VIEWS[self.view](array)
        return {"value": {"array": array}}


class SendsOneArrayAgain(flowdet.Source):
    outputs = ("value",)

    def frames(self):
        self.view = filled(self.next_frame())[:]
        for index in range(4):
            self.view[:] = index
            yield {"value": {"array": self.view}}


class ReadsAtTheEnd(flowdet.Node):
    inputs = ("value",)

    def setup(self):
        self.arrays = []

    def process(self, frame, value):
        self.arrays.append(value["array"])

    def close(self):
        (self.out_dir / "seen.json").write_text(json.dumps([np.unique(one).tolist() for one in self.arrays]))


def copies_made(source, out, monkeypatch, executor="inline", process=None, **options):
    """Also checks that the reader saw what was sent."""
    copies, copyto = [], np.copyto
    monkeypatch.setattr(np, "copyto", lambda *arrays: copies.append(copyto(*arrays)))
    graph = flowdet.Graph()
    graph.add("make", source, options=options, replicas=1, process=process)
    graph.add("read", ReadsAtTheEnd, inputs={"value": "make"}, process=process)
    flowdet.run(graph, out=out, executor=executor)
    assert json.loads((out / "seen.json").read_text()) == [[0], [1], [2], [3]]
    return len(copies)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("source", [KeepsInAVariable, Delegates, KeepsInAnAttribute])
def test_a_kept_view_is_read_only_or_a_copy_is_sent(tmp_path, monkeypatch, source, view):
    if view == "torch":
        need("torch")
    free = source is not KeepsInAnAttribute and view in FROZEN_IN_A_GENERATOR
    assert copies_made(source, tmp_path, monkeypatch, view=view) == (0 if free else 4)


@pytest.mark.parametrize("view", ["itself", "slice", "memoryview", "ctypes", "dlpack"])
@pytest.mark.parametrize("source", [KeepsInAVariable, KeepsInAnAttribute])
def test_the_same_holds_for_a_reader_in_the_makers_process(tmp_path, monkeypatch, source, view):
    copies_made(source, tmp_path, monkeypatch, "process", process="both", view=view)


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_one_array_may_be_filled_and_sent_again_and_again(tmp_path, monkeypatch, executor):
    copies_made(SendsOneArrayAgain, tmp_path, monkeypatch, executor)


def test_an_output_that_is_not_kept_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setitem(VIEWS, "nothing", lambda array: None)
    assert copies_made(KeepsInAnAttribute, tmp_path, monkeypatch, view="nothing") == 0
