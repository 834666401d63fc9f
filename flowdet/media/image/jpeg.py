"""JPEG by libjpeg-turbo, which can write into shared memory and reports damage that OpenCV fills with grey.

It reports only the first thing that is wrong with a file, so a harmless oddity can hide real damage.
"""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg

from flowdet.media.image import orientation
from flowdet.media.image.pixels import Allocate, DecodedImage, PortFormat

SIGNATURE = b"\xff\xd8\xff"

_START, _EXIF = re.compile(SIGNATURE), re.compile(b"Exif\0\0")  # twice as fast as bytes.find
_END = b"\xff\xd9"
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of rst", re.IGNORECASE)
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MOST_STRAY_PLACES = 16


def decode(data: bytes, wanted: PortFormat, allocate: Allocate) -> DecodedImage | None:
    """None leaves an unusual file to OpenCV, after `check_for_damage`."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    wanted.check_size(width, height)
    if colours in ("CMYK", "YCCK"):
        return None
    factor = 1
    while wanted.reduce_to and factor < 8 and max(width, height) >= 2 * factor * wanted.reduce_to:
        factor *= 2
    reduced = {"min_height": -(-height // factor), "min_width": -(-width // factor)} if factor > 1 else {}
    rows, columns = simplejpeg.decode_jpeg_header(data, strict=False, **reduced)[:2]
    image = allocate(wanted.shape(rows, columns), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, "GRAY" if wanted.channels == 1 else "BGR", buffer=image, **reduced)
    except ValueError:
        return None
    turn = stated_orientation(data)
    if turn in orientation.SIDEWAYS:
        width, height = height, width
    return DecodedImage(orientation.upright(image, turn), width, height)


def stated_orientation(data: bytes) -> int:
    if not _EXIF.search(data, 0, 1 << 20):  # spares most data sets Pillow
        return 1
    from PIL.JpegImagePlugin import JpegImageFile

    return orientation.from_exif(lambda: JpegImageFile(io.BytesIO(data)))


def count_pages(data: bytes) -> int:
    """Pictures of the first one's size that follow it in the file. Previews and gain maps are smaller."""
    if not _START.search(data, 1):
        return 1
    starts = _START.finditer(data, data.find(_END))
    sizes = [size(memoryview(data)[start.start() :]) for start in starts]
    return 1 + sum(other is not None and other == size(data) for other in sizes)


def size(data: bytes | memoryview) -> tuple[int, int] | None:
    try:
        height, width = simplejpeg.decode_jpeg_header(data, strict=False)[:2]
    except (ValueError, KeyError):
        return None
    return width, height


def check_for_damage(data: bytes) -> str | None:
    """Raises ValueError if pixels are lost. Gives the reason for doubt where that cannot be told."""
    data = _blank_stray_bytes_in_header(data)
    complaint = _complaint(lambda whole: simplejpeg.decode_jpeg(whole, _any_colours(whole)), data)
    if complaint and (_LOST_PIXELS.search(complaint) or _ffmpeg_finds_damage(data)):
        raise ValueError(f"it is damaged or cut short ({complaint})")
    # Cameras pad their compressed data. But damage, too, can end the picture early and leave bytes over.
    padded = any(len(set(data[place])) == 1 for place in _stray_places(data, complaint))
    return complaint if _STRAY_BYTES.search(complaint) and not padded else None


def _any_colours(data: bytes) -> str:
    return "CMYK" if simplejpeg.decode_jpeg_header(data, strict=False)[2] in ("CMYK", "YCCK") else "GRAY"


def _complaint(read: Callable[[bytes], Any], data: bytes) -> str:
    try:
        read(data)
    except (ValueError, KeyError) as error:
        return str(error)
    return ""


def _stray_places(data: bytes, complaint: str) -> list[slice]:
    """Where the bytes that libjpeg complains of may lie: it names their number and the marker after them."""
    if not (stray := _STRAY_BYTES.search(complaint)):
        return []
    markers = re.finditer(re.escape(bytes.fromhex(f"ff{stray[2]}")), data)
    return [slice(max(0, marker.start() - int(stray[1])), marker.start()) for marker in markers]


def _blank_stray_bytes_in_header(data: bytes) -> bytes:
    """Turns them into 0xFF, which is legal filling, so that libjpeg gets to its next complaint."""
    for _ in range(_MOST_STRAY_PLACES):
        complaint = _complaint(simplejpeg.decode_jpeg_header, data)
        for place in _stray_places(data, complaint)[:_MOST_STRAY_PLACES]:
            blanked = data[: place.start] + b"\xff" * (place.stop - place.start) + data[place.stop :]
            if size(blanked) and _complaint(simplejpeg.decode_jpeg_header, blanked) != complaint:
                data = blanked
                break
        else:
            break
    return data


def _ffmpeg_finds_damage(data: bytes) -> bool:
    import av

    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode"}
    try:
        decoder.decode(av.Packet(data))
    except av.FFmpegError as error:
        return isinstance(error, av.InvalidDataError)  # the others mean a kind of JPEG that it lacks
    return False
