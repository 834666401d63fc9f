"""The messages of the transport suites, made and counted the same way whoever carries them."""

import itertools
import time
from collections.abc import Iterator

import numpy as np

from tools.benchmark.programs.job import answer, job

HEADER_BYTES = 24  # three float64: the index, when it was ready to send, and whether it is the last
WARM_UP = 0.25  # of the sending time, left out of the figures


def turns() -> Iterator[tuple[int, bool]]:
    """Each message's index and whether it is the last: as fast as they are taken, or `rate` a second."""
    orders, began = job(), time.monotonic()
    rate, count = getattr(orders, "rate", None), getattr(orders, "count", None)
    for index in itertools.count():
        if rate:
            time.sleep(max(0.0, began + index / rate - time.monotonic()))
        last = index + 1 == count if count else time.monotonic() - began >= orders.seconds
        yield index, last
        if last:
            return


def write(message: np.ndarray, index: int, last: bool) -> np.ndarray:
    """Writes every byte, as a camera would."""
    message.fill(index % 256)
    message[:HEADER_BYTES].view(np.float64)[:] = index, time.monotonic(), last
    return message


def is_last(message: np.ndarray) -> bool:
    return bool(message[:HEADER_BYTES].view(np.float64)[2])


class Arrivals:
    """Only a message that is whole and in its place counts."""

    def __init__(self) -> None:
        self.orders = job()
        self.sent = self.arrived = self.timed = 0
        self.timed_from = self.first = self.latest = 0.0
        self.delays: list[float] | None = [] if getattr(self.orders, "rate", None) else None

    def add(self, message: np.ndarray) -> bool:
        """Returns whether that was the last."""
        now = time.monotonic()
        index, ready, last = message[:HEADER_BYTES].view(np.float64).tolist()
        if index >= self.sent and message.size == self.orders.size and message[-1] == index % 256:
            self.sent, self.arrived = int(index) + 1, self.arrived + 1
            self.first = self.first or now
            if now - self.first <= WARM_UP * self.orders.seconds:
                self.timed_from = now
            else:
                self.timed, self.latest = self.timed + 1, now
                if self.delays is not None:
                    self.delays.append(now - ready)
        return bool(last)

    def answer(self) -> None:
        figures = {"sent": self.sent, "arrived": self.arrived}
        if self.timed:
            figures["rate"] = self.timed / (self.latest - self.timed_from)
        if self.delays:
            figures["p50_ms"], figures["p99_ms"] = 1000 * np.percentile(self.delays, [50, 99])
        answer(**figures)
