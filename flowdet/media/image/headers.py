"""What an image file says of itself, read before any pixel is, so that a huge one costs nothing."""

import io
import re
import struct
import warnings

from flowdet.media.image import png

JPEG_SIGNATURE = b"\xff\xd8\xff"

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_PILLOW_FORMATS = ("JPEG", "BMP", "WEBP", "GIF", "JPEG2000", "AVIF", "SUN")
_GAP = rb"(?:\s|#[^\n]*\n)+"
_TEXT_HEADERS = (
    re.compile(rb"P[1-6Ff]" + _GAP + rb"(?P<width>\d+)" + _GAP + rb"(?P<height>\d+)"),
    re.compile(rb"P7(?=.*?WIDTH\s+(?P<width>\d+))(?=.*?HEIGHT\s+(?P<height>\d+))", re.DOTALL),
    re.compile(rb"#\?.*?-Y (?P<height>\d+) \+X (?P<width>\d+)", re.DOTALL),
)


def stored_size(data: bytes) -> tuple[int, int]:
    """Width and height before any rotation. Raises ValueError if the bytes are no known image."""
    if data.startswith(png.SIGNATURE):
        if len(data) < 33:
            raise ValueError("it is cut short")
        return png.size(data)
    for pattern in _TEXT_HEADERS:
        if found := pattern.match(data, 0, 4096):
            return int(found["width"]), int(found["height"])
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            if data.startswith(_TIFF_SIGNATURES):  # Image.open refuses many that OpenCV reads
                tags = Image.Exif()
                tags.load_from_fp(io.BytesIO(data))
                return int(tags[_WIDTH_TAG]), int(tags[_HEIGHT_TAG])
            Image.init()
            for name in _PILLOW_FORMATS:  # past Image.open, which has a pixel limit of its own
                opener, accepts = Image.OPEN.get(name, (None, None))
                if opener and accepts and accepts(data[:16]) is True:
                    return opener(io.BytesIO(data), "").size
    except Exception:  # Pillow's parsers raise many kinds
        raise ValueError("its header is damaged or cut short") from None
    raise ValueError("it is not an image, or not of a kind that OpenCV reads")


def jpeg_orientation(data: bytes) -> int:
    """The EXIF orientation, 1 to 8, where 1 is upright."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != 0xDA:  # until the scan starts
        (length,) = struct.unpack_from(">H", data, at + 2)
        if data[at + 1] == 0xE1 and data.startswith(b"Exif\0\0", at + 4):
            return _orientation(data[at + 4 : at + 2 + length])
        at += 2 + length
    return 1


def _orientation(block: bytes) -> int:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            tags = Image.Exif()
            tags.load(block)
            value = int(tags.get(_ORIENTATION_TAG, 1))
    except Exception:  # viewers show such a picture as it is stored
        return 1
    return value if 1 <= value <= 8 else 1
