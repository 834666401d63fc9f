"""H.264 files of fixed cameras, generated or real, for the motion benchmark and the site's soak."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from flowdet.media.synthetic.scenes import Street
from flowdet.media.synthetic.still_camera import RATE, watch

KILOBITS = 512  # a second, at the most; usual for a camera's second stream
NOISE = 2  # grey levels
REAL_FOLDERS = {"rgb": "visible", "ir": "infrared"}


def film_street(folder: Path, seed: int, frames: int, period: int, shrink: int = 1) -> dict[str, str]:
    """A file for "rgb" and one for "ir". `shrink` divides their sides and their rate."""
    framesets = islice(watch(list(REAL_FOLDERS), frames, seed, period=period), 0, None, shrink)
    pairs = (frameset.images for frameset in framesets)
    return _film(folder / f"street{seed}", pairs, shrink, KILOBITS // shrink**3)


def film_parked(folder: Path, key_every_s: int) -> dict[str, str]:
    """A car that stands in the street for four seconds."""
    parked = Street(2).pictures(0, 0.4)
    return _film(folder / f"parked{key_every_s}", [parked] * (4 * RATE), 1, KILOBITS, key_every_s)


def film_there_and_back(folder: Path, clips: Path, name: str, shrink: int) -> dict[str, str]:
    """A real pair of clips, forwards and then backwards, so that a loop of it has no cut."""
    pairs = real_pairs(clips, name, RATE // shrink)
    return _film(folder / f"busy-{Path(name).stem}", pairs + pairs[::-1], shrink, KILOBITS // shrink**2)


def film_frozen(folder: Path, clips: Path, name: str, shrink: int, frames: int) -> dict[str, str]:
    """The middle frame of a real pair of clips, in which only a sensor's noise moves."""
    pairs, rng = real_pairs(clips, name, RATE // shrink), np.random.default_rng(0)

    def noisy(image: np.ndarray) -> np.ndarray:
        noise = rng.normal(0, NOISE * shrink, (*image.shape[:2], 1))  # shrinking averages it away again
        return (image + noise).round().clip(0, 255).astype(np.uint8)

    frozen = ({port: noisy(image) for port, image in pairs[len(pairs) // 2].items()} for _ in range(frames))
    return _film(folder / f"frozen-{Path(name).stem}", frozen, shrink, KILOBITS // shrink**2)


def real_pairs(clips: Path, name: str, rate: int) -> list[dict[str, np.ndarray]]:
    images = {}
    for port, part in REAL_FOLDERS.items():
        with av.open(clips / part / name) as clip:
            every = round(clip.streams.video[0].average_rate / rate)
            frames = islice(clip.decode(video=0), 0, None, every)
            images[port] = [frame.to_ndarray(format="bgr24") for frame in frames]
    return [dict(zip(images, pair, strict=True)) for pair in zip(*images.values(), strict=False)]


def _film(
    stem: Path, pairs: Iterable[dict[str, np.ndarray]], shrink: int, kilobits: int, key_every_s: int = 2
) -> dict[str, str]:
    paths = {port: f"{stem}-{port}.mp4" for port in REAL_FOLDERS}
    rate = RATE // shrink
    coding = {"preset": "superfast", "tune": "zerolatency", "g": str(key_every_s * rate), "threads": "1"}
    coding |= dict.fromkeys(("maxrate", "bufsize"), f"{kilobits}k")
    with ExitStack() as stack:
        files = {port: stack.enter_context(av.open(path, "w")) for port, path in paths.items()}
        for file in files.values():
            file.add_stream("libx264", rate, coding, width=640 // shrink, height=480 // shrink)
        for pair in pairs:
            for port, image in pair.items():
                small = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
                frame = av.VideoFrame.from_ndarray(small, "bgr24" if small.ndim == 3 else "gray")
                files[port].mux(files[port].streams[0].encode(frame))
    return paths
