"""Messages through three processes joined by multiprocessing.Queue."""

import multiprocessing

import numpy as np

from tools.benchmark.programs import messages
from tools.benchmark.programs.job import job


def pass_on(inbox, outbox) -> None:
    while (message := inbox.get()) is not None:
        outbox.put(message)
    outbox.put(None)


def receive(inbox) -> None:
    arrivals = messages.Arrivals()
    while (message := inbox.get()) is not None:
        arrivals.add(message)
    arrivals.answer()


if __name__ == "__main__":
    orders = job()
    first, second = (multiprocessing.Queue(orders.depth) for _ in range(2))
    others = [
        multiprocessing.Process(target=pass_on, args=(first, second)),
        multiprocessing.Process(target=receive, args=(second,)),
    ]
    for process in others:
        process.start()
    for turn in messages.turns():
        first.put(messages.write(np.empty(orders.size, np.uint8), *turn))
    first.put(None)
    for process in others:
        process.join()
