"""What a site's cameras would send, made from the real clips: H.264 pairs, quiet or busy, in two sizes.

A burst of activity is two seconds of a clip, forwards and then backwards, so it begins and ends on one
picture. That picture, with a sensor's noise, is the quiet view. Each part is encoded once and then repeated.
"""

import tempfile
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from tools.still_films import NOISE, REAL_FOLDERS, real_pairs

RATE = 15
KEY_FRAME_EVERY = 2 * RATE
QUALITY = 28  # x264's CRF, at which a quiet view takes far less than the most bits, as with a camera's VBR
FOLDER = Path(
    tempfile.gettempdir(), "flowdet-site-films-1"
)  # kept between runs; raise it if the films change


class Stream(NamedTuple):
    width: int
    height: int
    kilobits: int  # a second, at the most


MAIN, SUBSTREAM = Stream(1920, 1080, 4096), Stream(640, 360, 512)

# Of 40 s, 4 are active.
QUIET = ("still",) * 4 + ("burst",) + ("still",) * 14
QUIET_S = 40
BUSY = ("burst",) * 5
BRIEF = ("burst",)


def film(clips: Path, name: str, stream: Stream, parts: Sequence[str]) -> dict[str, str]:
    """A file for "rgb" and one for "ir", of the real pair of that name."""
    stem = FOLDER / f"{Path(name).stem}-{stream.height}"
    if not all(Path(f"{stem}-still-{port}.mp4").exists() for port in REAL_FOLDERS):
        _encode_parts(stem, real_pairs(clips, name, RATE)[:KEY_FRAME_EVERY], stream)
    paths = {port: Path(f"{stem}-{''.join(part[0] for part in parts)}-{port}.mp4") for port in REAL_FOLDERS}
    for port, path in paths.items():
        if not path.exists():
            _join([Path(f"{stem}-{part}-{port}.mp4") for part in parts], path)
    return {port: str(path) for port, path in paths.items()}


def _encode_parts(stem: Path, pairs: list[dict[str, np.ndarray]], stream: Stream) -> None:
    FOLDER.mkdir(exist_ok=True)
    for port in REAL_FOLDERS:
        images = [pair[port] for pair in pairs]
        _encode(images + images[::-1], Path(f"{stem}-burst-{port}.mp4"), stream)
        _encode(images[:1] * KEY_FRAME_EVERY, Path(f"{stem}-still-{port}.mp4"), stream)


def _encode(images: Iterable[np.ndarray], path: Path, stream: Stream) -> None:
    coding = {"preset": "superfast", "tune": "zerolatency", "g": str(KEY_FRAME_EVERY), "sc_threshold": "0"}
    coding |= {"threads": "1", "crf": str(QUALITY)} | dict.fromkeys(
        ("maxrate", "bufsize"), f"{stream.kilobits}k"
    )
    rng, unfinished = np.random.default_rng(0), path.with_suffix(".part")
    with av.open(unfinished, "w", "mp4") as file:
        video = file.add_stream("libx264", RATE, coding, width=stream.width, height=stream.height)
        for image in images:
            wide = cv2.resize(image[60:420], (stream.width, stream.height))  # the 16:9 middle of 640x480
            planes = av.VideoFrame.from_ndarray(wide, "bgr24").to_ndarray(format="yuv420p")
            luma = planes[: stream.height]
            luma[:] = (luma + NOISE * rng.standard_normal(luma.shape, np.float32)).round().clip(0, 255)
            file.mux(video.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        file.mux(video.encode())
    unfinished.replace(path)


def _join(parts: Sequence[Path], path: Path) -> None:
    unfinished, number = path.with_suffix(".part"), 0
    with av.open(unfinished, "w", "mp4") as file:
        for part in parts:
            with av.open(part) as source:
                if not file.streams:
                    file.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda one: one.size, source.demux(video=0)):
                    packet.stream, packet.time_base = file.streams[0], Fraction(1, RATE)
                    packet.pts, packet.dts, packet.duration = number, number, 1
                    file.mux(packet)
                    number += 1
    unfinished.replace(path)
