"""The soak's graph: three kinds of source into replicas, a branch that skips, a join and one shared sink."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import flowdet

WORDS = 512  # 4 KiB, so that every array goes through shared memory
PATTERN = np.arange(WORDS, dtype=np.int64)
SKIP_EVERY = 7
SOURCES = ("listing", "stream", "camera")
ROW = np.dtype([(column, np.int64) for column in ("source", "index", "checksum", "total")])


def numbered(frame: flowdet.Frame, number: int) -> dict[str, Any]:
    return {"value": np.add(PATTERN, number, out=frame.empty(WORDS, np.int64))}


class Listing(flowdet.Source):
    outputs = ("value",)
    count: int

    def items(self) -> range:
        return range(self.count)

    def load(self, frame: flowdet.Frame, item: int) -> dict[str, Any]:
        return numbered(frame, 0)


class Number(flowdet.Node):
    """Numbers the listing's frames by counting them, so a wrong state shows in every later row."""

    inputs = outputs = ("value",)
    position = 0

    def process(self, frame: flowdet.Frame, value: np.ndarray) -> dict[str, Any]:
        self.position += 1
        return {"value": value + self.position - 1}

    def snapshot(self) -> int:
        return self.position

    def restore(self, state: int) -> None:
        self.position = state


class Stream(flowdet.Source):
    outputs = ("value",)
    count: int
    position = 0

    def frames(self) -> Iterator[dict[str, Any]]:
        while self.position < self.count:
            yield numbered(self.next_frame(), self.position)
            self.position += 1

    snapshot, restore = Number.snapshot, Number.restore


class Camera(flowdet.Source):
    outputs = ("value",)
    live = True

    def frames(self) -> Iterator[dict[str, Any]]:
        while not (self.out_dir / "stop").exists():
            time.sleep(0.01)
            yield numbered(self.next_frame(), self.next_frame().index)


def triple(value: np.ndarray) -> np.ndarray:
    return value * 3


def pass_most(frame: flowdet.Frame, value: np.ndarray) -> np.ndarray | None:
    return value if frame.index % SKIP_EVERY else None


@flowdet.function(optional=("right",))
def join(left: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    return left if right is None else left + right


class Tally(flowdet.Node):
    """Writes a row for each frame, with a running total over all sources."""

    inputs = ("value",)

    def setup(self) -> None:
        self.file = (self.out_dir / "rows.bin").open("ab", buffering=0)
        self.total = self.length = 0

    def process(self, frame: flowdet.Frame, value: np.ndarray) -> None:
        checksum = int(value @ PATTERN + value[0])
        self.total += checksum
        row = (SOURCES.index(frame.source), frame.index, checksum, self.total)
        self.length += self.file.write(np.array(row, ROW).tobytes())

    def snapshot(self) -> list[int]:
        return [self.total, self.length]

    def restore(self, state: list[int]) -> None:
        self.total, self.length = state
        self.file.truncate(self.length)


def checksums(index: np.ndarray) -> np.ndarray:
    """What arithmetic gives for these frames."""
    return np.where(index % SKIP_EVERY, 4, 3) * (PATTERN @ PATTERN + index * (PATTERN.sum() + 1))


def graph(frames_each: int) -> dict[str, Any]:
    def node(name: str, **keys: Any) -> dict[str, Any]:
        return {"type": f"{Path(__file__).resolve()}:{name}", **keys}

    merged = {"value": ["number", "stream", "camera"]}
    return {
        "nodes": {
            "listing": node("Listing", options={"count": frames_each}),
            "number": node("Number", inputs={"value": "listing"}),
            "stream": node("Stream", options={"count": frames_each}),
            "camera": node("Camera"),
            "left": node("triple", inputs=merged, replicas=2),
            "right": node("pass_most", inputs=merged),
            "join": node("join", inputs={"left": "left", "right": "right"}, replicas=2),
            "tally": node("Tally", inputs={"value": "join"}),
        }
    }
