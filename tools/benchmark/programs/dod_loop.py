"""The plain loop: read, infer on every core, decode, write."""

import time

from tools.benchmark.programs import plain
from tools.benchmark.programs.job import job

if __name__ == "__main__":
    network, pairs = plain.Network(job().cores, spin=True), list(plain.pairs())
    results = plain.Results(len(pairs))
    for pair in pairs:
        read_at = time.monotonic()
        tensors, geometry = plain.prepare(pair)
        results.add(read_at, network.boxes(network.heads(tensors), geometry))
    results.answer()
