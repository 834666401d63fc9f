"""Messages through three processes joined by iceoryx2, a bare transport.

A received sample cannot be published again, so the middle process copies.
"""

import ctypes
import multiprocessing
import os
import time

import iceoryx2 as iox2
import numpy as np

from tools.benchmark.programs import messages
from tools.benchmark.programs.job import job


def array_of(sample, size: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_uint8 * size).from_address(sample.payload_ptr), np.uint8)


class Link:
    """One process's way in and way out."""

    def __init__(self, run: int, position: int, everyone) -> None:
        self.orders = job()
        self.node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
        if position > 0:
            self.subscriber = self.service(f"{run}/{position - 1}").subscriber_builder().create()
        if position < 2:
            builder = self.service(f"{run}/{position}").publisher_builder()
            builder = builder.backpressure_strategy(iox2.BackpressureStrategy.RetryUntilDelivered)
            self.publisher = builder.initial_max_slice_len(self.orders.size).create()
        everyone.wait()

    def service(self, name: str):
        builder = self.node.service_builder(iox2.ServiceName.new(name))
        builder = builder.publish_subscribe(iox2.Slice[ctypes.c_uint8]).max_subscribers(1).history_size(0)
        builder = builder.enable_safe_overflow(False).subscriber_max_buffer_size(self.orders.depth)
        return builder.open_or_create()

    def receive(self):
        while (sample := self.subscriber.receive()) is None:
            time.sleep(self.orders.nap_s) if self.orders.nap_s else os.sched_yield()
        return sample, array_of(sample, self.orders.size)

    def loan(self):
        sample = self.publisher.loan_slice_uninit(self.orders.size)
        return sample, array_of(sample, self.orders.size)


def send(link: Link) -> None:
    for turn in messages.turns():
        sample, out = link.loan()
        if link.orders.in_place:
            messages.write(out, *turn)
        else:
            out[:] = messages.write(np.empty(link.orders.size, np.uint8), *turn)
        sample.assume_init().send()


def pass_on(link: Link) -> None:
    last = False
    while not last:
        received, message = link.receive()
        sample, out = link.loan()
        out[:], last = message, messages.is_last(message)
        received.delete()
        sample.assume_init().send()


def receive(link: Link) -> None:
    arrivals, last = messages.Arrivals(), False
    while not last:
        received, message = link.receive()
        last = arrivals.add(message)
        received.delete()
    arrivals.answer()


def take_part(run: int, position: int, everyone) -> None:
    link = Link(run, position, everyone)
    (send, pass_on, receive)[position](link)
    everyone.wait()


if __name__ == "__main__":
    run, barrier = time.time_ns(), multiprocessing.Barrier(3)
    processes = [multiprocessing.Process(target=take_part, args=(run, n, barrier)) for n in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
