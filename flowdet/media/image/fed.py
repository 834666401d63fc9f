"""Pictures that a caller feeds from Python, made into what the reader gives for files of those pictures.

Nodes name these functions in `Traits.from_feed`. A value that is no single picture is left for the node to
take or refuse.
"""

import sys
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image import orientation
from flowdet.media.image.pixels import PortFormat, align, conform, damage_reported
from flowdet.media.inputs.modality import is_thermal

_COLOUR, _THERMAL = PortFormat(3), PortFormat(1)


def as_read(fed: Mapping[str, Any]) -> dict[str, Any]:
    """Colour is uint8 BGR. A port named like `ir` is uint8 grey, of the first colour picture's size."""
    colour: dict[str, NDArray[Any]] = {}
    thermal: dict[str, NDArray[Any]] = {}
    for port, value in fed.items():
        pixels = _from_pillow(value) if _is_pillow(value) else value
        if _is_picture(pixels):
            kind, wanted = (thermal, _THERMAL) if is_thermal(port) else (colour, _COLOUR)
            is_ready = pixels.dtype == np.uint8 and pixels.shape == wanted.shape(*pixels.shape[:2])
            kind[port] = pixels if is_ready else np.ascontiguousarray(conform(_native(pixels), wanted))
    if colour:
        height, width = next(iter(colour.values())).shape[:2]
        thermal = {port: align(pixels, (width, height)) for port, pixels in thermal.items()}
    return {**fed, **colour, **thermal}


def as_read_or_stacked(fed: Mapping[str, Any]) -> dict[str, Any]:
    """As `as_read`, for a node to which an array's fourth channel may be thermal and not alpha."""
    stacked = {port: value for port, value in fed.items() if _is_picture(value) and value.shape[2:] == (4,)}
    return as_read(fed) | stacked


def _is_picture(value: Any) -> bool:
    """Colour in floats or wide integers is none: it is usually a tensor, of unknown order and scale."""
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "uif":
        return False
    if value.ndim == 2 or value.shape[2:] == (1,):
        return True
    return value.shape[2:] in ((3,), (4,)) and value.dtype.kind == "u" and value.itemsize <= 2


def _native(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _is_pillow(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")  # a caller who has such an image has imported it
    return pillow is not None and isinstance(value, pillow.Image)


def _from_pillow(image: Any) -> NDArray[Any]:
    """Grey of any depth, or BGR, as it is displayed."""
    with damage_reported():
        image.load()  # which turns a TIFF upright
        if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
            pixels = _native(np.asarray(image))
        else:
            # By way of RGBA, as Pillow warns when a palette's transparency is dropped.
            colour = image if image.mode in ("RGB", "RGBA") else image.convert("RGBA")
            pixels = cv2.cvtColor(np.asarray(colour), cv2.COLOR_RGB2BGR)
    return orientation.upright(pixels, orientation.from_exif(lambda: image))
