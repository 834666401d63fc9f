"""Nodes for the engine's tests: plain ones, and ones that misbehave on purpose."""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import flowdet


def first_time(folder, key, times=1):
    """True for the first few calls with a key, over all processes."""
    for attempt in range(times):
        try:
            (folder / f"mark-{key}-{attempt}").touch(exist_ok=False)
            return True
        except FileExistsError:
            continue
    return False


def misbehave(how):
    if how == "segfault" and sys.platform == "win32":  # where ctypes would catch it, on its own thread
        ctypes.windll.kernel32.CreateThread(None, 0, 8, None, 0, None)
        time.sleep(600)
    elif how == "segfault":
        ctypes.string_at(0)
    elif how == "kill":
        os.kill(os.getpid(), 9)
    elif how == "exit":
        os._exit(3)
    elif how == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif how == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
    elif how == "bad":
        raise flowdet.BadFrame("it is smudged")
    raise ValueError("no good")


class Faults(flowdet.Node):
    how: str = "kill"
    at: list[int] = []  # noqa: RUF012
    times: int = 1

    def perhaps(self, index):
        if index in self.at and first_time(self.out_dir, f"{self.node_name}-{index}", self.times):
            misbehave(self.how)


def picture(index, side=48):
    return np.full((side, side), index, np.int32)


class Ramp(flowdet.Source, Faults):
    outputs = ("image",)
    count: int = 20
    grow: int = 0
    ms: float = 0

    def frames(self):
        for index in range(self.count):
            self.perhaps(index)
            time.sleep(self.ms / 1000)
            yield {"image": picture(index, 48 + index * self.grow)}


class Camera(Ramp):
    live = True


class Replayable(Ramp):
    position = 0
    moves_first: bool = True

    def frames(self):
        while (index := self.position) < self.count:
            self.perhaps(index)
            self.position += self.moves_first
            yield {"image": picture(index)}
            self.position = index + 1

    def snapshot(self):
        return self.position

    def restore(self, state):
        self.position = state


class Listed(flowdet.Source, Faults):
    outputs = ("image",)
    count: int = 20

    def items(self):
        return [(f"item-{index}", index) for index in range(self.count)]

    def load(self, frame, item):
        self.perhaps(item)
        return {"image": picture(item)}


class Files(flowdet.Source):
    outputs = ("image",)
    folder: Path

    def items(self):
        return sorted(self.folder.iterdir())

    def load(self, frame, item):
        return {"image": picture(int(item.read_text()))}


class Add(Faults):
    inputs = outputs = ("image",)
    stateless = True
    amount: int = 0
    jitter_ms: float = 0
    skip_every: int = 0
    setup_faults: int = 0

    def setup(self):
        if first_time(self.out_dir, "setup", self.setup_faults):
            misbehave(self.how)

    def process(self, frame, image):
        out = frame.empty(image.shape, image.dtype)
        out[0] = -1  # so that a death leaves it half written
        self.perhaps(frame.index)
        time.sleep(self.jitter_ms * (frame.index * 7 % 5) / 4000)
        if self.skip_every and frame.index % self.skip_every == 0:
            return None
        return {"image": np.add(image, self.amount, out=out)}


class Gate(flowdet.Node):
    """Holds one frame until the file `open` is in the run folder."""

    inputs = outputs = ("image",)
    stateless = True
    at: int = 5

    def process(self, frame, image):
        if frame.index == self.at:
            (self.out_dir / "holding").touch()
            while not (self.out_dir / "open").exists():
                time.sleep(0.01)
        return {"image": image}


class Pair(flowdet.Node):
    inputs = ("left", "right")
    outputs = ("image",)
    stateless = True
    lenient: bool = False

    @property
    def optional(self):
        return ("right",) if self.lenient else ()

    def process(self, frame, left, right):
        return {"image": -left if right is None else left + right}


class Batched(Faults):
    inputs = outputs = ("image",)
    stateless = True

    def process_batch(self, frames, image):
        for frame in frames:
            self.perhaps(frame.index)
        flowdet.tally(f"batches of {len(frames)}")
        return [{"image": row} for row in np.stack(image) * 2]


class Total(Faults):
    """A running sum, which must come out exact."""

    inputs = outputs = ("image",)
    die_closing: bool = False

    def setup(self):
        self.sum = np.zeros(1, np.int32)

    def process(self, frame, image):
        self.sum += image[0, 0]
        self.perhaps(frame.index)
        return {"image": picture(self.sum[0])}

    def snapshot(self):
        return {"sum": self.sum}

    def restore(self, state):
        self.sum = state["sum"]

    def close(self):
        if self.die_closing and first_time(self.out_dir, "close"):
            misbehave("kill")
        (self.out_dir / "total").write_text(str(self.sum[0]))


class Forgetful(Faults):
    inputs = outputs = ("image",)

    def process(self, frame, image):
        self.perhaps(frame.index)
        return {"image": image}


class Log(Faults):
    """Writes a line a frame, once: its snapshot is the file's length."""

    inputs = ("image",)

    def setup(self):
        self.file = (self.out_dir / f"{self.node_name}.jsonl").open("ab")

    def process(self, frame, image):
        assert image.min() == image.max(), "a half-written or reused buffer"
        row = {"source": frame.source, "index": frame.index, "name": frame.name, "value": int(image[0, 0])}
        line = json.dumps(row | {"side": len(image)}).encode() + b"\n"
        self.file.write(line[:9])
        self.file.flush()
        self.perhaps(frame.index)
        self.file.write(line[9:])
        self.file.flush()

    def snapshot(self):
        return os.fstat(self.file.fileno()).st_size

    def restore(self, state):
        self.file.truncate(state)

    def close(self):
        self.file.close()


class History(flowdet.Node):
    """Keeps inputs, and passes on the one from `depth` frames ago."""

    inputs = outputs = ("image",)
    depth: int = 100

    def setup(self):
        self.kept = []

    def process(self, frame, image):
        self.kept.append(image[1:, ::2])
        return {"image": self.kept.pop(0)} if len(self.kept) > self.depth else None


class Facts(flowdet.Node):
    """Says where it runs, and where in which file its input lies."""

    inputs = outputs = ("image",)
    stateless = True

    def process(self, frame, image):
        import cv2

        address = image.ctypes.data
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, access, offset, _, inode, *name = line.split()
            start, end = (int(edge, 16) for edge in span.split("-"))
            if start <= address < end:
                where = [name[0], inode, int(offset, 16) + address - start, access]
        facts = {"index": frame.index, "where": where, "pid": os.getpid(), "threads": cv2.getNumThreads()}
        with (self.out_dir / f"{self.node_name}.jsonl").open("a") as file:
            print(json.dumps(facts | {"cpus": sorted(os.sched_getaffinity(0))}), file=file)
        return {"image": image}


class Exclusive(flowdet.Node):
    """Raises if another worker is inside at the same time."""

    inputs = outputs = ("image",)
    stateless = True

    def process(self, frame, image):
        (self.out_dir / "inside").touch(exist_ok=False)
        time.sleep(0.002)
        (self.out_dir / "inside").unlink()
        return {"image": image}


class Say(flowdet.Node):
    inputs = ("image",)

    def process(self, frame, image):
        print(frame.index, frame.name, image.mean())
