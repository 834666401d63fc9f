"""The sensor's counts that a thermal camera of FLIR or DJI stores inside its JPEG.

The picture that viewers show is only a rendering, in a palette whose brightness need not rise with the heat.
"""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image import fff, jpeg, orientation
from flowdet.media.image.pixels import DecodedImage, PortFormat, conform

_APP1, _APP3, _START_OF_SCAN, _FILLING = 0xE1, 0xE3, 0xDA, 0xFF  # JPEG's markers
_FLIR, _FLIR_HEADER_BYTES, _FLIR_NUMBER_AT = b"FLIR\0", 8, 6
_DJI_SENSORS = ((640, 512), (1280, 1024))


def decode(data: bytes, wanted: PortFormat) -> DecodedImage | None:
    """None for a JPEG without counts."""
    segments = list(_segments(data))
    flir = [body for marker, body in segments if marker == _APP1 and body[: len(_FLIR)] == _FLIR]
    dji = [body for marker, body in segments if marker == _APP3]
    if not (flir or dji) or not (shown := jpeg.size(data)):
        return None
    wanted.check_size(*shown)
    counts = _flir_counts(flir, wanted) if flir else _dji_counts(b"".join(dji), shown)
    if counts is None:
        return None
    image = conform(counts, wanted)
    if not wanted.keep_depth and image.shape[1::-1] != shown:
        # The rendering is often larger than the sensor, and labels and rig files are in its pixels.
        image = cv2.resize(image, shown)
    return DecodedImage.of(orientation.upright(image, jpeg.stated_orientation(data)))


def _segments(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """The marker and the body of each segment before the pixels."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and (marker := data[at + 1]) != _START_OF_SCAN:
        if marker == _FILLING:
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        yield marker, memoryview(data)[at + 4 : end]
        at = end


def _flir_counts(pieces: list[memoryview], wanted: PortFormat) -> NDArray[Any] | None:
    """The pieces are numbered, and together are an FFF container."""
    in_order = sorted(pieces, key=lambda piece: bytes(piece[_FLIR_NUMBER_AT:_FLIR_HEADER_BYTES]))
    container = fff.Container(b"".join(piece[_FLIR_HEADER_BYTES:] for piece in in_order))
    return container.counts(wanted) if container.has_counts else None


def _dji_counts(data: bytes, shown: tuple[int, int]) -> NDArray[Any] | None:
    """They have no header, so only their number tells them from what other cameras keep in APP3."""
    for width, height in (shown, (shown[0] // 2, shown[1] // 2), *_DJI_SENSORS):
        if data and len(data) == 2 * width * height:
            return np.frombuffer(data, "<u2").reshape(height, width).astype(np.uint16)
    return None
