"""A stream that has ended holds nothing of the caller's, with no help from the garbage collector."""

import contextlib
import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pytest

import flowdet


def brighter(image):
    return image + 1


def shared_files():
    found = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            found += [descriptor] if "memfd:flowdet" in os.readlink(descriptor) else []
    return found


@pytest.mark.parametrize("executor", ["process", "inline"])
@pytest.mark.parametrize("wanted", [1, 100])
def test_frames_and_shared_memory_go_when_the_stream_ends(tmp_path, executor, wanted):
    graph = flowdet.Graph()
    graph.add("brighter", brighter, inputs={"image": "feed"})
    frames = [np.zeros(5000) for _ in range(50)]
    references = [weakref.ref(frame) for frame in frames]
    gc.collect()
    before = shared_files()
    gc.disable()
    try:
        with flowdet.stream(graph, frames, out=tmp_path, executor=executor) as results:
            assert len(list(zip(range(wanted), results, strict=False))) == min(wanted, 50)
        del frames
        assert not any(reference() is not None for reference in references)
        assert set(shared_files()) <= set(before)
    finally:
        gc.enable()
