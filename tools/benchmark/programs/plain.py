"""DOD as a careful user would write it with OpenCV and onnxruntime. Every peer is built from these steps."""

import ast
import json
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from tools.benchmark.programs.job import answer, job

SIZE, CONF, IOU = 640, 0.25, 0.45


def pairs() -> Iterator[tuple[str, str]]:
    orders = job()
    names = sorted(path.name for path in Path(orders.rgb).iterdir())
    return ((f"{orders.rgb}/{name}", f"{orders.ir}/{name}") for name in names * orders.repeat)


def _letterbox(image: np.ndarray) -> tuple[np.ndarray, list[float]]:
    height, width = image.shape[:2]
    scale = SIZE / max(height, width)
    size = round(width * scale), round(height * scale)
    left, top = (SIZE - size[0]) // 2, (SIZE - size[1]) // 2
    border = top, SIZE - size[1] - top, left, SIZE - size[0] - left
    padded = cv2.copyMakeBorder(cv2.resize(image, size), *border, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return padded, [scale, left, top]


def prepare(pair: tuple[str, str]) -> tuple[np.ndarray, list[float]]:
    """Both tensors as one array [2,3,H,W], and the way back to the picture."""
    tensors = np.empty((2, 3, SIZE, SIZE), np.float32)
    rgb, geometry = _letterbox(cv2.imread(pair[0]))
    ir, _ = _letterbox(cv2.imread(pair[1], cv2.IMREAD_GRAYSCALE))
    for plane, pixels in zip(
        tensors.reshape(6, SIZE, SIZE), [*cv2.split(rgb)[::-1], ir, ir, ir], strict=True
    ):
        np.multiply(pixels, np.float32(1 / 255), out=plane)
    return tensors, geometry


class Network:
    def __init__(self, threads: int, spin: bool = False) -> None:
        """Spinning helps a runtime that has the cores to itself, and hurts one that shares them."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        self.session = onnxruntime.InferenceSession(job().model, options)
        anchors = self.session.get_modelmeta().custom_metadata_map["anchors"]
        self.anchors = np.array(ast.literal_eval(anchors), np.float32)
        self.heads(np.zeros((2, 3, SIZE, SIZE), np.float32))

    def heads(self, tensors: np.ndarray) -> list[np.ndarray]:
        return self.session.run(None, {"rgb": tensors[:1], "ir": tensors[1:]})

    def boxes(self, heads: list[np.ndarray], geometry: list[float]) -> list[list[float]]:
        """Rows of x, y, width, height, score and class. Only cells that can pass are decoded."""
        found = []
        for head, anchors in zip(heads, self.anchors, strict=True):
            cells = head.reshape(len(anchors), -1, *head.shape[2:])
            anchor, y, x = np.nonzero(cells[:, 4] > np.log(CONF / (1 - CONF)))
            rows = 1 / (1 + np.exp(-cells[anchor, :, y, x]))
            centre = (2 * rows[:, :2] - 0.5 + np.stack([x, y], 1)) * SIZE / head.shape[2]
            size = (2 * rows[:, 2:4]) ** 2 * anchors[anchor]
            score, kind = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)
            found.append(np.column_stack([centre - size / 2, size, score, kind]))
        rows = np.concatenate(found)
        kept = cv2.dnn.NMSBoxesBatched(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int32), CONF, IOU)
        rows = rows[np.array(kept, int)]
        rows[:, :2] -= geometry[1:]
        rows[:, :4] /= geometry[0]
        return rows.tolist()


class Results:
    """Writes a line a frame, and times the run as flowdet's report does: first read to last result."""

    def __init__(self, sent: int) -> None:
        self.sent, self.arrived, self.boxes = sent, 0, 0
        self.first_read, self.last_done = float("inf"), 0.0
        self.file = Path("detections.jsonl").open("w", buffering=1)  # noqa: SIM115

    def add(self, read_at: float, boxes: list[list[float]]) -> None:
        print(json.dumps(boxes), file=self.file)
        self.arrived, self.boxes = self.arrived + 1, self.boxes + len(boxes)
        self.first_read, self.last_done = min(self.first_read, read_at), time.monotonic()

    def answer(self) -> None:
        self.file.close()
        rate = self.arrived / (self.last_done - self.first_read)
        answer(sent=self.sent, arrived=self.arrived, rate=rate, boxes=self.boxes)
