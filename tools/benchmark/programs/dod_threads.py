"""The board's design in threads: input workers, one for inference and one after it, joined by queues."""

import queue
import threading
import time

import cv2

from tools.benchmark.programs import plain
from tools.benchmark.programs.job import job

READERS = 4


def read(pairs: list[tuple[str, str]], prepared: queue.Queue) -> None:
    for pair in pairs:
        prepared.put((time.monotonic(), *plain.prepare(pair)))


def infer(count: int, network: plain.Network, prepared: queue.Queue, inferred: queue.Queue) -> None:
    for _ in range(count):
        read_at, tensors, geometry = prepared.get()
        inferred.put((read_at, network.heads(tensors), geometry))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    network, pairs = plain.Network(job().cores, job().spin), list(plain.pairs())
    prepared, inferred, results = queue.Queue(READERS), queue.Queue(READERS), plain.Results(len(pairs))
    for number in range(READERS):
        threading.Thread(target=read, args=(pairs[number::READERS], prepared), daemon=True).start()
    threading.Thread(target=infer, args=(len(pairs), network, prepared, inferred), daemon=True).start()
    for _ in pairs:
        read_at, heads, geometry = inferred.get()
        results.add(read_at, network.boxes(heads, geometry))
    results.answer()
