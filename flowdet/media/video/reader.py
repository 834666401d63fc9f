"""What video files and cameras share: telling them apart, opening them with libav, and their frames.

PyAV is imported where it is used, since a run over stills should not pay for it. Its log stays off, as
it is by default, and its errors are quoted without their URL: either could show a password.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import hide_passwords
from flowdet.media.image.pixels import MAX_PIXELS, PortFormat, conform
from flowdet.media.video.suffixes import STREAMS, VIDEOS

POLL_S = 0.1  # the longest that a waiting source keeps the engine from stopping it


@dataclass(frozen=True)
class VideoOptions:
    lead: str  # the port whose clock the others are matched to
    pair: str = "auto"
    tolerance_s: float = 0.05
    offset_s: float = 0
    carry_on: bool = False
    silence_s: float = 3
    connect_s: float = 30
    give_up_s: float | None = None
    libav: Mapping[str, str] = field(default_factory=dict)
    max_pixels: int = MAX_PIXELS
    threads: int = 1

    def offset(self, port: str) -> float:
        return 0 if port == self.lead else self.offset_s


class TimedImage(NamedTuple):
    number: int
    time: float
    image: Any  # a frame of PyAV's or an array; or text that says why there is none


class FrameSet(NamedTuple):
    name: str
    time: float
    images: dict[str, Any]  # as in TimedImage; a silent camera's port is left out
    position: tuple[int, int] = (0, 0)  # to go on from after it: a clip, and its framesets so far


def is_url(place: str) -> bool:
    return re.match(r"[a-zA-Z][\w+]+://", place) is not None


def device_of(place: str) -> str | None:
    if place.isascii() and place.isdecimal() and not os.path.exists(place):
        return f"/dev/video{int(place)}"
    return place if re.match(r"/dev/(video|v4l/)", place) else None


def url_file_name(url: str) -> str:
    """The video file that a web address ends in, or "" where it is a stream."""
    found = re.fullmatch(r"(?:https?://[^/]+|file://)/(?:[^?#]*/)?([^/?#@]+)(?:[?#].*)?", url, re.IGNORECASE)
    return unquote(found[1]) if found and os.path.splitext(found[1])[1].lower() in VIDEOS - STREAMS else ""


def reason(error: Exception) -> str:
    if type(error).__name__ == "ExitError":  # how libav ends a wait that ran out
        return "it timed out"
    return hide_passwords(str(getattr(error, "strerror", None) or error))


def open_video(place: str, settings: VideoOptions, *, live: bool = False) -> tuple[Any, Any]:
    """A container and its video stream. Raises ValueError, OSError or one of PyAV's errors."""
    import av

    options = {"rtsp_transport": "tcp"} if place.lower().startswith("rtsp") else {}
    if live:  # by default libav studies a stream for five seconds
        options |= {"analyzeduration": "500000", "fpsprobesize": "0"}
    device = device_of(place) if live else None
    # PyAV 18 refuses a file whose tags are not UTF-8, unless told. Later ones read it, and lack the argument.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    container = av.open(
        device or (place if is_url(place) else f"file:{place}"),
        format="v4l2" if device else None,
        options={"max_pixels": str(min(settings.max_pixels, 2**31 - 1)), **options, **settings.libav},
        timeout=(max(10, settings.silence_s), settings.silence_s if live else 60),
        **lenient,
    )
    try:
        if (stream := container.streams.best("video")) is None or stream.codec_context is None:
            raise ValueError("it holds no video that can be decoded")
        decoder: Any = stream.codec_context
        if decoder.width:
            PortFormat(max_pixels=settings.max_pixels).check_size(decoder.width, decoder.height)
        decoder.options = {"max_pixels": str(min(settings.max_pixels * 2, 2**31 - 1))}  # it counts padding
        decoder.thread_count = settings.threads
        decoder.thread_type = "SLICE" if live else "AUTO"  # frame threads would each hold a frame back
    except ValueError:
        container.close()
        raise
    return container, stream


class FrameConverter:
    """One port's decoded frames as arrays. It keeps libav's scaler, which is slow to set up."""

    def __init__(self, wanted: PortFormat) -> None:
        self._wanted = wanted
        self._scaler: Any = None

    def __call__(self, frame: Any) -> NDArray[Any]:
        if isinstance(frame, np.ndarray):
            return conform(frame, self._wanted)
        if self._scaler is None:
            from av.video.reformatter import VideoReformatter

            self._scaler = VideoReformatter()
        parts = frame.format.components
        if len(parts) == 1 and parts[0].bits > 8:  # radiometric thermal video
            layout = "gray16le"
        else:
            layout = "gray" if self._wanted.channels == 1 else "bgr24"
        image = self._scaler.reformat(frame, format=layout, dst_color_range="JPEG", threads=1).to_ndarray()
        if turns := round(frame.rotation / 90) % 4:
            image = np.ascontiguousarray(np.rot90(image, turns))
        return conform(image, self._wanted)


def paced(framesets: Iterable[FrameSet | None]) -> Iterator[FrameSet | None]:
    """Holds each frameset back until its time, counted from the first. None stands for "not yet"."""
    origin, last, step = None, 0.0, 0.0
    for frameset in framesets:
        if frameset is not None:
            if origin is None:
                origin = time.monotonic() - frameset.time
            elif frameset.time < last:  # the next clip
                origin += last + step - frameset.time
            else:
                step = frameset.time - last
            last = frameset.time
            while (wait := origin + frameset.time - time.monotonic()) > POLL_S:
                time.sleep(POLL_S)
                yield None
            time.sleep(max(0, wait))
        yield frameset
