"""The least that detection on video must do: decode, resize the YUV planes into the tensor, run the network.

Each core has a process with frames of its own, so nothing is passed on or put in order. No box is decoded or
written. The network is flowdet's, in the form that flowdet runs it; without a `model`, a sleep stands in.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from flowdet.detection.letterbox import PAD_VALUE, fit, padded_size
from flowdet.model.backends import PACKED
from flowdet.model.backends.loading import backend_class
from flowdet.model.detector import open_detector
from flowdet.model.packing import laid_out, pack
from tools.benchmark.programs.job import answer, job

SIZE, STRIDE = 640, 32
RUNTIME, PROVIDER = "onnxruntime", "cpu"

Network = Callable[[list[np.ndarray]], object]


def pixels_of(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]


def tensors(path: str, layout: str = PACKED) -> Iterator[np.ndarray]:
    """Each frame of a YUV 4:2:0 clip as `imgmake` packs it. The same array is filled again every time."""
    with av.open(path) as container:
        stream, converter = container.streams.video[0], VideoReformatter()
        stream.codec_context.thread_count = 1
        place = fit(stream.height, stream.width, SIZE, stride=STRIDE)
        tensor = laid_out(np.full((1, *padded_size(place), 3), PAD_VALUE, np.uint8), layout)[0]
        inside = tensor[:, place["top"] :, place["left"] :]
        inside = inside[:, : place["resized_height"], : place["resized_width"]]
        small = av.VideoFrame(place["resized_width"], place["resized_height"], "yuv420p")
        for frame in container.decode(stream):
            for plane, target in zip(frame.planes, small.planes, strict=True):
                cv2.resize(pixels_of(plane), (target.width, target.height), pixels_of(target))
            small.colorspace, small.color_range = frame.colorspace, frame.color_range
            pack(converter.reformat(small, format="rgb24", threads=1).to_ndarray(), inside)
            yield tensor[None]


def network(model: str) -> Network:
    detector = open_detector(model)
    adapted = detector.adapted(RUNTIME, PROVIDER, layout=layout_for(model))
    return backend_class(RUNTIME, PROVIDER)(adapted, threads=1, provider=PROVIDER, settings={}).run


def layout_for(model: str | None) -> str:
    return open_detector(model).quickest_packing(RUNTIME, PROVIDER) if model else PACKED


def work(together: Barrier) -> tuple[int, float, float]:
    """How many frames this process did, and when it began and ended."""
    orders, done = job(), 0
    cv2.setNumThreads(1)
    run = network(orders.model) if orders.model else lambda inputs: time.sleep(orders.sleep_ms / 1000)
    layout = layout_for(orders.model)
    run([next(tensors(path, layout)) for path in orders.clips])
    together.wait()
    began = time.monotonic()
    for inputs in zip(*(tensors(path, layout) for path in orders.clips), strict=True):
        run(list(inputs))
        done += 1
    return done, began, time.monotonic()


if __name__ == "__main__":
    orders = job()
    with av.open(orders.clips[0]) as container:
        sent = container.streams.video[0].frames * orders.cores
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(orders.cores) as pool:
        together = manager.Barrier(orders.cores)
        shares = [pool.submit(work, together) for _ in range(orders.cores)]
        done, began, ended = zip(*(share.result() for share in shares), strict=True)
    answer(sent=sent, arrived=sum(done), rate=sum(done) / (max(ended) - min(began)))
