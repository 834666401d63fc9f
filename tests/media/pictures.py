"""Small pictures and detections for the tests of files and streams."""

import contextlib
from collections import Counter

import cv2
import numpy as np

from flowdet.detection.reader import Reader
from flowdet.node import Frame, listener


def picture(height=48, width=64, seed=0):
    """Smooth, so that JPEG keeps it, and different in every corner and channel."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def save(path, image=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture() if image is None else image)[1])
    return path


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def detections(count=2, **extra):
    boxes = np.array([[10, 20, 30, 40]], np.float32) + np.arange(count, dtype=np.float32)[:, None]
    return {
        "box": boxes,
        "score": np.float32([0.9, 0.8, 0.7][:count]),
        "class": np.arange(count),
        "label": ["person", "bicycle", "car"][:count],
        **extra,
    }


def reader(paths, **options):
    node = Reader(paths={port: str(path) for port, path in paths.items()}, **options)
    node.node_name = "gate"
    node.preflight()
    return node


def read_all(paths, **options):
    node = reader(paths, **options)
    return {name: node.load(Frame(name=name), item) for name, item in node.items()}


class Heard:
    def __init__(self):
        self.notes, self.counts, self.standing = [], Counter(), None

    def note(self, text):
        self.notes.append(text)

    def tally(self, name, amount):
        self.counts[name] += amount

    def trouble(self, node, source, reason):
        self.standing = reason

    @property
    def text(self):
        return "\n".join(self.notes)


@contextlib.contextmanager
def listening():
    token = listener.set(heard := Heard())
    try:
        yield heard
    finally:
        listener.reset(token)
