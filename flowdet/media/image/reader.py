"""Reading one image file, as it is displayed, or failing by name.

The bytes decide the format, not the name. The size is checked from the header, so that a huge picture
costs nothing. Pillow and the libraries for TIFF and HEIC are imported only for a file that needs them.
"""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.errors import BadFrame
from flowdet.media.image import fff, jpeg, orientation, png, radiometric
from flowdet.media.image.pixels import (
    MOST_BYTES_A_PIXEL,
    Allocate,
    DecodedImage,
    PortFormat,
    conform,
    damage_reported,
)
from flowdet.media.video.reader import open_container
from flowdet.media.video.suffixes import VIDEOS
from flowdet.node import note

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_FORMATS = ("JPEG", "BMP", "WEBP", "GIF", "JPEG2000", "AVIF", "SUN", "PPM")
# Pillow lacks these. They are barely compressed, so a small file cannot hold a huge picture.
_PAM_PFM_HDR_SIGNATURES = (b"P7", b"PF", b"#?")
_CROP_BOX = b"\0\0\0\x28clap"
_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR


def read_image(path: str | Path, channels: int = 3) -> NDArray[np.uint8]:
    """BGR [H,W,3], or with `channels=1` grey [H,W]. Raises BadFrame."""
    return read_picture(path, PortFormat(channels, radiometric=channels == 1)).pixels


def read_picture(
    path: str | Path, wanted: PortFormat, allocate: Allocate = np.empty, page_offset: int | None = None
) -> DecodedImage:
    """`page_offset` chooses a page of a TIFF stack."""
    try:
        image, pages = _read(path, wanted, allocate, page_offset)
    except OSError as error:
        raise BadFrame(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        reason = "it is a video, listed among images" if Path(path).suffix.lower() in VIDEOS else error
        raise BadFrame(f"{path} cannot be read: {reason}.") from error
    if pages > 1:
        note(f"{path} holds {pages:,} pages or frames, of which only one is read.")
    return image


def _read(
    path: str | Path, wanted: PortFormat, allocate: Allocate, page_offset: int | None
) -> tuple[DecodedImage, int]:
    """The picture, and how many the file holds."""
    with open(path, "rb", buffering=0) as file:
        if not (signature := file.read(4)):
            raise ValueError("the file is empty")
        if signature in _TIFF_SIGNATURES:
            from flowdet.media.image import tiff

            return tiff.read(path, wanted, page_offset)
        length = os.fstat(file.fileno()).st_size
        if length > wanted.max_pixels * MOST_BYTES_A_PIXEL + 2**24:
            raise ValueError(f"{length:,} bytes are too many for the reader's option max_pixels")
        file.seek(0)
        data = file.read()
    if data.startswith(png.SIGNATURE):
        wanted.check_size(*png.size(data))
        chunks = png.chunks_of(data)
        if (rows := png.filtered_rows(chunks)) is None:
            pixels = conform(_by_opencv(data, _AS_STORED), wanted)
        else:
            png.unfilter(rows, pixels := allocate(wanted.shape(*rows.shape[:2]), np.uint8))
        return DecodedImage.of(pixels), len(chunks.get(b"fcTL", "1"))
    if data.startswith(jpeg.SIGNATURE):
        if wanted.radiometric and (image := radiometric.decode(data, wanted)):
            return image, 1
        if not (image := jpeg.decode(data, wanted, allocate)):
            _checked_header(data, wanted)
            if doubt := jpeg.check_for_damage(data):
                note(f"{path} is read, but may be damaged ({doubt}).")
            image = _other_format(data, wanted)[0]
        return image, jpeg.count_pages(data)
    if data.startswith(fff.SIGNATURE):
        return DecodedImage.of(conform(fff.Container(data).counts(wanted), wanted)), 1
    if data[4:8] == b"ftyp":
        if b"avif" not in data[8:64] and b"avis" not in data[8:64]:
            return _heic(data, wanted)
        if _CROP_BOX in data.partition(b"mdat")[0]:  # libavif leaves cropping to its callers, who skip it
            note(f"{path} states a crop (clap), which is not applied: boxes refer to the whole picture.")
    return _other_format(data, wanted)


def _heic(data: bytes, wanted: PortFormat) -> tuple[DecodedImage, int]:
    """libheif joins the tiles, crops and turns."""
    import pillow_heif

    with damage_reported():
        file = pillow_heif.open_heif(io.BytesIO(data), bgr_mode=True, hdr_to_16bit=False)
        size = file.size
    wanted.check_size(*size)
    with damage_reported():
        if file.info.get("tiling"):
            _check_tiles(data)
        pixels = np.array(file)
    return DecodedImage.of(conform(pixels, wanted)), len(file)


def _check_tiles(data: bytes) -> None:
    """libheif leaves a tile black if the file ends before it. FFmpeg tells where each lies."""
    with open_container(io.BytesIO(data), format="mp4") as file:
        if any(tile.pos + tile.size > len(data) for stream in file.streams for tile in stream.index_entries):
            raise ValueError("its last tiles are absent")


def _other_format(data: bytes, wanted: PortFormat) -> tuple[DecodedImage, int]:
    """Pillow reads what the file states, and OpenCV its pixels, since Pillow cuts deep ones to 8 bits."""
    if data.startswith(_PAM_PFM_HDR_SIGNATURES):
        pixels, pages = _by_opencv(data, _AS_STORED), 1
        wanted.check_size(pixels.shape[1], pixels.shape[0])
    else:
        header = _checked_header(data, wanted)
        pixels = _by_opencv(data, _AS_STORED | cv2.IMREAD_IGNORE_ORIENTATION)
        pixels = orientation.upright(pixels, orientation.from_exif(lambda: header))
        with damage_reported():
            pages = getattr(header, "n_frames", 1)
    return DecodedImage.of(conform(pixels, wanted)), pages


def _checked_header(data: bytes, wanted: PortFormat) -> Any:
    """As a Pillow image. Image.open is passed by, as it has a pixel limit of its own."""
    from PIL import Image

    Image.init()
    for name in _PILLOW_FORMATS:
        opener, accepts = Image.OPEN.get(name, (None, None))
        if opener and accepts and accepts(data[:16]) is True:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                with damage_reported():
                    header = opener(io.BytesIO(data), "")
            wanted.check_size(*header.size)
            return header
    raise ValueError("it is not an image, or not of a kind that flowdet reads")


def _by_opencv(data: bytes, flags: int) -> NDArray[Any]:
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise ValueError("it is damaged or cut short, or a kind of image that OpenCV does not read")
    return image
