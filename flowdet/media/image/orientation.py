"""Turning a stored picture the way it is displayed. An orientation is EXIF's number: 1 (upright) to 8."""

import struct
import warnings
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

TAG = 274  # in EXIF and TIFF
SIDEWAYS = (5, 6, 7, 8)

_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's, for after the transposition
_BROKEN_TAG_ERRORS = (SyntaxError, ValueError, OSError, OverflowError, struct.error)  # what Pillow raises


def upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in SIDEWAYS:
        image = cv2.transpose(image)
    return cv2.flip(image, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else image


def from_exif(open_image: Callable[[], Any]) -> int:
    """Of the Pillow image that `open_image` gives. Pillow states an AVIF's rotation as EXIF too."""
    from PIL import Image

    tags = Image.Exif()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tags.load(open_image().info.get("exif", b""))
            stated = tags.get(TAG, 1)
        except _BROKEN_TAG_ERRORS:  # viewers show a picture with broken tags as it is stored
            return 1
    return int(stated) if stated in range(1, 9) else 1


def from_display_matrix(matrix: Any) -> int:
    """Of the nine int32 that FFmpeg gives with a video frame, to the nearest quarter turn."""
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 6), (8, 7))[b < 0][c < 0]
