"""The last seconds of a live camera's pictures, for the stills of a burst of events.

An event is told some frames after it has happened, so its still is decoded from the footage: every frame
from the key frame before it. That suits the rare event, which then has a still of full size. On a busy street
it would decode the whole stream a second time. So for a while after each event, the pictures that the graph
has converted anyway are kept, small and as JPEG.
"""

import math
from collections import deque
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image.pixels import reduced_size

EVENTFUL_S = 30  # how long after an event it goes on keeping pictures
_KEPT_S = 5  # a track that is lost is told of 3 s late
_LONG_SIDE = 640
_QUALITY = 90
_SAME_FRAME_S = 0.04  # the moment of a crossing that was hidden is an estimate


class Shown(NamedTuple):
    pictures: list[NDArray[Any]]
    width: int | None  # that boxes refer to, where the pictures are reduced


class _Kept(NamedTuple):
    time: float
    jpegs: list[NDArray[np.uint8]]
    width: int


class RecentPictures:
    def __init__(self) -> None:
        self._kept: deque[_Kept] = deque()
        self._event_told_at = -math.inf

    def event_told(self, time: float) -> None:
        self._event_told_at = time

    def offer(self, time: float, shown: Shown) -> None:
        """Takes each frame that has pictures. The clock may be set between two of them."""
        while self._kept and not 0 <= time - self._kept[0].time <= _KEPT_S:
            self._kept.popleft()
        is_eventful = 0 <= time - self._event_told_at <= EVENTFUL_S
        if is_eventful and all(map(_fits_a_jpeg, shown.pictures)):
            jpegs = [_small_jpeg(picture) for picture in shown.pictures]
            self._kept.append(_Kept(time, jpegs, shown.width or shown.pictures[0].shape[1]))

    def at(self, time: float) -> Shown | None:
        nearest = min(self._kept, key=lambda kept: abs(kept.time - time), default=None)
        if nearest is None or abs(nearest.time - time) > _SAME_FRAME_S:
            return None
        pictures = [np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED)) for jpeg in nearest.jpegs]
        return Shown(pictures, nearest.width)


def _fits_a_jpeg(picture: NDArray[Any]) -> bool:
    return picture.dtype == np.uint8 and picture.shape[2:] in ((), (1,), (3,))


def _small_jpeg(picture: NDArray[Any]) -> NDArray[np.uint8]:
    height, width = picture.shape[:2]
    if (size := reduced_size(width, height, _LONG_SIDE)) != (width, height):
        picture = cv2.resize(picture, size)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1]
