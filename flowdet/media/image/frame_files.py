"""Reads the image files of one frame, a file for each port."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.media.image.pixels import SMALL_SIDE, Allocate, DecodedImage, PortFormat
from flowdet.media.image.reader import read_picture
from flowdet.media.image.stacks import PAGES


def read_files(
    item: Mapping[str, Any],
    formats: Mapping[str, PortFormat],
    allocate: Allocate,
    *,
    long_side: int | None,
    lead: str,
    followers: Collection[str],
) -> dict[str, DecodedImage]:
    """With `long_side`, a picture is decoded smaller where its format allows, for the caller to reduce.

    The `followers` will be brought to the size of the `lead`, so they stay whole if the lead does.
    """
    pages = item.get(PAGES, {})
    untouched = max(long_side or 0, SMALL_SIDE)

    def allocate_final(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """A picture that is yet to be reduced never leaves this process."""
        return (np.empty if long_side and max(shape[:2]) > untouched else allocate)(shape, dtype)

    pictures: dict[str, DecodedImage] = {}
    for port in sorted(formats, key=followers.__contains__) if long_side else formats:
        wanted = formats[port]
        followed = pictures.get(lead) if port in followers else None
        if long_side and (followed is None or max(followed.width, followed.height) > untouched):
            wanted = dataclasses.replace(wanted, reduce_to=untouched)
        pictures[port] = read_picture(item[port], wanted, allocate_final, pages.get(port))
    return pictures
