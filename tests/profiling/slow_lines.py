"""Nodes with one slow line each, of many kinds. The tests find those lines by their comments."""

import asyncio
import os
import re
import time

import numpy as np

import flowdet
from flowdet.engine.workers import stack_sampler
from flowdet.platform import py_spy

# The usual rate is kept low for its cost, and would leave each of a dozen nodes too few samples to judge by.
stack_sampler.MOST_RECORDED_A_CORE = stack_sampler.MOST_RECORDED_A_WORKER

NUMBERS = list(range(1000, 601_000))
EQUAL_NUMBERS = list(range(1000, 601_000))
MEMBERS = set(NUMBERS[:300_000])
LARGE = 7**120_000
ARRAY = np.ones(1_000_000)
TEXT = "ab" * 400_000
PATTERN = re.compile(r"[ab]c")
TURN_S = 0.1


def search(value):
    return -1 in NUMBERS  # hot: search


def copy(value):
    NUMBERS[:] + NUMBERS  # hot: copy
    return value


def keep(value):
    longer = NUMBERS + EQUAL_NUMBERS  # hot: keep
    return len(longer)


def multiply(value):
    product = LARGE * (LARGE + 1)  # hot: multiply
    return product.bit_length()


def repeat(value):
    return len("ab" * 10_000_000 + TEXT)  # hot: repeat


def compare(value):
    same = NUMBERS == EQUAL_NUMBERS  # hot: compare
    value += 1
    return same


def power(value):
    ARRAY**2.5 % 7  # hot: power


def union(value):
    MEMBERS | {value}  # hot: union


def match(value):
    found = PATTERN.search(TEXT)  # hot: match
    return bool(found)


def sleep(value):
    time.sleep(0.008)  # hot: sleep
    return value


async def coroutine(value):
    await asyncio.sleep(0)
    return -1 in NUMBERS  # hot: coroutine


def crash_once(frame, value):
    if frame.index == 3:
        os._exit(1)
    return -1 in NUMBERS  # hot: crash_once


class Turns(flowdet.Source):
    """Feeds its outputs in turns of equal time. The samples come by the second, so every node gets as many of
    them on any machine, however fast its line is there."""

    seconds: float = 1.0
    ports: tuple[str, ...] = ()

    @property
    def outputs(self):
        return self.ports

    def frames(self):
        until = time.monotonic() + self.seconds
        while (now := time.monotonic()) < until:
            yield {self.ports[int(now / TURN_S) % len(self.ports)]: 0}


class Twin(flowdet.Node):
    inputs = ("value",)
    first: bool = True

    async def process(self, frame, value):
        if self.first:
            _ = -1 in NUMBERS  # hot: first_twin
            return
        _ = -2 in NUMBERS  # hot: second_twin


class Unreadable(flowdet.Node):
    """Its worker finds a py-spy that is refused, as the real one is where ptrace is forbidden."""

    inputs = ("value",)

    def setup(self):
        refused = self.out_dir / "py-spy"
        refused.write_text("#!/bin/sh\necho 'Permission Denied: Try running again' >&2\nexit 1\n")
        refused.chmod(0o700)
        py_spy.find_program = lambda: str(refused)

    def process(self, frame, value):
        time.sleep(0.01)
