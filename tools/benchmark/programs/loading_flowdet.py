"""Batches of pictures from Pipeline.map: made whole in a worker, as DataLoader's are, or by the caller."""

import numpy as np

import flowdet
from tools.benchmark.programs.job import job
from tools.benchmark.programs.loading import in_batches, load, paths, time_epochs


def load_batch(frame, path, side: int = 0):
    batch = frame.empty((len(path), side, side, 3), np.uint8)
    for place, one in zip(batch, path, strict=True):
        place[:] = load(one, side)
    return batch


def load_one(path, side: int = 0):
    return load(path, side)


if __name__ == "__main__":
    given, files, graph = job(), paths(), flowdet.Graph()
    node = load_batch if given.whole else load_one
    graph.add("load", node, inputs={"path": "feed"}, options={"side": given.side}, replicas=given.workers)
    with flowdet.Pipeline(graph, inputs=["path"]) as pipeline:

        def loaded(items):
            return (result["load"] for result in pipeline.map(items))

        if given.whole:
            time_epochs(lambda: loaded(in_batches(files, given.batch)))
        else:
            time_epochs(lambda: map(np.stack, in_batches(loaded(files), given.batch)))
