"""What video sources give: frames with their times, matched across the reader's ports."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

POLL_S = 0.1  # the longest that a waiting source keeps the engine from stopping it
CLOCK_TIME = 1e9  # a camera's frames are timed from 1970, and so past this; a clip's from its start


class DecodedFrame(NamedTuple):
    frame: Any  # PyAV's
    pixel_aspect: float  # a pixel's width over its height


class TimedImage(NamedTuple):
    number: int
    time: float
    image: DecodedFrame | str  # text says why there is none


class FrameSet(NamedTuple):
    """The images that belong together, one for each port. A silent camera's port is left out."""

    name: str
    time: float
    images: Mapping[str, Any]  # as in TimedImage, or an array
    position: tuple[int, int] = (0, 0)  # where a resume goes on: the clip, and how many of its sets are done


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
