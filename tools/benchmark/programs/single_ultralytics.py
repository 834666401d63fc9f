"""Ultralytics' predict, streaming pictures or a video, on a YOLOv5 export.

It reads only its newer models' layout, so the output is turned into that before its own NMS. Only the cells
that can pass are turned.
"""

import contextlib
import time
from pathlib import Path

import cv2
import torch
from ultralytics import YOLO, settings
from ultralytics.models.yolo.detect import DetectionPredictor

from tools.benchmark.programs import plain
from tools.benchmark.programs.job import job


class OlderLayout(DetectionPredictor):
    def setup_model(self, *arguments, **keywords):
        super().setup_model(*arguments, **keywords)
        try:
            import torchvision  # noqa: F401
        except (ImportError, RuntimeError):  # beside a CPU-only torch; Ultralytics then uses its own NMS
            self.done_warmup = True  # for ONNX on a CPU, that import is all that its warm-up does

    def setup_source(self, source):
        with contextlib.suppress(ImportError, RuntimeError):  # For a video, it ends by importing torchvision.
            super().setup_source(source)
        self.vid_writer = {}

    def postprocess(self, preds, *arguments, **keywords):
        passing = preds[0][:, 4] > plain.CONF
        cells = preds[0][passing] if passing.any() else preds[0][:1]
        turned = torch.cat([cells[:, :4], cells[:, 4:5] * cells[:, 5:]], 1).T[None]
        return super().postprocess(turned, *arguments, **keywords)


if __name__ == "__main__":
    settings.update(sync=False)
    orders = job()
    if source := getattr(orders, "video", None):
        video = cv2.VideoCapture(source)
        first, sent = video.read()[1], int(video.get(cv2.CAP_PROP_FRAME_COUNT))
    else:
        files = [rgb for rgb, _ in plain.pairs()]
        source, first, sent = "files.txt", files[0], len(files)
        Path(source).write_text("\n".join(files))  # Given a list, it would decode them all before the start.
    model = YOLO(orders.model, task="detect")
    options = {"conf": plain.CONF, "iou": plain.IOU, "device": "cpu", "verbose": False}
    model.predict(first, predictor=OlderLayout, **options)
    torch.set_num_threads(orders.torch_threads)
    results, began = plain.Results(sent), time.monotonic()
    for result in model.predict(source, stream=True, **options):
        results.add(began, result.boxes.data.tolist())
    results.answer()
