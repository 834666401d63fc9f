"""Reading one image file, as it is displayed, or failing by name.

The bytes decide the format, not the name. JPEG goes to libjpeg-turbo directly, which can write into
shared memory and tells of damage that OpenCV would fill with grey.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from flowdet.errors import BadFrame
from flowdet.media.image import headers, png
from flowdet.media.image.pixels import Allocate, PortFormat, conform

# libjpeg's complaints that mean lost pixels. Others, such as stray bytes, are common and harmless.
_JPEG_LOSSES = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
_MOST_BYTES_A_PIXEL = 32
# EXIF orientation -> (transpose, then OpenCV's flip code)
_TURNS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


class DecodedImage(NamedTuple):
    pixels: NDArray[Any]
    width: int  # of the file as displayed, which `pixels` is smaller than after a reduced decoding
    height: int

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "DecodedImage":
        return cls(pixels, pixels.shape[1], pixels.shape[0])


def read_image(path: str | Path, channels: int = 3) -> NDArray[np.uint8]:
    """BGR [H,W,3], or with `channels=1` grey [H,W]. Raises BadFrame."""
    return read_picture(path, PortFormat(channels)).pixels


def read_picture(path: str | Path, wanted: PortFormat, allocate: Allocate = np.empty) -> DecodedImage:
    try:
        with open(path, "rb", buffering=0) as file:
            length = os.fstat(file.fileno()).st_size
            if length > wanted.max_pixels * _MOST_BYTES_A_PIXEL + 2**24:
                raise ValueError(f"{length:,} bytes are too many for the reader's option max_pixels")
            data = file.read()
        if not data:
            raise ValueError("the file is empty")
        return _decode(data, wanted, allocate)
    except OSError as error:
        raise BadFrame(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise BadFrame(f"{path} cannot be read: {error}.") from None


def _decode(data: bytes, wanted: PortFormat, allocate: Allocate) -> DecodedImage:
    if data.startswith(headers.JPEG_SIGNATURE) and (picture := _jpeg(data, wanted, allocate)):
        return picture
    width, height = headers.stored_size(data)
    wanted.check_size(width, height)
    if data.startswith(png.SIGNATURE) and (rows := png.filtered_rows(data)) is not None:
        image = allocate(wanted.shape(height, width), np.uint8)
        png.unfilter(rows, image)
    else:
        image = conform(_by_opencv(data), wanted)
    return DecodedImage.of(image)


def _by_opencv(data: bytes) -> NDArray[Any]:
    # The first flags apply the EXIF rotation; only the second read some deep TIFFs.
    for flags in (cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR, cv2.IMREAD_UNCHANGED):
        try:
            if (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is not None:
                return image
        except cv2.error:
            continue
    raise ValueError("it is damaged or cut short, or a kind of image that OpenCV does not read")


def _jpeg(data: bytes, wanted: PortFormat, allocate: Allocate) -> DecodedImage | None:
    """None leaves an unusual file to OpenCV."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    wanted.check_size(width, height)
    factor = 1
    while wanted.reduce_to and factor < 8 and max(width, height) >= 2 * factor * wanted.reduce_to:
        factor *= 2
    reduced = {"min_height": -(-height // factor), "min_width": -(-width // factor)} if factor > 1 else {}
    rows, columns = simplejpeg.decode_jpeg_header(data, strict=False, **reduced)[:2]
    image = allocate(wanted.shape(rows, columns), np.uint8)
    inks = colours in ("CMYK", "YCCK")
    try:
        if inks:  # decoded only to find damage: OpenCV knows how inks become colours
            simplejpeg.decode_jpeg(data, "CMYK")
            return None
        simplejpeg.decode_jpeg(data, "GRAY" if wanted.channels == 1 else "BGR", buffer=image, **reduced)
    except ValueError as error:
        if any(loss in str(error).lower() for loss in _JPEG_LOSSES):
            raise ValueError(f"it is damaged or cut short ({error})") from None
        return None
    transposed, flip = _TURNS.get(headers.jpeg_orientation(data), (False, None))
    if transposed:
        image, width, height = cv2.transpose(image), height, width
    return DecodedImage(image if flip is None else cv2.flip(image, flip), width, height)
