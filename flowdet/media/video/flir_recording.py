"""FLIR's .seq and .csq recordings, which FFmpeg does not know: an FFF container for each frame.

A recording is shown to FFmpeg as a file of bare frames, so that it plays, pairs and resumes like any video.
"""

import io
import mmap
import os
from typing import Any

from flowdet.media.image import fff
from flowdet.media.image.pixels import PortFormat


def is_flir_recording(place: str) -> bool:
    if not os.path.isfile(place):
        return False
    with open(place, "rb") as file:
        return file.read(len(fff.SIGNATURE)) == fff.SIGNATURE


class FlirRecording(io.RawIOBase):
    """Reads as frames of little-endian counts, one after another. Raises ValueError or OSError."""

    def __init__(self, path: str, limit: PortFormat) -> None:
        with open(path, "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._limit = limit
        self._frames = _containers(self._data)
        if not (whole := [frame for frame in self._frames if frame]):
            raise ValueError("it holds none of the sensor's counts")
        self._size = whole[0].size()
        limit.check_size(*self._size)
        self._rate = _rate(self._frames)
        self._faults: dict[int, str] = {}  # by the frame's number
        self._frames_given = 0
        self._unread = io.BytesIO()

    def __len__(self) -> int:
        return len(self._frames)

    def libav_options(self) -> dict[str, str]:
        rate = {"framerate": f"{self._rate:.4g}"} if self._rate else {}
        return {"video_size": "{}x{}".format(*self._size), "pixel_format": "gray16le", **rate}

    def check(self, number: int) -> None:
        """Raises ValueError for a damaged frame, which was read as zeros."""
        if number in self._faults:
            raise ValueError(self._faults[number])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (count := self._unread.readinto(buffer)) or self._frames_given == len(self):
            return count
        try:
            counts = self._counts(self._frames[self._frames_given])
        except ValueError as error:
            self._faults[self._frames_given] = str(error)
            counts = bytes(2 * self._size[0] * self._size[1])
        self._frames_given += 1
        self._unread = io.BytesIO(counts)
        return self._unread.readinto(buffer)

    def _counts(self, frame: fff.Container | None) -> bytes:
        if frame is None:
            raise ValueError("the frame's header is wrong or cut short")
        if frame.size() != self._size:
            raise ValueError("the frame is not of the first one's size")
        return frame.counts(self._limit).astype("<u2", copy=False).tobytes()

    def close(self) -> None:
        if hasattr(self, "_data"):
            self._data.close()
        super().close()


def _containers(data: mmap.mmap) -> list[fff.Container | None]:
    """None stands for a damaged frame. Some recorders put padding or a header of their own between frames."""
    frames: list[fff.Container | None] = []
    start = 0
    while start >= 0:
        end, length = start + len(fff.SIGNATURE), len(data)
        try:
            frame = fff.Container(data, start)
        except ValueError:
            frames.append(None)
        else:
            if frame.has_counts:
                frames.append(frame)
            if frame.end <= len(data):
                end, length = frame.end, frame.end - start
        start = data.find(fff.SIGNATURE, end)
        # Room for whole frames before the next signature means that they have lost theirs.
        frames += [None] * (((len(data) if start < 0 else start) - end) // length)
    return frames


def _rate(frames: list[fff.Container | None]) -> float | None:
    """By the frames' times where they have any, since a recording may skip some of the camera's."""
    whole = [(number, frame) for number, frame in enumerate(frames) if frame]
    (first_number, first), (last_number, last) = whole[0], whole[-1]
    start, end = first.time(), last.time()
    return (last_number - first_number) / (end - start) if start and end and end > start else first.rate()
