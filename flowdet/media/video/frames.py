"""What video sources give: frames with their times, matched across the reader's ports."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

POLL_S = 0.1  # the longest that a waiting source keeps the engine from stopping it
_STAMP_ROUNDING_S = 0.001  # Matroska keeps times in milliseconds, so a frame may seem that much early
CLOCK_TIME = 1e9  # a camera's frames are timed from 1970, and so past this; a clip's from its start
_FRAME_NAME = re.compile(r"(.*)_(\d{6,})", re.DOTALL)


class DecodedFrame(NamedTuple):
    frame: Any  # PyAV's
    pixel_aspect: float  # a pixel's width over its height
    levels: tuple[float, float] | None = None  # of deep grey, where they follow those of the frames before


class TimedImage(NamedTuple):
    number: int
    time: float
    image: DecodedFrame | str  # text says why there is none


class FrameSet(NamedTuple):
    """The images that belong together, one for each port. A silent camera's port is left out."""

    name: str
    time: float
    images: Mapping[str, Any]  # as in TimedImage, or an array
    position: tuple[int, ...] = (0, 0)  # where a resume goes on: the clip, and how many of its sets are done
    monotonic: float | None = None  # a live camera's `time` on the clock that is never set


def frame_name(clip: str, number: int) -> str:
    return f"{clip}_{number:06d}"


def split_frame_name(name: str) -> tuple[str, str] | None:
    """The clip, with any folders in front, and the number's digits. None for any other kind of name."""
    found = _FRAME_NAME.fullmatch(name)
    return (found[1], found[2]) if found else None


def thinned(
    framesets: Iterable[FrameSet | None], fps: float, start: tuple[int, ...]
) -> Iterator[FrameSet | None]:
    """The first set in each 1/`fps` of a second, and every set that tells of damage.

    The number of that stretch of time is added to the set's position, so that a resume from `start` takes the
    same sets as an unbroken run.
    """
    taken, polled_at = (start[0], *start[2:]), time.monotonic()
    for frameset in framesets:
        if frameset is not None:
            clip, stretch = frameset.position[0], math.floor((frameset.time + _STAMP_ROUNDING_S) * fps)
            damaged = any(isinstance(image, str) for image in frameset.images.values())
            if (clip, stretch) != taken or damaged:
                taken = (clip, stretch)
                frameset = frameset._replace(position=(*frameset.position, stretch))
            elif time.monotonic() - polled_at < POLL_S:
                continue
            else:
                frameset = None
        yield frameset
        polled_at = time.monotonic()


def paced(framesets: Iterable[FrameSet | None]) -> Iterator[FrameSet | None]:
    """Holds each set back until its time, counted from the first. None stands for "not yet"."""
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
